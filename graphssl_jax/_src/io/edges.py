"""Edge lists and adjacency matrices."""

import dataclasses
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from graphssl_jax._src.graph.matrices import resolve_directed
from graphssl_jax._src.io import headers
from graphssl_jax._src.io.conversion import as_text_table
from graphssl_jax._src.io.layout import EDGES, find_layout, lines
from graphssl_jax._src.io.matrices import read_matrix, require_entries, row_names
from graphssl_jax._src.io.names import as_column, as_text, compact, concatenate, is_blank
from graphssl_jax._src.io.numbers import read_numbers
from graphssl_jax._src.io.parts import Edges
from graphssl_jax._src.io.source import Path, Source, counted, read_source, shown
from graphssl_jax._src.io.table import UNEQUAL_ROWS, Table, read_table


def read_edges(
    path: Path, *, header: bool | None = None, weight_column: str | None = None, encoding: str = "utf-8"
) -> Edges:
    source = read_source(path)
    if (matrix := read_matrix(source)) is not None:
        return _from_matrix(source, matrix)
    source = as_text_table(source, encoding, of_edges=True, weight=weight_column)
    if re.match(r"%+ *bip\b", next(lines(source), "")):
        cause = "it is bipartite, so a number means one node in the first column and another in the second"
        raise source.error(f"{cause}. Give the two sides different names, such as u1 and v1, and remove this line", 1)
    if re.fullmatch(r"\S+ \S+ \{('.*)?\}\s*", next(lines(source), "")):
        remedy = "Write the graph with its write_weighted_edgelist, or with data=False"
        raise source.error(f"the braces hold NetworkX's edge attributes, which are Python code. {remedy}", 1)
    table = read_table(source, find_layout(source, EDGES, header))
    first_rows = [[str(column[row]) for column in table.columns] for row in range(min(len(table), 2))]
    is_matrix = (
        table.header and not headers.heads_edges(table.header) and headers.heads_matrix(table.header, first_rows)
    )
    return _from_square(table) if is_matrix else _from_table(table, weight_column)


def _from_square(table: Table) -> Edges:
    names = table.names(0, required="node")
    table.refuse_repeats(names)
    places = {name: place for place, name in enumerate(table.header[1:], 1)}
    if len(names) != len(places) or not all(name in places for name in as_text(names).to_pylist()):
        raise table.source.error("it looks like a matrix, but its rows and its columns do not name the same nodes")
    filled = [pc.if_else(pc.equal(as_text(column), ""), "0", as_text(column)) for column in table.columns]
    columns = [places[name] for name in as_text(names).to_pylist()]
    matrix = read_numbers(dataclasses.replace(table, columns=filled), columns, "weight", "Correct it")
    return _from_matrix(table.source, matrix, names)


def _from_table(table: Table, weight_column: str | None) -> Edges:
    kind = table.find(frozenset(["type"]), "direction")
    start, end, weight = _find_columns(table, weight_column, kind)
    cause = f"{{}} stands alone, but an edge needs two nodes. {UNEQUAL_ROWS}. Start a title with #"
    table.refuse(table.columns[end].is_null(), cause, table.columns[start])
    if not table.header:
        table.refuse(
            pc.and_(table.columns[-1].is_null(), pc.not_equal(as_text(table.columns[end]), "")),
            f"a cell is missing. {UNEQUAL_ROWS}",
        )
    senders, receivers = table.names(start, required="source"), table.names(end)
    alone = senders[:0]
    if not pa.types.is_integer(receivers.type) and pc.any(is_alone := is_blank(receivers)).as_py():
        if weight is not None:
            table.refuse(pc.and_(is_alone, pc.not_equal(as_text(table.columns[weight]), "")), "the target is missing")
        alone = senders.filter(is_alone)
        senders, receivers = (compact(names.filter(pc.invert(is_alone))) for names in (senders, receivers))
        if not len(senders):
            table.source.warn("no row has a target, so the graph has no edges")
    edges = table.filter(pc.invert(is_alone)) if len(alone) else table
    weights = None
    if weight is not None:
        remedy = "" if table.header else "If these are no weights, add a header such as source,target,other"
        weights = read_numbers(edges, [weight], "weight", remedy or "Correct it, or remove the row")[:, 0]
        edges.refuse(pa.array(weights < 0), "the weight is {}, but must not be negative", edges.columns[weight])
    is_directed = False
    if kind is not None:
        kinds = pc.utf8_lower(as_text(edges.columns[kind]))
        if is_directed := bool(pc.any(pc.equal(kinds, "directed")).as_py()):
            # In a mixed graph, an undirected edge runs both ways.
            both = np.flatnonzero(pc.equal(kinds, "undirected").fill_null(False).to_numpy())
            senders, receivers = (
                concatenate([one, other.take(both)]) for one, other in [(senders, receivers), (receivers, senders)]
            )
            weights = None if weights is None else np.append(weights, weights[both])
    description = table.describe(sources=start, targets=end, weights=weight)
    description += table.describe_unused(start, end, weight, kind if is_directed else None)
    if len(alone):
        description += f"; {counted(len(alone), 'row')} with a node but no target, such as {shown(alone[0].as_py())}"
    elif not table.header:
        description += f"; the first edge is {shown(senders[0].as_py(), receivers[0].as_py())}"
    nodes = [senders, receivers, alone]
    return Edges(
        source=table.source, table=table, nodes=nodes, weights=weights, is_directed=is_directed, description=description
    )


