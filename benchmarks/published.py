"""The benchmarks' data in the forms in which it is published."""

import gzip
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.io
import scipy.sparse

import graphssl_jax as gs


def read(name: str, path: Callable[[str], pathlib.Path]) -> dict[str, Any]:
    if name == "mnist":
        return _mnist(path)
    if name == "blogcatalog":
        matrices = scipy.io.loadmat(path("blogcatalog.mat"))
        edges = np.transpose(scipy.sparse.triu(matrices["network"], 1).nonzero())
        return {"edges": edges, "labels": matrices["group"].toarray() > 0}
    data = gs.datasets.load(name)
    split, edges = data.splits[0], np.stack([data.graph.senders, data.graph.receivers], axis=1)
    nodes = {"train": split.train, "val": split.validation, "test": split.test}
    return {"edges": edges, "labels": data.labels, "features": data.features, **nodes}


def _mnist(path: Callable[[str], pathlib.Path]) -> dict[str, Any]:
    def joined(kind: str, header_bytes: int) -> np.ndarray:
        files = (gzip.decompress(path(f"{part}-{kind}-ubyte.gz").read_bytes()) for part in ("train", "t10k"))
        return np.concatenate([np.frombuffer(file, np.uint8, offset=header_bytes) for file in files])

    data = {"images": joined("images-idx3", 16).reshape(-1, 784), "labels": joined("labels-idx1", 8).astype(np.int32)}
    for count in range(1, 6):
        splits = gs.datasets.splits_per_class(jax.random.key(count), data["labels"], count, num_splits=100)
        data[f"labelled_{count}"] = np.array([split.train for split in splits])
    return data
