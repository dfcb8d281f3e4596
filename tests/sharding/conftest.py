"""Four CPU devices, for a run that names this folder or a file in it.

JAX fixes its devices when it starts. So a run of the whole suite keeps its one device and passes over
this folder, and tests/test_sharding.py runs the folder in a process of its own.
"""

import pathlib

import jax
import pytest

collect_ignore_glob = []


def pytest_configure(config):
    paths = (config.invocation_params.dir / arg for arg in config.args)
    if any(path.resolve().is_relative_to(pathlib.Path(__file__).resolve().parent) for path in paths):
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 4)
    else:
        collect_ignore_glob.append("*")


@pytest.fixture(scope="session")
def mesh():
    """Four devices along an explicit axis, which is what `jax.make_mesh` gives."""
    return jax.make_mesh((4,), ("nodes",))
