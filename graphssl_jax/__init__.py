"""Graph-based semi-supervised learning in JAX."""

from graphssl_jax._src.construct.complete import complete_graph
from graphssl_jax._src.construct.edges import find_edges, from_edges
from graphssl_jax._src.construct.editing import add_self_loops, pad, remove_self_loops, stack, subgraph, symmetrize
from graphssl_jax._src.construct.interop import from_jraph, from_networkx, to_jraph, to_networkx
from graphssl_jax._src.construct.kernels import binary_kernel, gaussian_kernel
from graphssl_jax._src.construct.knn import knn_graph
from graphssl_jax._src.construct.matrices import from_dense, from_scipy, to_dense, to_scipy
from graphssl_jax._src.construct.neighbors import Neighbors, nearest_neighbors
from graphssl_jax._src.construct.radius import radius_graph
from graphssl_jax._src.core.components import connected_components
from graphssl_jax._src.core.fixed_point import fixed_point
from graphssl_jax._src.core.graph import Graph
from graphssl_jax._src.core.operators import (
    Operator,
    adjacency,
    degrees,
    laplacian,
    normalized_adjacency,
    random_walk_laplacian,
    transition,
)
from graphssl_jax._src.core.solve import solve
from graphssl_jax._src.core.solvers import ClosedForm, ConjugateGradient, ConvergenceWarning, Iteration, Solution
from graphssl_jax._src.losses.laplacian import (
    EdgeBatch,
    batch_laplacian_loss,
    edge_batch,
    laplacian_loss,
    laplacian_loss_per_edge,
    spreading_loss,
)
from graphssl_jax._src.propagation.harmonic import harmonic
from graphssl_jax._src.propagation.poisson import poisson
from graphssl_jax._src.propagation.result import Propagation
from graphssl_jax._src.propagation.scores import class_mass_normalize, confidence, predict, probabilities
from graphssl_jax._src.propagation.spreading import label_spreading
from graphssl_jax._src.propagation.targets import one_hot

__version__ = "0.1.0"

__all__ = [
    "ClosedForm",
    "ConjugateGradient",
    "ConvergenceWarning",
    "EdgeBatch",
    "Graph",
    "Iteration",
    "Neighbors",
    "Operator",
    "Propagation",
    "Solution",
    "add_self_loops",
    "adjacency",
    "batch_laplacian_loss",
    "binary_kernel",
    "class_mass_normalize",
    "complete_graph",
    "confidence",
    "connected_components",
    "degrees",
    "edge_batch",
    "find_edges",
    "fixed_point",
    "from_dense",
    "from_edges",
    "from_jraph",
    "from_networkx",
    "from_scipy",
    "gaussian_kernel",
    "harmonic",
    "knn_graph",
    "label_spreading",
    "laplacian",
    "laplacian_loss",
    "laplacian_loss_per_edge",
    "nearest_neighbors",
    "normalized_adjacency",
    "one_hot",
    "pad",
    "poisson",
    "predict",
    "probabilities",
    "radius_graph",
    "random_walk_laplacian",
    "remove_self_loops",
    "solve",
    "spreading_loss",
    "stack",
    "subgraph",
    "symmetrize",
    "to_dense",
    "to_jraph",
    "to_networkx",
    "to_scipy",
    "transition",
]
