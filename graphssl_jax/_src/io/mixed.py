"""Columns of any kind. Numbers are read here, where the file's marks are known, and the rest stays text."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphssl_jax._src.base.frames import distinct
from graphssl_jax._src.frames.spelling import MISSING, NUMBER
from graphssl_jax._src.io.names import as_text
from graphssl_jax._src.io.numbers import GROUPED, read_numbers
from graphssl_jax._src.io.table import Table

# Words among more numbers than this share, of more values than a rating has, are slips.
_NUMBER_SHARE, _MAX_RATINGS = 0.9, 20


def _known(column: Any) -> Any:
    """Returns the cells as text, without a sign of money or percent, and null where they stand for no value."""
    text = pc.replace_substring_regex(pc.replace_substring(as_text(column), "−", "-"), r"^[$€£] ?| ?[%$€£]$", "")
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(["", *MISSING])), None, text)


def _number_share(known: Any) -> float:
    share = pc.mean(pc.match_substring_regex(known, f"^({NUMBER}|{GROUPED})$")).as_py()
    return 1.0 if share is None else share


def holds_words(column: Any) -> bool:
    return not pa.types.is_integer(column.type) and _number_share(_known(column)) < 0.5


def typed_columns(table: Table, indices: Sequence[int]) -> Any:
    """Returns an Arrow table, with nulls for missing numbers."""
    cells, columns, numeric = list(table.columns), {index: table.columns[index] for index in indices}, {}
    for index in (index for index in indices if not pa.types.is_integer(cells[index].type)):
        known = _known(cells[index])
        share = _number_share(known)
        if share == 1 or (share > _NUMBER_SHARE and len(pc.unique(known)) > _MAX_RATINGS):
            cells[index], numeric[index] = known.fill_null("0"), known.is_null().to_numpy()
    if numeric:
        remedy = "Correct it, or leave the cell empty"
        values = read_numbers(dataclasses.replace(table, columns=cells), list(numeric), "feature", remedy)
        columns |= {
            index: pa.array(row, mask=gaps) for (index, gaps), row in zip(numeric.items(), values.T, strict=True)
        }
    names = column_names(table)
    return pa.table({names[index]: column for index, column in columns.items()})


def column_names(table: Table) -> list[str]:
    given = table.header or [""] * len(table.columns)
    return distinct(name or f"column {place}" for place, name in enumerate(given, 1))
