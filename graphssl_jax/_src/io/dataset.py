"""Reading a user's files."""

import dataclasses
from typing import Any

import numpy as np

from graphssl_jax._src.base.stored import public
from graphssl_jax._src.graph.edges import Merge
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.io.source import Path


@public
@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    """Edges, labels and features on one list of n nodes. What no file gave is `None`.

    Attributes:
        nodes: The name of each node, as typed. Whole numbers come first, by value, and then the rest, sorted.
        summary: A line for each file, on what it held and how it was read.
        graph: The edges, with their repeats merged.
        num_repeats: How many repeats that was.
        labels: `int32[n]`, places in `classes`, and -1 for none.
        classes: The name of each class, as typed, and ordered like `nodes`.
        features: `[n, d]`, a NumPy array, or a SciPy CSR array if the file was sparse.
        has_features: `bool[n]`, false for a node without a row in the file. It gets the mean row, or
            zeros if the features are sparse.
    """

    nodes: list[str]
    summary: str
    graph: Graph | None = None
    num_repeats: int | None = None
    labels: np.ndarray | None = None
    classes: list[str] | None = None
    features: Any = None
    has_features: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Dataset({self.summary})"


def read_dataset(
    *,
    edges: Path | None = None,
    labels: Path | None = None,
    features: Path | None = None,
    directed: bool | None = None,
    merge: Merge = "mean",
    edges_header: bool | None = None,
    labels_header: bool | None = None,
    features_header: bool | None = None,
    weight_column: str | None = None,
    label_column: str | None = None,
    unlabeled: str | None = None,
    named_rows: bool | None = None,
    encoding: str = "utf-8",
) -> Dataset:
    """Reads any of a graph, its labels and its features, and lines them up by node name. Cannot be traced.

    A file is a table (separated by commas, semicolons, tabs or spaces), `.npy`, SciPy's `.npz` or Matrix
    Market, and may be gzipped. A faulty or ambiguous one raises a `ValueError` with its line and the cause.

    Args:
        edges: Rows of a source, a target and perhaps a weight; or an adjacency matrix.
        labels: Rows of a node and its class, which is empty for none; or an array of integers.
        features: Rows of numbers, each perhaps after its node's name; a matrix; or word2vec text.
        directed: Left out, only Gephi's `Type` column or an asymmetric matrix makes the graph directed.
        merge: How the weights of a repeated edge combine, as in `from_edges`.
        edges_header: Whether the edges have a header. Left out, a row of usual column names is one.
        labels_header: Likewise.
        features_header: Likewise. Left out, a row of words is one.
        weight_column: The name of the column of weights, if it is not a usual one.
        label_column: The name of the column of classes, if it is not the only usual one.
        unlabeled: A text that means no label, such as "-1" or "?".
        named_rows: Whether a feature table starts with a column of node names, where that is not plain.
        encoding: Of the text files, such as "cp1252" or "utf-16".

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "edges.csv")
    ...     _ = path.write_text("source,target\\nNA,007\\n007,NA\\n")
    ...     data = gs.read_dataset(edges=path)
    >>> data.nodes, data.graph.num_edges, data.num_repeats
    (['007', 'NA'], 1, 1)
    """
    # These load Arrow, which `import graphssl_jax` should not wait for.
    from graphssl_jax._src.io.edges import read_edges
    from graphssl_jax._src.io.features import read_features
    from graphssl_jax._src.io.joining import join
    from graphssl_jax._src.io.labels import read_labels

    if edges is None and labels is None and features is None:
        raise ValueError("read_dataset needs at least one of edges=, labels= and features=.")
    edge_part = label_part = feature_part = None
    if labels is not None:
        label_part = read_labels(
            labels, header=labels_header, label_column=label_column, unlabeled=unlabeled, encoding=encoding
        )
    if edges is not None:
        edge_part = read_edges(edges, header=edges_header, weight_column=weight_column, encoding=encoding)
    if features is not None:
        feature_part = read_features(
            features, header=features_header, named_rows=named_rows, label_column=label_column, encoding=encoding
        )
    return Dataset(**join(edge_part, label_part, feature_part, directed, merge))
