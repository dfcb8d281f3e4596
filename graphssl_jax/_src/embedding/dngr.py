"""DNGR (Cao, Lu and Xu, 2016): a denoising autoencoder of random surfing's PPMI rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from graphssl_jax._src.base import checks
from graphssl_jax._src.embedding.autoencoding import Network, autoencode
from graphssl_jax._src.embedding.inputs import as_dim
from graphssl_jax._src.embedding.ppmi import SurfingPPMI, surfing_ppmi
from graphssl_jax._src.embedding.result import Embedding
from graphssl_jax._src.graph.graph import Graph
from graphssl_jax._src.losses.autoencoder import dngr_loss


def dngr(
    key: Array,
    graph: Graph,
    *,
    dim: int = 128,
    hidden: Sequence[int] = (),
    window: int = 4,
    alpha: float | Array = 0.98,
    noise: float | Array = 0.2,
    num_steps: int | None = None,
    batch_size: int = 256,
    learning_rate: float | Array = 3e-3,
    weight_decay: float | Array = 0.1,
    progress: bool = True,
) -> Embedding:
    """Embeds by the codes of a denoising autoencoder of the rows of `surfing_ppmi`. Not differentiable.

    All layers are trained together, on `dngr_loss`, and the codes come from clean rows. Rows are made
    for each batch, so memory grows with n, and the time of an epoch with n².

    Args:
        key: A PRNG key.
        graph: Any graph.
        dim: At most the number of nodes.
        hidden: As in `sdne`.
        window: As in `surfing_ppmi`.
        alpha: Likewise.
        noise: The share of each input row that is set to zero. The rest is scaled up to match.
        num_steps: As in `sdne`.
        batch_size: Likewise.
        learning_rate: Likewise.
        weight_decay: Likewise.
        progress: As in `fit`.

    >>> found = gs.dngr(jax.random.key(0), gs.from_edges([0, 1], [1, 2], num_nodes=4), dim=2)
    >>> found.vectors.shape, bool(found.losses[-1] < found.losses[0])
    ((4, 2), True)
    """
    dim = as_dim(dim, graph, "dngr")
    noise = checks.as_scalar("noise", noise, allow_zero=True)
    checks.require("noise", noise, lambda v: v < 1, "it must be below 1")
    rows, loss = Partial(SurfingPPMI.rows, surfing_ppmi(graph, window=window, alpha=alpha)), Partial(_loss, noise)
    return autoencode(key, graph, rows, loss, dim, hidden, num_steps, batch_size, learning_rate, weight_decay, progress)


def _loss(noise: Array, network: Network, key: Array, nodes: Array, rows: Array) -> Array:
    kept = jax.random.bernoulli(key, 1 - noise, rows.shape)
    return dngr_loss(rows, network(jnp.where(kept, rows / (1 - noise).astype(rows.dtype), 0))[1])
