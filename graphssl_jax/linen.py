"""The library's Flax modules."""

from graphssl_jax._src.base import stored as _stored
from graphssl_jax._src.gnn.models import APPNP, GAT, GCN, GRAND, GraphSAGE
from graphssl_jax._src.gnn.modules import GATLayer, GCNLayer, SAGELayer

__all__ = ["APPNP", "GAT", "GCN", "GRAND", "GATLayer", "GCNLayer", "GraphSAGE", "SAGELayer"]

_stored.publish(globals())
