"""Label tables."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphssl_jax._src.frames.spelling import MISSING
from graphssl_jax._src.io import headers
from graphssl_jax._src.io.conversion import as_text_table
from graphssl_jax._src.io.layout import LABELS, find_layout
from graphssl_jax._src.io.matrices import read_matrix, row_names
from graphssl_jax._src.io.names import as_column, as_text, look_alikes, number_names
from graphssl_jax._src.io.parts import Labels
from graphssl_jax._src.io.source import Path, Source, counted, option, read_source, shown
from graphssl_jax._src.io.table import Table, read_table

_PLACEHOLDERS = MISSING | {"-1", "-1.0", "none", "unknown", "unlabeled", "unlabelled"}


def read_labels(
    path: Path, *, header: bool | None, label_column: str | None, unlabeled: str | None, encoding: str
) -> Labels:
    source = read_source(path)
    placeholders = [] if unlabeled is None else [str(unlabeled)]
    if (array := read_matrix(source)) is not None:
        return _from_array(source, array, placeholders)
    source = as_text_table(source, encoding)
    table = read_table(source, find_layout(source, LABELS, header))
    if len(table.header) == 1 and headers.find(table.header, headers.LABEL):
        return from_column(table, None, 0, placeholders)
    node, label = _find_columns(table, label_column)
    return from_column(table, node, label, placeholders)


def from_column(table: Table, node: int | None, label: int, placeholders: list[str]) -> Labels:
    """Without a column of nodes, the labels are in the order of the rows."""
    source, names = table.source, as_text(table.names(label))
    nodes = as_column(np.arange(len(table), dtype=np.int32)) if node is None else table.names(node, required="node")
    labels, classes = _number_classes(source, names, placeholders)
    _refuse_conflicts(table, nodes, labels)
    _warn_of_doubtful_classes(table, labels, classes)
    description = table.describe(nodes=node, labels=label) + table.describe_unused(node, label)
    if not table.header and node is not None:
        description += f"; the first row is {shown(nodes[0].as_py(), names[0].as_py())}"
    return Labels(
        source=source,
        table=table,
        nodes=[nodes],
        labels=labels,
        classes=classes,
        column=table.header[label] if table.header else None,
        is_numbered=node is None,
        description=description,
    )


def _find_columns(table: Table, label_column: str | None) -> list[int]:
    width = len(table.columns)
    label = table.find(headers.LABEL, "labels", label_column, "label_column")
    if width < 2 or (width > 2 and not table.header):
        raise table.source.error(
            f"it has {counted(width, 'column')}, but a label table has a node and its one label, "
            "separated by commas, semicolons, tabs or spaces. Further columns need a header",
            table.line(0),
        )
    if not table.header:
        return [1, 0] if label == 0 else [0, 1]
    node = table.find_nodes(besides=label)
    if label is None and width > 2:
        remedy = f"Choose, as with {option('label_column', table.header[-1])}"
        raise table.source.error(
            f"none of {shown(*table.header)} is a usual name for labels. {remedy}", table.layout.start
        )
    return table.or_next_columns([node, label])


def _number_classes(source: Source, names: Any, placeholders: list[str]) -> tuple[np.ndarray, list[str]]:
    is_labelled = pc.invert(pc.is_in(names, pa.array(["", *placeholders])))
    if not pc.any(is_labelled).as_py():
        raise source.error("no node in it has a label")
    classes, (numbers,) = number_names([names.filter(is_labelled)])
    labels = np.full(len(names), -1, np.int32)
    labels[is_labelled.to_numpy()] = numbers
    return labels, classes.to_pylist()


def _refuse_conflicts(table: Table, nodes: Any, labels: np.ndarray) -> None:
    distinct, (ids,) = number_names([nodes])
    rows = np.flatnonzero(labels >= 0)
    first = np.full(len(distinct), len(ids))
    np.minimum.at(first, ids[rows], rows)
    if len(conflicts := rows[labels[rows] != labels[first[ids[rows]]]]):
        row = conflicts[0]
        cause = f"node {shown(nodes[row].as_py())} has another label on line {table.line(first[ids[row]])}"
        raise table.source.error(f"{cause}. Give each node one", table.line(row))


def _warn_of_doubtful_classes(table: Table, labels: np.ndarray, classes: list[str]) -> None:
    """Names are kept as typed, so a slip makes a class of its own."""
    doubts = {}
    if pair := look_alikes(pa.array(classes)):
        doubts[pair[1]] = f"{shown(classes[pair[1]])} and {shown(classes[pair[0]])} count as two classes"
    for number, name in enumerate(classes):
        if name.casefold() in _PLACEHOLDERS:
            doubts[number] = f"{shown(name)} counts as a class. If it means no label, pass {option('unlabeled', name)}"
            break
    for number, cause in doubts.items():
        table.source.warn(cause, table.line(int(np.argmax(labels == number))))


def _from_array(source: Source, array: Any, placeholders: list[str]) -> Labels:
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in "iu":
        cause = f"it holds {array.dtype} of shape {array.shape}, but must hold an integer for each node, or -1 for none"
        raise source.error(cause)
    nodes, is_numbered = row_names(source, len(array))
    labels, classes = _number_classes(source, as_text(as_column(array)), ["-1", *placeholders])
    description = "an array, with -1 for no label"
    return Labels(
        source=source, nodes=[nodes], labels=labels, classes=classes, is_numbered=is_numbered, description=description
    )
