"""Columns of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphssl_jax._src.io.names import as_text
from graphssl_jax._src.io.source import shown
from graphssl_jax._src.io.spreadsheet import NUMBER
from graphssl_jax._src.io.table import Table

LARGEST = float(np.nextafter(2.0**128 - 2.0**103, 0))  # the last number that rounds to a finite float32


def read_numbers(table: Table, indices: Sequence[int], what: str, remedy: str) -> np.ndarray:
    """Returns those columns as `float64[rows, columns]`, finite also in float32."""
    has_commas = _has_decimal_commas(table, [table.columns[index] for index in indices])
    values = np.empty((len(indices), len(table)))
    for place, index in enumerate(indices):
        column = table.columns[index]
        name = f"{what} in column {shown(table.header[index]) if table.header else index + 1}"
        try:
            pointed = pc.replace_substring(as_text(column), ",", ".") if has_commas else column
            values[place] = pointed.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            values[place] = np.nan
        if not (np.abs(values[place]) <= LARGEST).all():
            column = column.fill_null("")
            is_bad = pc.invert(pc.match_substring_regex(column, f"^{NUMBER}$"))
            table.refuse(is_bad, f"the {name} is {{}}, but must be a finite number. {remedy}", column)
            table.refuse(
                pa.array(~(np.abs(values[place]) <= LARGEST)), f"the {name} is {{}}, too large for float32", column
            )
    return np.ascontiguousarray(values.T)


def _has_decimal_commas(table: Table, columns: list[Any]) -> bool:
    """Refuses a mark that may as well group thousands."""
    columns = [column for column in columns if not pa.types.is_integer(column.type)]
    cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    is_continental = table.layout.separator == ";"
    usual, other = (",", ".") if is_continental else (".", ",")
    if not pc.any(pc.match_substring(cells, other)).as_py():
        return is_continental
    numbers = cells.filter(pc.match_substring_regex(cells, f"^{NUMBER}$"))
    marked = numbers.filter(pc.match_substring(numbers, other))
    is_mixed = pc.any(pc.match_substring(numbers, usual)).as_py()
    if is_mixed or pc.all(pc.match_substring_regex(marked, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")).as_py():
        cause = f"the {other!r} in {{}} may mark decimals or thousands. Use {usual!r} for decimals, and no other mark"
        for column in columns:
            table.refuse(pc.is_in(column, pc.unique(marked)), cause, column)
    return (other if len(marked) else usual) == ","
