"""The sizes that suit each backend. They change speed and memory, and no result beyond rounding."""

from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    max_head_width: int  # of a sparse layout
    scatter_cost: int  # of one chunk of its tail, in gathered slots
    sum_width: int  # rows laid side by side in the steps of a solver
    search_scale: int  # multiplies the blocks of a neighbour search


# Measured. A wider head runs out of registers, and larger blocks leave the cache.
CPU = Tuning(max_head_width=12, scatter_cost=6, sum_width=16, search_scale=1)
# Not measured: scatters are atomic or serial there, and each kernel launch needs more work to pay for it.
ACCELERATOR = Tuning(max_head_width=24, scatter_cost=16, sum_width=1, search_scale=8)


def tuning() -> Tuning:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
