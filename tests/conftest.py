import os
import pathlib

import hypothesis
import jax
import numpy as np
import pytest

# Compiling takes nearly all of the suite's time. XLA aborts on a flag that it does not know, hence the version.
if jax.__version__.startswith("0.10."):
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    # A long file that starts last would leave the other workers idle.
    longest = ("test_sharding.py", "test_notebooks.py", "test_mnist.py", "test_docs.py")
    items.sort(key=lambda item: item.path.name not in longest and item.path.parent.name != "transforms")


@pytest.fixture(autouse=True)
def _optimize_only_large_work(request):
    is_large = "data_folder" in request.fixturenames or request.node.get_closest_marker("large")
    jax.config.update("jax_disable_most_optimizations", not is_large)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def compiled():
    """A list that gains the name of each program as it is compiled."""
    names = []

    def record(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration") and "lambda" not in fun_name:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("GRAPHSSL_DATA"):
        pytest.skip("GRAPHSSL_DATA does not name the folder of public data")
    return pathlib.Path(os.environ["GRAPHSSL_DATA"])


@pytest.fixture(scope="session")
def load(data_folder):
    """Reads one of the public data sets by name, as a dict of arrays."""
    return lambda name: dict(np.load(data_folder / f"{name}.npz"))


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    # Each compiled program holds memory maps, and a process may only have so many.
    yield
    jax.clear_caches()


@pytest.fixture
def points():
    """Enough points for the search to rank by a matrix product. One shape, so that tests share compilations."""
    return np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


@pytest.fixture
def edges_of():
    """Lists a graph's real edges, as `{(sender, receiver): weight}`."""

    def edges_of(graph):
        rows = zip(graph.senders.tolist(), graph.receivers.tolist(), graph.weights.tolist(), strict=True)
        real = [((i, j), weight) for i, j, weight in rows if i < graph.num_nodes]
        assert len(dict(real)) == len(real)
        return dict(real)

    return edges_of
