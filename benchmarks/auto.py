"""`classify(method="auto")` beside the best single method, and on graphs of random edges."""

from typing import Any

import jax
import numpy as np
from common import keep_only, load, main, report
from sklearn.linear_model import LogisticRegression

import graphssl_jax as gs

DATA_SETS = ("cora", "citeseer", "pubmed")
SEEDS = range(2)


def run(name: str, method: str, *, validated: bool, graph: Any = None) -> tuple[float, str]:
    """Returns the mean test accuracy, and the methods that were chosen."""
    data = load(name)
    given = {"graph": graph or data["graph"], "features": data["features"], "method": method}
    if validated:
        given["validation_labels"] = keep_only(data["labels"], data["val"])
    results = [gs.classify(jax.random.key(seed), keep_only(data["labels"], data["train"]), **given) for seed in SEEDS]
    accuracy = np.mean([(result.labels == data["labels"])[data["test"]] for result in results])
    return 100 * float(accuracy), ", ".join(result.method for result in results)


def citations() -> None:
    for name in DATA_SETS:
        for validated in (True, False):
            accuracy, chosen = run(name, "auto", validated=validated)
            singles = (f"{m} {run(name, m, validated=validated)[0]:.1f}" for m in ("label_spreading", "gcn", "appnp"))
            report(name, "validation labels" if validated else "folds", f"auto {accuracy:.1f} ({chosen})", *singles)


def random_edges() -> None:
    for name in DATA_SETS:
        data = load(name)
        features, labels, size = data["features"], data["labels"], len(data["labels"])
        graph = gs.from_edges(*np.random.default_rng(0).integers(size, size=data["edges"].T.shape), num_nodes=size)
        peer = LogisticRegression(max_iter=1000).fit(features[data["train"]], labels[data["train"]])
        theirs = f"scikit-learn {100 * peer.score(features[data['test']], labels[data['test']]):.1f}"
        for validated in (True, False):
            accuracy, chosen = run(name, "auto", validated=validated, graph=graph)
            report(name, "validation labels" if validated else "folds", f"auto {accuracy:.1f} ({chosen})", theirs)


if __name__ == "__main__":
    main(citations, random_edges)
