import jax
import pytest


@pytest.fixture(autouse=True)
def _compile_quickly():
    """The inputs are tiny, so optimising the code would take most of the time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
