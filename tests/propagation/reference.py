"""Float64 direct solves in NumPy and SciPy, and the small problems that the tests share."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import graphssl_jax as gs


def matrix(graph):
    ends = np.asarray(graph.senders), np.asarray(graph.receivers)
    real, shape = ends[0] < graph.num_nodes, (graph.num_nodes,) * 2
    upper = sp.csr_array((np.asarray(graph.weights, float)[real], (ends[0][real], ends[1][real])), shape=shape)
    upper.eliminate_zeros()
    return (upper + sp.triu(upper, 1).T).tocsr()


def _solve(system, rhs):
    factors = splu(sp.csc_array(system), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(rhs)


def _problem(graph, targets, mask):
    adjacency, targets = matrix(graph), np.asarray(targets, float)
    mask = targets.any(axis=1) if mask is None else np.asarray(mask)
    return adjacency, adjacency.sum(axis=1), np.where(mask[:, None], targets, 0), mask


def reached(graph, mask):
    components = connected_components(matrix(graph))[1]
    return np.isin(components, components[mask])


def harmonic(graph, targets, mask=None):
    adjacency, degree, scores, mask = _problem(graph, targets, mask)
    free = reached(graph, mask) & ~mask
    if free.any():
        scores[free] = _solve((sp.diags_array(degree) - adjacency)[free][:, free], (adjacency @ scores)[free])
    return scores


def label_spreading(graph, targets, mask=None, alpha=0.9):
    adjacency, degree, targets, _ = _problem(graph, targets, mask)
    scale = sp.diags_array(np.where(degree > 0, degree, 1) ** -0.5)
    return _solve(sp.eye_array(len(degree)) - alpha * scale @ adjacency @ scale, (1 - alpha) * targets)


def poisson(graph, targets, mask=None):
    adjacency, degree, targets, mask = _problem(graph, targets, mask)
    components, scores = connected_components(adjacency)[1], np.zeros_like(targets)
    for component in np.unique(components[mask]):
        nodes = np.flatnonzero(components == component)
        given = targets[nodes][mask[nodes]]
        if (given == given[0]).all():
            scores[nodes] = given[0]
            continue
        source, rest = np.where(mask[:, None], targets - given.mean(axis=0), 0), nodes[1:]
        scores[rest] = _solve((sp.diags_array(degree) - adjacency)[rest][:, rest], source[rest])
        scores[nodes] -= np.average(scores[nodes], axis=0, weights=degree[nodes])
    return scores


METHODS = [gs.harmonic, gs.label_spreading, gs.poisson]
DIRECT = {gs.harmonic: harmonic, gs.label_spreading: label_spreading, gs.poisson: poisson}


def predict(scores):
    return np.where(scores.any(axis=1), scores.argmax(axis=1), -1)


def padded(edges, labels, weights=None):
    """Returns a graph and two-class targets of one fixed shape, so that tests share compiled code."""
    senders, receivers = np.array(edges, int).reshape(-1, 2).T
    graph = gs.from_edges(senders, receivers, weights, num_nodes=len(labels))
    return gs.pad(graph, num_nodes=14, num_edges=16), gs.one_hot([*labels, *[-1] * (14 - len(labels))], 2)


def mixed():
    """Has a two-class component with a self-loop, a one-class one, an unlabelled one and isolated nodes."""
    edges = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (0, 2), (1, 4), (3, 3), (6, 7), (8, 9)]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(edges))
    return padded(edges, [0, -1, -1, 0, -1, 1, 1, -1, -1, -1, 0, -1], weights)


def moons(seed, size):
    """Returns two-moons points with noise 0.1, and targets with two labels a class."""
    rng = np.random.default_rng(seed)
    angle, lower = rng.uniform(0, np.pi, size), np.arange(size) % 2
    arc = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    x = np.where(lower[:, None], [1, 0.5] - arc, arc) + 0.1 * rng.normal(size=(size, 2))
    return x.astype(np.float32), gs.one_hot(np.where(np.arange(size) < 4, lower, -1), 2)


def type_name(value):
    return type(value).__name__
