"""Writing labels, vectors and graphs under the user's names."""

import collections
import contextlib
import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from graphssl_jax._src.auto.classify import Classification
from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.graph.editing import subgraph
from graphssl_jax._src.graph.graph import Graph, require_concrete_graph
from graphssl_jax._src.graph.matrices import to_scipy
from graphssl_jax._src.io.output import format_of, names_path, whole_file
from graphssl_jax._src.io.source import Path, shown
from graphssl_jax._src.io.spreadsheet import escape
from graphssl_jax._src.propagation.scores import confidence

LABEL_FORMATS = (".csv", ".tsv", ".txt", "")
WORD2VEC_FORMATS = (".txt", ".emb", ".vec", ".w2v")
VECTOR_FORMATS = (".npy", ".csv", ".tsv", *WORD2VEC_FORMATS)
_GRAPH_FORMATS = (".csv", ".tsv", ".npz", ".mtx")


def write_labels(
    path: Path, result: Classification, *, nodes: Sequence[Any] | None = None, classes: Sequence[Any] | None = None
) -> None:
    """Writes a CSV with the columns `node`, `label` and `confidence`. Cannot be traced.

    The confidence is `confidence(result.probabilities)`. A node that no label reaches has an empty label, and 0.

    Args:
        path: In `.tsv`, it gets tabs for commas, and in `.gz` it is compressed.
        result: From `classify`.
        nodes: The name of each node. Left out, its number.
        classes: The name of each class. Left out, its number.
    """
    suffix = format_of(path, LABEL_FORMATS)
    labels = np.asarray(result.labels)
    names = _as_names("nodes", nodes, len(labels))
    class_names = [*map(escape, _as_names("classes", classes, result.probabilities.shape[1])), ""]
    certainty = np.where(labels >= 0, confidence(result.probabilities), 0)
    rows = zip(map(escape, names), labels.tolist(), certainty.tolist(), strict=True)
    with whole_file(path, text=True) as file:
        cells = ((node, class_names[label], f"{value:.6g}") for node, label, value in rows)
        _write_rows(file, ["node", "label", "confidence"], cells, suffix)


def write_vectors(path: Path, vectors: ArrayLike, *, nodes: Sequence[Any] | None = None) -> None:
    """Writes a vector for each node, such as an embedding's. Cannot be traced.

    `.npy` holds no names, and word2vec text has `_` for each space in them. Where that loses something,
    the exact names go into a second file, `<path>.nodes.csv`, which `read_dataset` looks for.

    Args:
        path: In `.npy`, `.csv` or `.tsv`; or `.txt`, `.emb`, `.vec` or `.w2v` for word2vec text. `.gz` may follow.
        vectors: `float[n, dim]`.
        nodes: The name of each node. Left out, its number.
    """
    suffix = format_of(path, VECTOR_FORMATS)
    vectors = np.asarray(vectors)
    checks.require_shape("vectors", vectors, (None, None), "a row for each node, such as an Embedding's .vectors")
    vectors = vectors if vectors.dtype == np.float64 else vectors.astype(np.float32)
    checks.require("vectors", vectors, np.isfinite, "it must be finite")
    names = _as_names("nodes", nodes, len(vectors))
    if suffix == ".npy":
        with _with_names(path, names, implied=map(str, range(len(names)))) as file:
            np.save(file, vectors, allow_pickle=False)
    elif suffix in WORD2VEC_FORMATS:
        words = as_words(path, names)
        with _with_names(path, names, implied=words, text=True) as file:
            file.write(f"{len(vectors)} {vectors.shape[1]}\n")
            file.writelines(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, vectors, strict=True))
    else:
        rows = ([escape(name), *map(str, row)] for name, row in zip(names, vectors, strict=True))
        with whole_file(path, text=True) as file:
            _write_rows(file, ["node", *(f"x{column}" for column in range(vectors.shape[1]))], rows, suffix)


