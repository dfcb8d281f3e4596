"""Labels 1,797 handwritten digits from two examples of each, then differentiates through the result."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import graphssl_jax as gs

x, truth = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
given = np.concatenate([rng.choice(np.flatnonzero(truth == digit), 2, replace=False) for digit in range(10)])
labels = np.full(len(x), -1)
labels[given] = truth[given]
unlabelled = labels < 0

graph = gs.knn_graph(x, k=10)
targets = gs.one_hot(labels, 10)

predictions = {
    "logistic regression on the labels alone": LogisticRegression(max_iter=1000).fit(x[given], truth[given]).predict(x),
    "harmonic": gs.predict(gs.class_mass_normalize(gs.harmonic(graph, targets).scores, ~unlabelled)),
    "label spreading": gs.predict(gs.label_spreading(graph, targets, alpha=0.99).scores),
    "Poisson learning": gs.predict(gs.poisson(graph, targets).scores),
}
print(f"{len(x)} digits, {len(given)} labels, {graph.num_edges} edges. Accuracy on the unlabelled digits:")
for method, predicted in predictions.items():
    print(f"  {np.mean(predicted[unlabelled] == truth[unlabelled]):.1%}  {method}")


def doubt(points):
    """One minus the mean confidence, as a function of the pixels: through the graph and the solve."""
    result = gs.label_spreading(gs.knn_graph(points, k=10), targets, alpha=0.99)
    return 1 - gs.confidence(result.scores).mean()


pixels = jnp.asarray(x, jnp.float32)
before, gradient = jax.value_and_grad(doubt)(pixels)
after = doubt(pixels - 0.1 * gradient / jnp.sqrt(jnp.mean(gradient**2)))
print(f"One gradient step on the pixels, through the propagation, takes the doubt from {before:.4f} to {after:.4f}.")
