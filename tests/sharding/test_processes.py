"""Two real `jax.distributed` processes on 127.0.0.1, with two devices each. process.py is what they run."""

import contextlib
import os
import pathlib
import pickle
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import graphssl_jax as gs
from tests.sharding import cases, process
from tests.sharding.graphs import assert_close, make, normal

# Only a hang should reach this.
PATIENCE_SECONDS = 600


@contextlib.contextmanager
def two_processes(work, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # gRPC would send even local calls to a proxy.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with contextlib.ExitStack() as stack:
        children = []
        for rank in range(2):
            command = [sys.executable, "-m", process.__name__, work.__name__, str(rank), str(port), folder]
            log = stack.enter_context((folder / f"{rank}.log").open("w"))
            root = pathlib.Path(__file__).parents[2]
            child = stack.enter_context(subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log))
            stack.callback(child.kill)
            children.append(child)
        yield children


def logs(folder):
    return "\n".join(path.read_text() for path in sorted(folder.glob("*.log")))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with two_processes(process.compute, folder) as children:
        assert [child.wait(PATIENCE_SECONDS) for child in children] == [0, 0], logs(folder)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("case", cases.IN_TWO_PROCESSES)
def test_results_and_gradients_from_parts_of_the_edges_equal_those_of_one_device(results, case):
    for seen in results:
        assert_close(seen[case.__name__], cases.on_one_device(case))


def test_each_process_holds_half_of_the_edges_whatever_it_gave(results):
    assert [seen["own edges"] for seen in results] == [2 * -(-cases.whole_graph().num_edges // 4)] * 2


@pytest.mark.parametrize("name", ["all given by both", "all given by one"])
def test_other_ways_to_give_the_edges(results, name):
    assert_close([seen[name] for seen in results], [gs.to_scipy(make("near", 200)) @ normal(200, 3)] * 2)


@pytest.mark.parametrize(("merge", "combine"), [("mean", np.mean), ("sum", np.sum), ("max", np.max)])
def test_an_edge_that_both_give_is_merged(results, merge, combine):
    parts = np.ma.masked_equal([gs.to_scipy(process.overlapping_part(rank)).toarray() for rank in range(2)], 0)
    assert (parts.count(axis=0) == 2).sum() > 100
    assert_close([seen[merge] for seen in results], [combine(parts, axis=0).filled(0).T @ normal(200, 3)] * 2)


@pytest.mark.parametrize("victim", [0, 1], ids=["coordinator", "other"])
def test_when_a_process_dies_the_other_ends_with_an_error(tmp_path, victim):
    with two_processes(process.multiply_for_ever, tmp_path) as children:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(list(tmp_path.glob("*.running"))) < 2:
            assert time.monotonic() < deadline and all(child.poll() is None for child in children), logs(tmp_path)
            time.sleep(0.05)
        children[victim].kill()
        assert children[1 - victim].wait(12 * process.HEARTBEAT_SECONDS) != 0
    assert "error" in (tmp_path / f"{1 - victim}.log").read_text().lower()


@pytest.mark.parametrize("victim", [0, 1], ids=["coordinator", "other"])
def test_an_exception_in_one_process_ends_the_other_before_any_timeout_of_jax(tmp_path, victim):
    (tmp_path / f"{victim}.fails").touch()
    with two_processes(process.raise_in_one, tmp_path) as children:
        assert all(child.wait(200) != 0 for child in children)
    assert "receivers[0] is 9" in (tmp_path / f"{victim}.log").read_text()
    assert "error" in (tmp_path / f"{1 - victim}.log").read_text().lower()