def _find_columns(table: Table, weight_column: str | None, kind: int | None) -> tuple[int, int, int | None]:
    width = len(table.columns)
    if width > 3 and not table.header:
        table.refuse(table.columns[-1].is_null(), f"a cell is missing. {UNEQUAL_ROWS}")
    if width < 2 or (width > 3 and not table.header):
        raise table.source.error(
            f"it has {counted(width, 'column')}, but an edge list has a source, a target and perhaps a weight, "
            "separated by commas, semicolons, tabs or spaces. Further columns need a header",
            table.line(0),
        )
    # Beside a `weight`, a `count` or a `value` is something else.
    usual = frozenset(["weight"]) if "weight" in map(headers.plain, table.header) else headers.WEIGHT
    weight = table.find(usual, "weights", weight_column, "weight_column")
    if not table.header:
        return 0, 1, 2 if width == 3 else None
    # Further right, `start` and `end` may as well be times. A first `id` may number the edges.
    times = frozenset(["start", "end"]).difference(map(headers.plain, table.header[:2]))
    ends = [table.find(headers.SOURCE - times, "sources"), table.find(headers.TARGET - times, "targets")]
    may_be_numbered = width > 2 and weight != 2 and headers.plain(table.header[0]) in ("id", "index", "edgeid")
    if None in ends and (may_be_numbered or headers.find(table.header, times)):
        cause = f"it is not plain which of {shown(*table.header)} are an edge's ends. Name them source and target"
        raise table.source.error(cause, table.layout.start)
    start, end = table.or_next_columns(ends, weight, kind)
    return start, end, weight


def _from_matrix(source: Source, matrix: Any, given_names: Any = None) -> Edges:
    if matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]:
        require_entries(source, matrix, minimum=0, rule="a finite weight that is not negative")
        entries = scipy.sparse.coo_array(matrix.astype(np.float64))
        names, is_numbered = row_names(source, matrix.shape[0]) if given_names is None else (given_names, False)
        is_directed = resolve_directed(entries.row, entries.col, entries.data, len(names), None)
        return Edges(
            source=source,
            nodes=[names.take(entries.row), names.take(entries.col), names],
            weights=entries.data,
            is_directed=is_directed,
            is_mirrored=not is_directed,
            is_numbered=is_numbered,
            description=f"an adjacency matrix, {'its rows numbered from 0' if is_numbered else 'with named rows'}",
        )
    if scipy.sparse.issparse(matrix) or matrix.ndim != 2 or 2 not in matrix.shape or matrix.dtype.kind not in "iu":
        expected = "a square adjacency matrix, or integer edges of shape (E, 2) or (2, E)"
        raise source.error(f"it holds {matrix.dtype} of shape {matrix.shape}, but must be {expected}")
    senders, receivers = (compact(as_text(as_column(ids))) for ids in (matrix if len(matrix) == 2 else matrix.T))
    return Edges(source=source, nodes=[senders, receivers, senders[:0]], description="an array of edges")
