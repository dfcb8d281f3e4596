"""The graphs and tables on which `auto` and `thorough` are judged, each with its splits."""

import dataclasses
import functools
import os
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import benchmark, data_path, load
from sklearn import datasets

import graphssl_jax as gs

GRAPHS = (
    *("cora", "citeseer", "pubmed", "computers", "flickr", "minesweeper"),
    *("actor", "texas", "chameleon_filtered_directed", "twitch", "github"),
)
TABLES = ("credit", "adult", "horse colic", "wine", "breast cancer")


@functools.cache
def graph_problem(name: str, num_splits: int = 3) -> "gs.Dataset":
    """With its own splits, or else 50 labels a class, or 5% of the labels if it has no features."""
    if name in ("cora", "citeseer", "pubmed"):
        return benchmark(name)
    if name not in ("computers", "flickr", "twitch", "github"):
        os.environ.setdefault("GRAPHSSL_CACHE", str(data_path("originals")))
        data = gs.datasets.load(name)
        return dataclasses.replace(data, splits=data.splits[:num_splits])
    data, key = load(name), jax.random.key(0)
    if "features" in data:
        splits = gs.datasets.splits_per_class(key, data["labels"], 50, num_splits=num_splits)
    else:
        splits = gs.datasets.splits_by_share(key, data["labels"], 0.05, num_splits=num_splits)
    return gs.Dataset(graph=data["graph"], features=data.get("features"), labels=data["labels"], splits=splits)


def table_problem(name: str) -> tuple[Any, np.ndarray]:
    if name in ("wine", "breast cancer"):
        return (datasets.load_wine if name == "wine" else datasets.load_breast_cancer)(return_X_y=True)
    file, column = {"credit": ("credit", "default"), "adult": ("adult-test", 14)}.get(name, ("horse-colic", 23))
    options = {} if name == "credit" else {"header": None, "na_values": "?", "skipinitialspace": True}
    frame = pd.read_csv(data_path(f"tables/{file}.csv"), **options)
    return frame.drop(columns=column), pd.factorize(frame[column], sort=True)[0]


def random_splits(labels: np.ndarray, count: int, num_splits: int) -> list["gs.datasets.Split"]:
    """Simple random samples, of those that hold every class."""
    rng, splits = np.random.default_rng(0), []
    while len(splits) < num_splits:
        train, test = np.split(rng.permutation(np.flatnonzero(labels >= 0)), [count])
        if len(np.unique(labels[train])) > labels.max():
            splits.append(gs.datasets.Split(train, test=test))
    return splits


def headline(data: "gs.Dataset", scores: dict[str, np.ndarray]) -> float:
    """Accuracy in percent, or ROC AUC for two classes."""
    return 100 * scores["roc_auc" if np.max(data.labels) == 1 else "accuracy"].mean()
