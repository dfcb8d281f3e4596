"""What `classify` returns."""

from jax import Array

from graphssl_jax._src.base.pytree import pytree_dataclass, static


@pytree_dataclass
class Classification:
    """A class for each node.

    Attributes:
        labels: `int32[n]`. Given labels are kept, and a node that no label reaches gets -1.
        probabilities: `float[n, C]`, rows that sum to one; uniform where the label is -1.
        candidates: The accuracy on held-out labels of each method that was tried, by name. Empty if one
            method was given, or if there were too few labels to hold any out.
        method: The name of the method that gave the labels. It can be passed back as `method=`, for a rule too.
    """

    labels: Array
    probabilities: Array
    candidates: dict[str, float]
    method: str = static()
