"""The labelled graphs and the protocol on which embeddings are scored."""

import numpy as np
from common import data_path, load
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import graphssl_jax as gs


def _from_tables(edges: np.ndarray, labels: np.ndarray) -> tuple[gs.Graph, np.ndarray]:
    return gs.from_edges(*edges.T, num_nodes=len(labels)), labels[np.argsort(labels[:, 0]), 1]


def wiki() -> tuple[gs.Graph, np.ndarray]:
    return _from_tables(*(np.loadtxt(data_path(f"wiki/{name}.txt"), int) for name in ("edges", "labels")))


def lastfm() -> tuple[gs.Graph, np.ndarray]:
    paths = (data_path(f"lastfm/{name}.csv") for name in ("edges", "target"))
    return _from_tables(*(np.loadtxt(path, int, delimiter=",", skiprows=1) for path in paths))


def blogcatalog() -> tuple[gs.Graph, np.ndarray]:
    return load("blogcatalog")["graph"], load("blogcatalog")["labels"]


def micro_f1(vectors, labels: np.ndarray, *, unit_rows: bool = False, c: float = 1.0, splits: int = 3) -> float:
    """One-vs-rest logistic regression on half the nodes. A test node with k labels gets its k best."""
    vectors = np.asarray(vectors, float)
    if unit_rows:
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    truth = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
    scores = []
    for seed in range(splits):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(truth)), 2)
        model = OneVsRestClassifier(LogisticRegression(C=c, solver="liblinear")).fit(vectors[train], truth[train])
        ranks = (-model.predict_proba(vectors[test])).argsort(axis=1).argsort(axis=1)
        chosen = ranks < truth[test].sum(axis=1, keepdims=True)
        scores.append((chosen & truth[test]).sum() / truth[test].sum())
    return 100 * float(np.mean(scores))
