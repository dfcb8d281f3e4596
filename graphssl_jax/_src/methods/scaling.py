"""Features brought to rows of about unit length, for a linear layer."""

from typing import Any

import jax
import numpy as np
import scipy.sparse

from graphssl_jax._src.base.pytree import pytree_dataclass

_MAX_DENSITY = 0.25


@pytree_dataclass
class Scaling:
    """Brings rows to about unit length: by `(x - shift) * scale` or, if those are None, each by its own length."""

    shift: np.ndarray | None
    scale: np.ndarray | None

    def __call__(self, features: Any) -> Any:
        """Takes and returns a host array. The result is a CSR array if the training features were mostly zeros."""
        dtype = jax.dtypes.canonicalize_dtype(np.float64 if features.dtype == np.float64 else np.float32)
        if self.shift is not None:
            return ((to_dense(features) - np.asarray(self.shift)) * np.asarray(self.scale)).astype(dtype)
        rows = scipy.sparse.csr_array(features.astype(dtype)).astype(np.float64)
        rows.eliminate_zeros()
        rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1)), np.diff(rows.indptr))
        return rows.astype(dtype)


def fit_scaling(features: Any) -> Scaling:
    """Mostly zeros are counts as a rule, whose lengths say little. Other features have their columns standardised."""
    nonzeros = features.count_nonzero() if scipy.sparse.issparse(features) else np.count_nonzero(features)
    if nonzeros <= _MAX_DENSITY * np.prod(features.shape):
        return Scaling(None, None)
    features = to_dense(features)
    varies = features.max(axis=0) > features.min(axis=0)
    spread = np.where(varies, features.std(axis=0, dtype=np.float64) * np.sqrt(varies.sum()), np.inf)
    return Scaling(features.mean(axis=0, dtype=np.float64), 1 / spread)


def to_dense(features: Any) -> np.ndarray:
    return features.toarray() if scipy.sparse.issparse(features) else features