def write_graph(path: Path, graph: Graph, *, nodes: Sequence[Any] | None = None) -> None:
    """Writes a graph with all its nodes, isolated ones too, and without its padding. Cannot be traced.

    Args:
        path: In `.csv` or `.tsv` for an edge list with Gephi's columns, in which an isolated node has a row
            without a target. In `.npz` or `.mtx` for the adjacency matrix, with any names in `<path>.nodes.csv`.
            `.gz` may follow.
        graph: Any graph.
        nodes: The name of each node that is not padding. Left out, its number.
    """
    suffix = format_of(path, _GRAPH_FORMATS)
    require_concrete_graph(graph, "write_graph")
    if not (np.all(np.asarray(graph.node_mask)) and np.all(np.asarray(graph.senders) < graph.num_nodes)):
        graph = subgraph(graph, np.flatnonzero(np.asarray(graph.node_mask)))
    names = _as_names("nodes", nodes, graph.num_nodes)
    if suffix in (".csv", ".tsv"):
        with whole_file(path, text=True) as file:
            _write_rows(file, ["source", "target", "weight", "type"], _edge_rows(graph, names), suffix)
        return
    with _with_names(path, names, implied=map(str, range(len(names)))) as file:
        if suffix == ".npz":
            scipy.sparse.save_npz(file, to_scipy(graph))
        else:
            from scipy.io import mmwrite  # slow to import

            mmwrite(file, to_scipy(graph), symmetry="general" if graph.directed else "symmetric")


def _edge_rows(graph: Graph, names: list[str]) -> Iterator[Sequence[str]]:
    senders, receivers, names = np.asarray(graph.senders), np.asarray(graph.receivers), list(map(escape, names))
    kind = "Directed" if graph.directed else "Undirected"
    for sender, receiver, weight in zip(senders, receivers, np.asarray(graph.weights), strict=True):
        yield names[sender], names[receiver], str(weight), kind
    for node in np.flatnonzero(np.bincount(np.append(senders, receivers), minlength=len(names)) == 0):
        yield names[node], "", "", ""


def as_words(path: Path, names: Sequence[str]) -> list[str]:
    """Returns the names as word2vec text can hold them."""
    words = [re.sub(r"\s", "_", name) for name in names]
    if (word := _first_repeat(words)) is not None:
        alike = shown(*(name for name, other in zip(names, words, strict=True) if other == word))
        raise ValueError(f"{path}: word2vec text has _ for a space, so the nodes {alike} would be one. Write .csv.")
    return words


def _first_repeat(names: Sequence[str]) -> str | None:
    return next((name for name, count in collections.Counter(names).items() if count > 1), None)


def _as_names(argument: str, values: Sequence[Any] | None, size: int) -> list[str]:
    names = list(map(str, range(size) if values is None else values))
    if len(names) != size:
        raise ValueError(f"{argument} has {len(names):,} names, but must have {size:,}.")
    if (name := _first_repeat(names)) is not None:
        raise ValueError(f"{argument} has {shown(name)} twice, but names must differ.")
    for name in names:
        if not name or name != name.strip() or re.search("[\r\n\0]", name):
            rule = "a name must be one line of text, without spaces around it, or it would not read back"
            raise ValueError(f"{argument} has {shown(name)}, but {rule}.")
    return names


def _write_rows(file: Any, header: list[str], rows: Iterable[Sequence[Any]], suffix: str = ".csv") -> None:
    writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)


@contextlib.contextmanager
def _with_names(path: Path, names: list[str], *, implied: Iterable[str], text: bool = False) -> Iterator[Any]:
    """Yields a `whole_file`, and writes the names beside it unless its format implies them. Old ones are renewed."""
    with contextlib.ExitStack() as stack:
        if names != list(implied) or os.path.exists(names_path(path)):
            beside = stack.enter_context(whole_file(names_path(path), text=True))
            _write_rows(beside, ["row", "node"], enumerate(map(escape, names)))
            beside.flush()
        yield stack.enter_context(whole_file(path, text=text))
