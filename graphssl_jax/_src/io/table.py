"""Text tables, as Arrow columns that remember their lines."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphssl_jax._src.io import headers
from graphssl_jax._src.io.layout import SEPARATORS, Layout, Row, lines, split
from graphssl_jax._src.io.names import as_column, as_text, compact, concatenate, in_parallel, is_blank, number_names
from graphssl_jax._src.io.source import Source, counted, option, shown
from graphssl_jax._src.io.spreadsheet import is_number, unescape

_BLOCK_BYTES = 2**22
_BATCH_CELLS = 2**18
UNEQUAL_ROWS = "The rows differ in length, as in an adjacency list, but each must be one edge, or have every column"


@dataclasses.dataclass(frozen=True)
class Table:
    """Each column is `compact`, and null where a row was short. Without a header, `header` is empty."""

    source: Source
    layout: Layout
    header: list[str]
    columns: list[Any]
    kept: Any = None  # which of the file's rows these are, if not all

    def __len__(self) -> int:
        return len(self.columns[0])

    def line(self, row: int) -> int:
        row = row if self.kept is None else np.flatnonzero(self.kept.to_numpy())[row]
        return next(itertools.islice(_rows(self.source, self.layout), row, None)).line

    def filter(self, kept: Any) -> "Table":
        return dataclasses.replace(self, columns=[compact(column.filter(kept)) for column in self.columns], kept=kept)

    def refuse(self, is_bad: Any, cause: str, column: Any = None) -> None:
        """Raises on the first row that `is_bad`. A `{}` in `cause` stands for that row's cell of `column`."""
        if pc.any(is_bad).as_py():
            row = pc.index(is_bad, True).as_py()
            cause = cause if column is None else cause.replace("{}", shown(column[row].as_py()), 1)
            raise self.source.error(cause, self.line(row))

    def refuse_repeats(self, nodes: Any) -> None:
        _, (ids,) = number_names([nodes])
        is_repeat = np.ones(len(ids), bool)
        is_repeat[np.unique(ids, return_index=True)[1]] = False
        self.refuse(pa.array(is_repeat), "node {} has a row already. Give each node one", nodes)

    def names(self, index: int, *, required: str = "") -> Any:
        """Returns a column of names. If `required` says what they are, none may be empty."""
        column = self.columns[index]
        if pa.types.is_integer(column.type):
            return column
        column = column.fill_null("")
        if required:
            is_missing, cause = is_blank(column), f"the {required} is missing"
            if not self.header and is_missing[0].as_py():
                cause += ". If this row is a header, pass --header, or that file's _header=True"
            self.refuse(is_missing, cause)
        if b'"' in self.source.data:
            cause = "the name {} runs over several lines. Look for a stray quote"
            self.refuse(pc.match_substring_regex(column, "[\r\n]"), cause, column)
        if (
            self.layout.quoted
            and not self.source.is_converted
            and b"'" in self.source.data
            and pc.any(pc.starts_with(column, "'")).as_py()
        ):
            distinct = pc.unique(column)
            return pc.take(pa.array(map(unescape, distinct.to_pylist())), pc.index_in(column, distinct))
        return column

    def find(self, usual: frozenset[str], what: str, chosen: str | None = None, keyword: str = "") -> int | None:
        """Returns the one column that is named `chosen` or stands there, or else has a usual name."""
        found = headers.find(self.header, usual if chosen is None else frozenset([headers.plain(chosen)]))
        line = self.layout.header and self.layout.header.line
        if (
            chosen is not None
            and not found
            and re.fullmatch(r"-?[1-9]\d*", chosen)
            and abs(int(chosen)) <= len(self.columns)
        ):
            return (int(chosen) - (chosen[0] != "-")) % len(self.columns)
        if chosen is not None and not found:
            present = (
                f"The columns are {shown(*self.header)}"
                if self.header
                else f"There is no header, so give a position from 1 to {len(self.columns)}"
            )
            raise self.source.error(f"no column is named {shown(chosen)}. {present}", line)
        if len(found) > 1:
            names = [self.header[index] for index in found]
            remedy = f"Choose, as with {option(keyword, names[-1])}" if keyword else "Rename all but one"
            raise self.source.error(f"each of the columns {shown(*names)} may hold the {what}. {remedy}", line)
        return found[0] if found else None

    def find_nodes(self, besides: int | None = None) -> int | None:
        """Returns the column of nodes. An `id` counts before a `name`, and that before an `index`."""
        found = [index for index in headers.find(self.header, headers.NODE) if index != besides]
        ranks = [{"name": 1, "nodename": 1, "index": 2}.get(headers.plain(self.header[index]), 0) for index in found]
        best = frozenset(
            headers.plain(self.header[i]) for i, rank in zip(found, ranks, strict=True) if rank == min(ranks)
        )
        return self.find(best, "nodes")

    def or_next_columns(self, found: list[int | None], *taken: int | None) -> list[int]:
        """Fills in those not found with the first other columns, of which the named ones count first."""
        others = [index for index in range(len(self.header)) if index not in (*found, *taken)]
        if len(others) < found.count(None):
            raise self.source.error(f"a column is missing from {shown(*self.header)}", self.layout.start)
        others.sort(key=lambda index: not self.header[index])
        return [others.pop(0) if index is None else index for index in found]

    def describe(self, **used: int | None) -> str:
        """Says how the file was taken apart, and which column served for what."""
        parts = [f"separated by {SEPARATORS.get(self.layout.separator, repr(self.layout.separator))}"]
        parts = [] if self.source.separator else parts
        parts += [] if self.header else ["no header"]
        if skipped := self.layout.start - bool(self.header):
            parts.append(f"{counted(skipped, 'line')} skipped at the top")
        for what, index in used.items():
            if index is not None:
                parts.append(f"{what} in column {shown(self.header[index]) if self.header else index + 1}")
        return ", ".join(parts) or "a table"

    def describe_unused(self, *used: int | None) -> str:
        unused = [name for index, name in enumerate(self.header) if index not in used]
        return f"; not used: {shown(*unused)}" if unused else ""


