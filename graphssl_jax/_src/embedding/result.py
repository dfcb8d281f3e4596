"""What every embedding method returns."""

from typing import Any

from jax import Array

from graphssl_jax._src.base.pytree import pytree_dataclass


@pytree_dataclass
class Embedding:
    """A vector for each node. A field that does not apply to a method is `None`.

    Attributes:
        vectors: `float[n, dim]`, in node order.
        losses: `float[steps]`, the training loss, from the methods that train.
        eigenvalues: `float[dim]`, ascending, from eigenmaps and LLE.
        singular_values: Descending, of the matrix that HOPE or NetMF factorises.
        converged: `bool[]`, whether the eigensolver or the SVD met its tolerance.
        residual: `float[]`, the largest that it left.
        num_steps: `int32[]`, the steps that it took.
        decay: `float[]`, the Katz decay that HOPE used.
    """

    vectors: Array
    losses: Array | None = None
    eigenvalues: Array | None = None
    singular_values: Array | None = None
    converged: Array | None = None
    residual: Array | None = None
    num_steps: Array | None = None
    decay: Array | None = None


def solved(vectors: Array, found: Any, *, valid: Array | bool = True, **fields: Array) -> Embedding:
    """Returns an embedding with the report of the eigensolver or SVD that `found` it."""
    report = {"converged": found.converged & valid, "residual": found.residual, "num_steps": found.num_steps}
    return Embedding(vectors, **report, **fields)
