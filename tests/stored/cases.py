"""What users store, in small. `python -m tests.stored.cases FOLDER` saves it all as the checked-out release does.

The folder `v1` was made so at commit 17765bd. A release that changes a format adds a folder, and none is remade.
"""

import pathlib
import pickle
import sys

import flax.serialization
import jax
import numpy as np
import optax
import orbax.checkpoint
import scipy.sparse

import graphssl_jax as gs
import graphssl_jax.linen
import graphssl_jax.sklearn

KEY = jax.random.key(0)
# Not drawn at random, since NumPy may change its streams.
POINTS = np.sin(np.arange(72.0).reshape(24, 3) ** 2) + 3 * (np.arange(24) % 2)[:, None]
QUERIES = POINTS[:6] + 0.25
LABELS = np.where(np.arange(24) < 4, np.arange(24) % 2, -1)
NODES = ["007", "=1+1", "São Paulo", "a,b", "lonely"]
VECTORS = np.float32(POINTS[:5])
ADAM = gs.optax_step(lambda params, *_: ((params["w"] - 3) ** 2).sum(), optax.adam(0.1))
FILES = {
    "graph": ("csv", "tsv", "csv.gz", "npz", "mtx"),
    "vectors": ("npy", "csv", "tsv", "txt"),
    "labels": ("csv", "tsv", "csv.gz"),
}
MODELS = {
    "GCN": gs.linen.GCN(2, hidden=3),
    "GraphSAGE": gs.linen.GraphSAGE(2, hidden=3, pool_features=2),
    "GAT": gs.linen.GAT(2, hidden=3, num_heads=2),
    "APPNP": gs.linen.APPNP(2, hidden=3),
    "GRAND": gs.linen.GRAND(2, hidden=3, standardize=True),
    "GCNLayer": gs.linen.GCNLayer(2),
    "SAGELayer": gs.linen.SAGELayer(2),
    "GATLayer": gs.linen.GATLayer(2, num_heads=2),
}


def small_graph(directed=False):
    return gs.from_edges([0, 1, 2, 3], [1, 2, 3, 3], [0.5, 2.0, 1.25, 3.0], num_nodes=5, directed=directed)


def graphs():
    return {
        "plain": small_graph(),
        "directed": small_graph(directed=True),
        "padded": gs.pad(small_graph(), num_nodes=8, num_edges=7),
        "complete": gs.complete_graph(POINTS[:5]),
        "traced": jax.jit(lambda x: gs.knn_graph(x, k=2))(POINTS[:5]),
        "stack": gs.stack([small_graph(), gs.from_edges([0], [1], num_nodes=2)]),
    }


def estimators():
    words = np.array([-1, "even", "odd"], object)[LABELS + 1]
    return {
        "propagation_rbf": gs.sklearn.LabelPropagation(gamma=1.0).fit(POINTS, LABELS),
        "propagation_knn": gs.sklearn.LabelPropagation("knn").fit(POINTS + 1000, words),
        "spreading_rbf": gs.sklearn.LabelSpreading(gamma=1.0).fit(POINTS, words),
        "spreading_knn": gs.sklearn.LabelSpreading("knn").fit(scipy.sparse.csr_array(POINTS), LABELS),
        "poisson": gs.sklearn.PoissonLearning(14).fit(POINTS, LABELS),
        "poisson_cosine": gs.sklearn.PoissonLearning(14, metric="cosine").fit(POINTS, LABELS),
    }


def product(graph):
    def multiply(graph):
        return gs.adjacency(graph).T @ POINTS[: graph.num_nodes]

    return multiply(graph) if graph.senders.ndim == 1 else jax.vmap(multiply)(graph)


def votes(estimator):
    return estimator.predict_proba(QUERIES + 1000 * (estimator.X_.max() > 100))


def train(state, num_steps):
    return gs.fit(KEY, ADAM, state, num_steps=num_steps, evaluate=lambda params, _: -abs(params["w"] - 1).sum()).state


def first_state():
    return ADAM.init({"w": VECTORS[0]})


def write_files(folder):
    result = gs.classify(KEY, [0, -1, -1, 1, -1], graph=small_graph(), method="harmonic")
    for suffix in FILES["graph"]:
        gs.write_graph(folder / f"graph.{suffix}", small_graph(), nodes=NODES)
    for suffix in FILES["vectors"]:
        gs.write_vectors(folder / f"vectors.{suffix}", VECTORS, nodes=NODES)
    for suffix in FILES["labels"]:
        gs.write_labels(folder / f"labels.{suffix}", result, nodes=NODES, classes=["-cat", "dog"])


def save(folder):
    folder.mkdir()
    results, state = {}, train(first_state(), 5)
    for made, use in ((graphs(), product), (estimators(), votes)):
        for name, value in made.items():
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
            results[name] = use(value)
    for name, model in MODELS.items():
        params = model.init(KEY, small_graph(), VECTORS)
        (folder / f"{name}.msgpack").write_bytes(flax.serialization.to_bytes(params))
        results[name] = model.apply(params, small_graph(), VECTORS)
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", state)
    (folder / "state.pickle").write_bytes(pickle.dumps(state))
    resumed = train(state, 30)
    write_files(folder)
    np.savez(folder / "results.npz", **results, last=resumed.params["w"], best=resumed.best.params["w"])


if __name__ == "__main__":
    save(pathlib.Path(sys.argv[1]).resolve())
