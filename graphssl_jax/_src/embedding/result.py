"""What every embedding method returns."""

from jax import Array

from graphssl_jax._src.core.pytree import pytree_dataclass


@pytree_dataclass
class Embedding:
    """A vector for each node.

    Attributes:
        vectors: `float[n, dim]`, in node order.
        losses: `float[steps]`, the training loss, from the methods that train. Otherwise `None`.
    """

    vectors: Array
    losses: Array | None = None
