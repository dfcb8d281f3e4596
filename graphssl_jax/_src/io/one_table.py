"""One table with the features and the classes, of which some are empty."""

import dataclasses
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from graphssl_jax._src.io import headers
from graphssl_jax._src.io.conversion import as_text_table
from graphssl_jax._src.io.features import as_features
from graphssl_jax._src.io.labels import from_column
from graphssl_jax._src.io.layout import FEATURES, find_layout
from graphssl_jax._src.io.matrices import read_matrix
from graphssl_jax._src.io.mixed import column_names, holds_words, typed_columns
from graphssl_jax._src.io.names import as_text
from graphssl_jax._src.io.parts import Features, Labels
from graphssl_jax._src.io.source import Path, option, read_source, shown
from graphssl_jax._src.io.table import Table, read_table


class Cells(NamedTuple):
    """The table as it was typed, to be written out again with its classes."""

    nodes: Any  # each row's name
    columns: dict[str, Any]  # but for the nodes'
    label_column: str


def read_one_table(
    path: Path,
    *,
    header: bool | None,
    named_rows: bool | None,
    label_column: str | None,
    unlabeled: str | None,
    encoding: str,
) -> tuple[Features, Labels, Cells]:
    source = read_source(path)
    if read_matrix(source) is not None:
        raise source.error("it is a matrix, with no column of classes. Give the labels in a file of their own")
    source = as_text_table(source, encoding)
    is_named = label_column is not None and not label_column.lstrip("-").isdecimal()
    chosen = frozenset([headers.plain(label_column or "")] * is_named)
    kind = FEATURES._replace(
        is_header=lambda cells: FEATURES.is_header(cells) or (len(cells) > 1 and bool(headers.find(cells, chosen)))
    )
    table = read_table(source, find_layout(source, kind, header))
    label = _find_classes(table, label_column)
    node = _find_names(table, label, named_rows)
    columns = [index for index in range(len(table.columns)) if index not in (node, label)]
    if not columns:
        raise source.error("it has no column of features", table.line(0))
    # A spreadsheet may leave out the empty class at the end of a row.
    table.refuse(
        table.columns[columns[-1]].is_null(), "the row has fewer cells than the others. Fill it up with empty ones"
    )
    features = as_features(table, node, typed_columns(table, columns), table.describe(nodes=node))
    labels = from_column(table, node, label, ["?", "nan", "NaN", *([] if unlabeled is None else [str(unlabeled)])])
    names = column_names(table)
    typed = {names[index]: column for index, column in enumerate(table.columns) if index != node}
    return (
        features,
        dataclasses.replace(labels, description=table.describe(labels=label)),
        Cells(features.nodes[0], typed, names[label]),
    )


def _find_classes(table: Table, label_column: str | None) -> int:
    def has_gaps(index: int) -> bool:
        return bool(pc.any(pc.is_in(as_text(table.columns[index]).fill_null(""), pa.array(["", "?"]))).as_py())

    if (found := table.find(headers.LABEL, "labels", label_column, "label_column")) is not None:
        return found
    last = len(table.columns) - 1
    # Only the last column is a safe guess, and only if it holds words, and no other column of words has gaps.
    if holds_words(table.columns[last]) and (
        not table.header or [i for i in range(last + 1) if holds_words(table.columns[i]) and has_gaps(i)] == [last]
    ):
        return last
    example = option("label_column", table.header[-1] if table.header else str(last + 1))
    present = f"of {shown(*table.header)} " if table.header else ""
    raise table.source.error(f"it is not plain which column {present}holds the classes. Choose, as with {example}")


def _find_names(table: Table, label: int, named_rows: bool | None) -> int | None:
    """Returns the column that names the rows, if one plainly does. `preparation` sees to other identifiers."""
    node = None if named_rows is False else table.find_nodes(besides=label)
    if node is None and label != 0 and (named_rows or (named_rows is None and table.header[:1] == [""])):
        node = 0
    if node is None or named_rows:
        return node
    names = as_text(table.columns[node]).fill_null("")
    return node if len(pc.unique(names)) == len(table) and not pc.any(pc.equal(names, "")).as_py() else None
