"""Preparing a long frame of mixed columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from common import main, peak_gigabytes, report, timed

import graphssl_jax as gs

ROWS = 1_000_000


def mixed_frame() -> pa.Table:
    rng = np.random.default_rng(0)

    def words(count: int) -> pa.Array:
        return pc.binary_join_element_wise("w", pa.array(rng.integers(count, size=ROWS)).cast(pa.string()), "")

    distinct = pa.array(np.arange(ROWS)).cast(pa.string())
    columns = [pa.array(rng.lognormal(size=ROWS), mask=rng.random(ROWS) < 0.05) for _ in range(8)]
    columns += [words(count) for count in (3, 10, 50, 1000, 100_000, 100_000)]
    columns += [pa.array(rng.random(ROWS) < 0.1), pa.array(rng.integers(2**30, size=ROWS).astype("datetime64[s]"))]
    columns += [columns[-1].cast(pa.string()), pc.binary_join_element_wise("row", distinct, "-")]
    columns += [pc.binary_join_element_wise(words(20), words(5000), last, " ") for last in (words(300), distinct)]
    return pa.table({f"c{place}": column for place, column in enumerate(columns)})


def preparation() -> None:
    frame = mixed_frame()
    seconds, points = timed(lambda: gs.preparation(frame)(frame))
    report(
        f"{ROWS:,} x {frame.num_columns} to {points.shape[1]} columns",
        f"{seconds:.1f} s",
        f"peak {peak_gigabytes():.2f} GB",
    )


if __name__ == "__main__":
    main(preparation)
