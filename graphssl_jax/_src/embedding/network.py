"""The autoencoder of SDNE and DNGR."""

from typing import Any

import flax.linen as nn
from jax import Array


class Autoencoder(nn.Module):
    """Maps rows to `(codes, reconstructions)`. The decoder mirrors the encoder, and its last layer is linear."""

    widths: tuple[int, ...]  # of the encoder's layers, the code's last
    dtype: Any

    @nn.compact
    def __call__(self, rows: Array) -> tuple[Array, Array]:
        x = rows
        for width in self.widths:
            x = nn.tanh(nn.Dense(width, param_dtype=self.dtype)(x))
        codes = x
        for width in self.widths[-2::-1]:
            x = nn.tanh(nn.Dense(width, param_dtype=self.dtype)(x))
        return codes, nn.Dense(rows.shape[1], param_dtype=self.dtype)(x)
