"""Data, timing and reporting that the benchmarks share."""

import argparse
import functools
import os
import pathlib
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import published
import scipy.sparse

import graphssl_jax as gs

CACHE = pathlib.Path(__file__).parent / ".cache"


def data_path(name: str) -> pathlib.Path:
    if not os.environ.get("GRAPHSSL_DATA"):
        sys.exit("Set GRAPHSSL_DATA to the folder of public data; docs/benchmarks.md lists its files.")
    return pathlib.Path(os.environ["GRAPHSSL_DATA"]) / name


@functools.cache
def benchmark(name: str) -> "gs.Dataset":
    data = load(name)
    split = gs.datasets.Split(data["train"], validation=data["val"], test=data["test"])
    return gs.Dataset(graph=data["graph"], features=data["features"], labels=data["labels"], splits=(split,))


def accuracies(data: "gs.Dataset", methods: dict[str, Any], num_seeds: int) -> list[str]:
    """Returns each method's test accuracy in percent, with its standard deviation."""
    scores = gs.evaluate(jax.random.key(0), data, methods, num_seeds=num_seeds).scores
    return [
        f"{name} {100 * s['accuracy'].mean():.1f} ± {100 * s['accuracy'].std(ddof=1):.1f}" for name, s in scores.items()
    ]


@functools.cache
def load(name: str) -> dict[str, Any]:
    """Returns a data set's arrays, and its `graph` and sparse `features` where it has them."""
    has_copy = os.environ.get("GRAPHSSL_DATA") and data_path(f"{name}.npz").exists()
    data = dict(np.load(data_path(f"{name}.npz"))) if has_copy else published.read(name, data_path)
    if "edges" in data:
        data["graph"] = gs.from_edges(*data["edges"].T, num_nodes=len(data["labels"]))
    if "features_data" in data:
        parts = data["features_data"], data["features_indices"], data["features_indptr"]
        data["features"] = scipy.sparse.csr_array(parts, shape=tuple(data["features_shape"]))
    return data


def keep_only(labels: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Returns the labels of `nodes`, and -1 elsewhere."""
    kept = np.full(len(labels), -1)
    kept[nodes] = labels[nodes]
    return kept


def mnist_neighbors() -> np.ndarray:
    path = CACHE / "mnist_neighbors.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(path, gs.nearest_neighbors(load("mnist")["images"], k=10).indices)
    return np.load(path)


@functools.cache
def mnist_graph() -> gs.Graph:
    return gs.knn_graph(load("mnist")["images"], neighbors=mnist_neighbors())


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def race(*works: Callable[[], Any], rounds: int = 5) -> list[float]:
    """Returns each one's best time, after a warm-up. They take turns, so that drift hits all alike."""
    times = [[timed(work)[0] for work in works] for _ in range(rounds + 1)]
    return np.min(times[1:], axis=0).tolist()


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> float:
    """Returns the number that a function of the running script gives in a new interpreter."""
    script = pathlib.Path(sys.argv[0]).resolve()
    code = f"import {script.stem} as script; print(script.{function.__name__}(*{arguments!r}))"
    environment = {**os.environ, "GRAPHSSL_DATA": str(data_path("").resolve())}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=script.parent, env=environment, text=True)
    return float(output.split()[-1])


def peak_gigabytes() -> float:
    """Returns this process's peak resident memory. Linux only: `getrusage` would count the parent's too."""
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def report(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_race(work: str, ours: float, peer: str, theirs: float, note: str = "") -> None:
    report(work, f"{ours:.3g} s", f"{peer} {theirs:.3g} s", f"{theirs / ours:.2f}x", note)


def main(*sections: Callable[[], None], header: tuple[str, ...] = ()) -> None:
    """Runs the sections named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(by_name)}")
    names = parser.parse_args().sections or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {list(by_name)}")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {platform.machine()}, {os.cpu_count()} cores")
    if header:
        print()
        report(*header)
        report(*["---"] * len(header))
    for name in names:
        by_name[name]()
