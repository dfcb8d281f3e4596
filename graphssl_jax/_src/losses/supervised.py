"""Losses on labels, and weighted sums of losses."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from graphssl_jax._src.base import checks
from graphssl_jax._src.base.checks import ArrayLike
from graphssl_jax._src.base.numerics import safe_divide


def masked_cross_entropy(logits: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Array:
    """Returns the mean of -log softmax(logits)[label] over the labelled rows, or zero if there are none.

    Args:
        logits: `float[n, C]`.
        labels: `int[n]`. A row labelled -1 adds nothing, whatever its logits hold.
        weights: `float[n]`, for a weighted mean.

    >>> round(float(gs.masked_cross_entropy([[0.0, 0.0], [9.0, 0.0]], [1, -1])), 4)
    0.6931
    """
    logits = checks.as_float("logits", logits, (None, None), "a row for each node and a column for each class")
    labels = checks.as_ids(
        "labels", labels, logits.shape[:1], "one for each row of logits", start=-1, stop=logits.shape[1]
    )
    return _masked_cross_entropy(logits, labels, as_weights("weights", weights, labels.shape))


@jax.jit
def _masked_cross_entropy(logits: Array, labels: Array, weights: Array | None) -> Array:
    labelled = labels >= 0
    log_probabilities = jax.nn.log_softmax(jnp.where(labelled[:, None], logits, 0))
    # A traced label past the last class reads NaN.
    chosen = jnp.take_along_axis(log_probabilities, labels[:, None], axis=1, mode="fill")[:, 0]
    return weighted_mean(-chosen, labelled if weights is None else jnp.where(labelled, weights, 0))


def as_weights(name: str, weights: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    if weights is None:
        return None
    weights = checks.as_float(name, weights, shape, "one for each term of the loss")
    checks.require(name, weights, lambda w: w >= 0, "it must not be negative")
    return weights


def weighted_mean(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values.sum() / max(values.size, 1)
    weights = weights.astype(values.dtype)
    return safe_divide((weights * values).sum(), weights.sum())


def joint_loss(terms: Mapping[str, Array], weights: Mapping[str, float | Array]) -> tuple[Array, dict[str, Array]]:
    """Returns Σ weights[name] · terms[name], and the unweighted terms, which `fit` puts in its history.

    >>> total, terms = gs.joint_loss({"labels": 1.0, "walks": 4.0}, {"labels": 1.0, "walks": 0.5})
    >>> float(total), float(terms["walks"])
    (3.0, 4.0)
    """
    if not terms or set(terms) != set(weights):
        raise ValueError(f"terms has the keys {list(terms)} and weights has {list(weights)}, but they must match.")
    values = {name: checks.as_float(f"terms[{name!r}]", term) for name, term in terms.items()}
    for name, value in values.items():
        checks.require_shape(f"terms[{name!r}]", value, (), "one number; take its mean")
        checks.require_shape(
            f"weights[{name!r}]", checks.as_finite(f"weights[{name!r}]", weights[name]), (), "a number"
        )
    return jnp.stack([weights[name] * value for name, value in values.items()]).sum(), values
