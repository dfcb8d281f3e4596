"""One table with the features and the classes, of which some are empty."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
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

_MANY_ROWS = 10


class Cells(NamedTuple):
    """The table as it was typed, to be written out again with its classes."""

    nodes: Any  # each row's name
    columns: dict[str, Any]  # but for the nodes'
    label_column: str
    features: Any  # with their types


def read_one_table(
    path: Path,
    *,
    header: bool | None,
    named_rows: bool | None,
    label_column: str | None,
    unlabeled: str | None,
    encoding: str,
    numeric: bool,
) -> tuple[Features, Labels, Cells]:
    source = read_source(path)
    if read_matrix(source) is not None:
        raise source.error("it is a matrix, with no column of classes. Give the labels in a file of their own")
    source = as_text_table(source, encoding)
    is_named = label_column is not None and not label_column.lstrip("-").isdecimal()
    chosen = frozenset([headers.plain(label_column or "")]) if is_named else headers.PLAINLY_LABEL
    kind = FEATURES._replace(
        is_header=lambda cells: FEATURES.is_header(cells) or (len(cells) > 1 and bool(headers.find(cells, chosen)))
    )
    table = read_table(source, find_layout(source, kind, header))
    if len(table.columns) == 1:
        cause = "it has 1 column, but needs features and classes, separated by commas, semicolons, tabs or spaces"
        raise source.error(f"{cause}. For another mark, start the file with a line such as sep=|")
    label = (_find_values if numeric else _find_classes)(table, label_column)
    node = _find_names(table, label, named_rows)
    columns = [index for index in range(len(table.columns)) if index not in (node, label)]
    columns = columns[1:] if columns[:1] == [0] and table.header[:1] == [""] else columns  # a frame's index
    if not columns:
        raise source.error("it has no column of features", table.line(0))
    _refuse_short_rows(table, label, columns[-1])
    features = as_features(table, node, typed_columns(table, columns), table.describe(nodes=node))
    labels = from_column(
        table, node, label, ["?", "nan", "NaN", *([] if unlabeled is None else [str(unlabeled)])], numeric
    )
    if (
        header is None
        and not numeric
        and not table.header
        and len(table) > _MANY_ROWS
        and (labels.labels == labels.labels[0]).sum() == 1
    ):
        _refuse_lone_first_class(table, labels)
    names = column_names(table)
    typed = {names[index]: column for index, column in enumerate(table.columns) if index != node}
    return (
        features,
        dataclasses.replace(labels, description=table.describe(labels=label)),
        Cells(features.nodes[0], typed, names[label], features.values),
    )


def _refuse_lone_first_class(table: Table, labels: Labels) -> None:
    counts = np.bincount(labels.labels[labels.labels >= 0])
    if labels.labels[0] >= 0 and (counts == 1).sum() == 1 and counts.max() > 2:
        name = shown(labels.classes[labels.labels[0]])
        remedy = f"Pass {FEATURES.header_option(True)} or {FEATURES.header_option(False)}"
        raise table.source.error(f"no other row has the class {name}, so this may be a header. {remedy}", table.line(0))


def _refuse_short_rows(table: Table, label: int, last_feature: int) -> None:
    """A spreadsheet may leave out the empty class at the end of a row, but then it always does."""
    classes, last = as_text(table.columns[label]), as_text(table.columns[last_feature])
    is_short = last.is_null()
    if pc.any(pc.equal(classes, "")).as_py():
        is_short = pc.or_(is_short, classes.is_null())
    elif holds_words(classes):
        is_short = pc.or_(is_short, pc.and_(classes.is_null(), pc.is_in(last, pc.unique(classes.drop_null()))))
    table.refuse(is_short, "the row has fewer cells than the others. Leave a missing value's cell empty, but keep it")


def _has_gaps(table: Table, index: int) -> bool:
    return bool(pc.any(pc.is_in(as_text(table.columns[index]).fill_null(""), pa.array(["", "?"]))).as_py())


def _find_values(table: Table, label_column: str | None) -> int:
    if (found := table.find(headers.VALUE, "values", label_column, "label_column")) is not None:
        return found
    numbers = [index for index, column in enumerate(table.columns) if not holds_words(column)] or [0]
    if len(open_ones := [index for index in numbers if _has_gaps(table, index)]) == 1:
        return open_ones[0]
    last = (open_ones or numbers)[-1]
    example = option("label_column", table.header[last] if table.header else str(last + 1))
    raise table.source.error(f"it is not plain which column holds the values. Choose, as with {example}")


def _find_classes(table: Table, label_column: str | None) -> int:
    if (found := table.find(headers.LABEL, "labels", label_column, "label_column")) is not None:
        return found
    last = len(table.columns) - 1
    # Only the last column is a safe guess, and only if it holds words, and no other column of words has gaps.
    if holds_words(table.columns[last]) and (
        not table.header
        or [i for i in range(last + 1) if holds_words(table.columns[i]) and _has_gaps(table, i)] == [last]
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
