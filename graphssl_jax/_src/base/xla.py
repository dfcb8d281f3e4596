"""Workarounds for JAX and XLA, each with its reason."""

import jax


def is_under_jit() -> bool:
    """JAX has no public way to ask. Arguments do not tell, as they may be constants, but a new array is traced."""
    return isinstance(jax.device_put(0), jax.core.Tracer)
