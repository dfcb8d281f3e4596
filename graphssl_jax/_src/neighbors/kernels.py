"""From distances to edge weights."""

import warnings
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import safe_divide
from graphssl_jax._src.graph.graph import Graph, require_weights
from graphssl_jax._src.graph.operators import degrees
from graphssl_jax._src.neighbors import distances
from graphssl_jax._src.neighbors.distances import Metric

Kernel = Callable[[Array], Array]

# Without a bandwidth, (d/σ)² is this at the rim of a neighbourhood, where the Gaussian is exp(-4).
RIM = 8.0


def gaussian_kernel(scaled: Array) -> Array:
    """Returns exp(-d²/2σ²), given `scaled` = (d/σ)². A kernel of your own takes the same argument.

    >>> round(float(gs.gaussian_kernel(jnp.array(2.0))), 4)
    0.3679
    """
    return jnp.exp(-scaled / 2)


def binary_kernel(scaled: Array) -> Array:
    """Gives every edge the weight one.

    >>> gs.binary_kernel(jnp.array([0.0, 2.0])).tolist()
    [1.0, 1.0]
    """
    return jnp.ones_like(scaled)


def require_kernel(kernel: Kernel) -> None:
    if not callable(kernel):
        raise TypeError(
            f"kernel is {kernel!r}, but must be a function of (d/σ)²: gaussian_kernel (the RBF), "
            "binary_kernel, or your own."
        )


def as_bandwidth(bandwidth: ArrayLike | None, x: Array, metric: Metric) -> Array | None:
    if bandwidth is None:
        return None
    bandwidth = checks.as_float("bandwidth", bandwidth)
    if bandwidth.ndim and metric != "euclidean":
        raise ValueError("A bandwidth for each feature needs metric='euclidean'. For cosine, scale x itself.")
    if bandwidth.ndim:
        checks.require_shape("bandwidth", bandwidth, x.shape[1:], "one number, or one for each feature")
    checks.require_positive("bandwidth", bandwidth)
    return bandwidth.astype(x.dtype)


def scaled_distances(
    x: Array, bandwidth: Array | None, metric: Metric, measure: Callable[[Array, Array], Array]
) -> Array:
    """Returns (d/σ)² for the pairs that `measure(points, scale)` gives squared distances for.

    Without a bandwidth the unit is arbitrary, and only ratios mean anything.
    """
    if bandwidth is not None:
        # A traced bandwidth cannot be refused, so a bad one shows in the weights.
        bandwidth = bandwidth * jnp.where(bandwidth > 0, 1, jnp.nan)
    if metric == "euclidean":
        scale = distances.safe_scale(x) if bandwidth is None else safe_divide(1.0, bandwidth)
        return jnp.minimum(measure(x, scale), jnp.finfo(x.dtype).max)
    cosine = measure(distances.embed(x, metric), jnp.ones((), x.dtype)) / 2
    return (cosine if bandwidth is None else cosine / bandwidth) ** 2


def relative_to_rim(squared: Array, rim: Array) -> Array:
    """Returns (d/σ)² for σ² = rim / 8. Where the rim is zero, only twins are near."""
    far = jnp.finfo(squared.dtype).max ** 0.25
    is_far = squared > far * rim
    return jnp.where(is_far, far, RIM * safe_divide(jnp.where(is_far, 0, squared), rim))


def apply_kernel(kernel: Kernel, scaled: Array) -> Array:
    weights = checks.as_float("the kernel's result", kernel(scaled), scaled.shape, "a kernel works elementwise")
    return weights


def checked_weights(graph: Graph) -> Graph:
    """Reports bad weights from a kernel, and weights that have all vanished."""
    if not checks.is_concrete(graph) or graph.num_edges == 0:
        return graph
    weights = np.asarray(graph.weights)
    require_weights("the kernel's weights", weights)
    if weights.all():
        return graph
    remedy = "The bandwidth is too small for these distances: raise it, or leave it out to take it from the data"
    if not weights.any():
        raise ValueError(f"Every edge weight is zero, as when the kernel underflows. {remedy}.")
    cut_off = np.sum((np.asarray(degrees(graph)) == 0) & (np.asarray(degrees(graph, weighted=False)) > 0))
    if cut_off:
        message = f"{cut_off} of {graph.num_nodes} points have only edges of weight zero, so no label can reach them"
        warnings.warn(f"{message}. {remedy}.", RuntimeWarning, stacklevel=3)
    return graph
