"""The sizes of an approximate search, which follow from the shapes alone."""

import dataclasses
import math

_CELLS_PER_ROOT = 1.5  # cells, over the square root of the number of points
_MAX_CELLS = 8192
_SAMPLES_PER_CELL = 32
_CELLS_PER_QUERY = 8  # at an effort of one
_MAX_WINDOW = 4096
_MAX_BATCH_KEYS = 2**25
_STEP_SIZE = 2**19  # distances at once, few enough to stay in the cache
_MAX_GATHERED = 2**22


@dataclasses.dataclass(frozen=True)
class Plan:
    """The points fall into cells, and each cell is cut into windows of one size. A query visits some windows.

    Attributes:
        k: Neighbours for each query.
        is_self: Whether query i is point i, and so must not find it.
        num_cells: k-means cells.
        num_samples: Points from which k-means learns.
        num_probes: The nearest cells that a query lists.
        block: Queries that rank the cells at once.
        window: Points in a window.
        max_windows: Room for the windows of all cells.
        num_visits: The windows that a query visits, nearest cell first.
        min_bins: See `smallest_keys`.
        batch: Queries that a device sorts by window at once.
        tile: Queries that meet a window in one matrix product.
        tiles_per_step: Such products at once.
    """

    k: int
    is_self: bool
    num_cells: int
    num_samples: int
    num_probes: int
    block: int
    window: int
    max_windows: int
    num_visits: int
    min_bins: int
    batch: int
    tile: int
    tiles_per_step: int


def plan_search(num_points: int, width: int, num_queries: int | None, k: int, effort: float) -> Plan | None:
    """Returns None where exact search is about as fast."""
    is_self, num_queries = num_queries is None, num_queries or num_points
    # A cell holds a few neighbourhoods at least. Sixteen cells make a bin of `smallest_keys`.
    num_cells = 16 * round(min(_CELLS_PER_ROOT * math.sqrt(num_points), num_points / (4 * k), _MAX_CELLS) / 16)
    cells_visited = _CELLS_PER_QUERY * effort
    if num_cells < 8 * max(cells_visited, 2) or num_queries < 2 * num_cells:
        return None
    cell_size = num_points / num_cells
    window = max(_power_of_two(min(max(cell_size / 2.5, min(cell_size, 128)), _MAX_WINDOW)), 2 ** k.bit_length())
    max_windows = num_points // window + num_cells
    # A query tends to lie near the fuller cells, and a cell's last window is half empty.
    num_visits = math.ceil(cells_visited * (1.2 * cell_size / window + 0.5))
    # A window and a query's place in its batch must fit one 32-bit number.
    batch = max(1, min(num_queries, _MAX_BATCH_KEYS // (num_visits * k), (2**32 - 1) // (max_windows + 1)))
    tile = _power_of_two(min(max(batch * num_visits / max_windows / 6, 32), 256))
    return Plan(
        k=k,
        is_self=is_self,
        num_cells=num_cells,
        num_samples=min(num_points, _SAMPLES_PER_CELL * num_cells),
        num_probes=max(2, min(num_visits, math.ceil(1.5 * cells_visited))),
        block=_power_of_two(min(_STEP_SIZE / num_cells, num_points / 16, 1024)),
        window=window,
        max_windows=max_windows,
        num_visits=num_visits,
        min_bins=math.ceil(1.5 * k * math.sqrt(max(effort, 1))),
        batch=batch,
        tile=tile,
        tiles_per_step=max(1, min(_STEP_SIZE // (window * tile), _MAX_GATHERED // ((window + tile) * width), 32)),
    )


def _power_of_two(near: float) -> int:
    return int(2 ** round(math.log2(near)))
