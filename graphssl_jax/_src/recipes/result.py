"""What `classify` returns."""

from jax import Array

from graphssl_jax._src.core.pytree import pytree_dataclass, static


@pytree_dataclass
class Classification:
    """A class for each node.

    Attributes:
        labels: `int32[n]`. Given labels are kept, and a node that no label reaches gets -1.
        probabilities: `float[n, C]`, rows that sum to one; uniform where the label is -1.
        method: The name of the method that ran.
    """

    labels: Array
    probabilities: Array
    method: str = static()