def read_table(source: Source, layout: Layout) -> Table:
    columns = _read_regular(source, layout) or _read_irregular(source, layout)
    if all(map(_has_gaps, columns)):
        is_filled = _is_filled(columns[0])
        for column in columns[1:]:
            is_filled = pc.or_(is_filled, _is_filled(column))
        if not pc.all(is_filled).as_py():
            columns = [compact(column.filter(is_filled)) for column in columns]
    if not len(columns[0]):
        raise source.error("it has a header, but no rows", layout.start)
    header = layout.header.cells if layout.header else [""] * layout.width
    # Spreadsheets leave empty columns around a table.
    kept = [index for index, column in enumerate(columns) if header[index] or not _is_empty(column)]
    table = Table(source, layout, [header[i] for i in kept] if layout.header else [], [columns[i] for i in kept])
    _refuse_stray_rows(table)
    return table


def _is_filled(column: Any) -> Any:
    return pc.invert(is_blank(column)).fill_null(False)


def _is_empty(column: Any) -> bool:
    return not pa.types.is_integer(column.type) and not pc.any(_is_filled(column)).as_py()


def _has_gaps(column: Any) -> bool:
    return not pa.types.is_integer(column.type) and not pc.all(_is_filled(column)).as_py()


def _refuse_stray_rows(table: Table) -> None:
    first = table.columns[0]
    if pa.types.is_integer(first.type):
        return
    # Beside a header, a comment would show by its width. Between spaces, its words would pass for names.
    if table.layout.quoted and (table.layout.separator == " " or not table.header):
        is_comment = pc.or_(pc.equal(first, "#"), pc.starts_with(first, "# "))
        table.refuse(is_comment, "comments may stand only at the top. Move or remove this one")
    if len(table.header) > 1:
        repeats = [pc.equal(as_text(table.columns[index]), table.header[index]) for index in (0, 1)]
        table.refuse(pc.and_(*repeats), "the header appears again, as where files were joined. Remove it")


def _read_regular(source: Source, layout: Layout) -> list[Any] | None:
    """Parses rows of equal width with Arrow, or returns `None`."""
    offset = sum(len(line.encode()) for line in itertools.islice(lines(source), layout.start))
    body = pa.py_buffer(source.data).slice(offset)
    if layout.separator == " " and source.data.find(b"\t", offset) >= 0:
        return None
    if layout.quoted and source.data.find(b'"', offset) >= 0:
        # Arrow would pass over a quote that follows a space, spans lines, or closes before its cell ends.
        mark = re.escape(layout.separator)
        doubtful = rf'(^|[\r\n{mark}])( +"|"([^"\r\n]|"")*([\r\n]|$|"[^{mark}"\r\n]))'
        if pc.match_substring_regex(pa.scalar(memoryview(body), pa.large_binary()), doubtful).as_py():
            return None
    names = [str(index) for index in range(layout.width)]
    try:
        batches = pyarrow.csv.open_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, quote_char='"' if layout.quoted else False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        # Each block shrinks as it arrives, so that a file of numbers is never held as cells of text.
        blocks = in_parallel(lambda batch: [compact(as_column(cells)) for cells in batch.columns], batches)
    except pa.ArrowInvalid:
        return None
    columns = [concatenate([block[index] for block in blocks]) for index in range(layout.width)]
    if layout.separator == " " and any(_has_gaps(column) for column in columns[:-1]):
        return None  # a run of spaces is one separator
    return columns


def _read_irregular(source: Source, layout: Layout) -> list[Any]:
    """Parses what Arrow cannot: short rows and aligned columns. It also finds the line of a fault."""
    rows, batches = _rows(source, layout), []
    while batch := list(itertools.islice(rows, _BATCH_CELLS // layout.width + 1)):
        padded = ((row.cells + [None] * layout.width)[: layout.width] for row in batch)
        batches.append([pa.array(column, pa.string()) for column in zip(*padded, strict=True)])
    columns = [pa.chunked_array([batch[index] for batch in batches], pa.string()) for index in range(layout.width)]
    return in_parallel(compact, columns)


def _rows(source: Source, layout: Layout) -> Iterator[Row]:
    """Yields the rows of data that are not blank."""
    text = itertools.islice(lines(source), layout.start, None)
    reader: Any = split(text, layout.separator, quoted=layout.quoted, strict=True)
    line = layout.start + 1
    try:
        for cells in reader:
            if "".join(cells[layout.width :]).strip():
                raise source.error(_too_wide(cells, layout), line)
            if "".join(cells).strip():
                yield Row(line, cells)
            line = layout.start + reader.line_num + 1
    except csv.Error as error:
        remedy = "Put quotes around a whole cell, and double those inside it"
        raise source.error(f"a quote is out of place ({error}). {remedy}", line) from None


def _too_wide(cells: list[str], layout: Layout) -> str:
    others = "the header has" if layout.header else "other rows have"
    if not layout.header and all(map(is_number, cells)):
        return f"{shown(*cells)} is {len(cells)} cells, but {others} {layout.width}. {UNEQUAL_ROWS}"
    return (
        f"{shown(*cells)} is {len(cells)} cells, but {others} {layout.width}. "
        f"Put quotes around a cell that holds {layout.separator!r}, and titles or comments at the top after a #"
    )
