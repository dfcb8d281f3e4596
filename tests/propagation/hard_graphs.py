"""Hard graphs, and each rule's results on them beside exact ones. `python -m tests.propagation.hard_graphs N` counts.

The reference eliminates nodes one by one in float64, and only ever adds weights, so it loses no weak link.
"""

import collections
import functools
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import graphssl_jax as gs

NUM_NODES, NUM_EDGES, NUM_CLASSES = 128, 2600, 3
RULES = {"harmonic": gs.harmonic, "poisson": gs.poisson, "spreading": gs.label_spreading}
PARTS = "plain", "traced", "gradient", "tangent"
# What counts as wrong, as a share of the largest score or derivative, and as a tie, as a share of its own row.
SCORE_ERROR, DERIVATIVE_ERROR, TIE = 1e-3, 1e-2, 2e-2


def _block(rng, size):
    kind, nodes = rng.choice(["clique", "path", "star", "grid", "tree", "random"]), np.arange(size)
    if kind == "clique" and size <= 50:
        return np.transpose(np.triu_indices(size, 1))
    if kind == "grid":
        width = max(int(size**0.5), 1)
        return np.array([(i, j) for i in nodes for j in (i + 1, i + width) if j < size and (j > i + 1 or j % width)])
    parents = {"path": nodes[:-1], "star": 0 * nodes[1:]}.get(kind, (rng.random(size - 1) * nodes[1:]).astype(int))
    extra = rng.integers(size, size=(2 * size if kind == "random" else 0, 2))
    return np.vstack([np.stack([parents, nodes[1:]], axis=1), extra])


def _blocks(rng, count, bridge):
    sizes = rng.integers(2, NUM_NODES // count + 1, count)
    starts = np.cumsum(sizes) - sizes
    inner = np.vstack([start + _block(rng, size).reshape(-1, 2) for start, size in zip(starts, sizes, strict=True)])
    ends = [(block, rng.integers(block)) for block in range(1, count) if bridge is not None]
    bridges = np.reshape([[starts[b] + rng.integers(sizes[b]) for b in pair] for pair in ends], (-1, 2))
    return np.vstack([inner, bridges]).astype(int), len(inner), sizes.sum()


def _kernel_graph(rng):
    size = rng.integers(20, NUM_NODES)
    points = rng.standard_t(4, (size, 2)) + 4 * rng.integers(2, size=(size, 1))
    squared = ((points[:, None] - points) ** 2).sum(axis=-1)
    edges = np.stack([np.repeat(np.arange(size), 4), np.argsort(squared)[:, 1:5].ravel()], axis=1)
    return edges, np.maximum(np.exp(-squared[*edges.T] / rng.uniform(0.1, 2)), 1e-30), size


# The first three must always converge.
KINDS = ["unweighted", "components", "bridges", "weak bridges", "many orders", "narrow kernel"]


def draw(seed):
    """Returns the kind, a padded graph, labels and α."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    if kind == "narrow kernel":
        edges, weights, size = _kernel_graph(rng)
    else:
        count = rng.integers(2, 20) if kind == "components" else rng.choice([1, 2, 2, 3, 6])
        edges, num_inner, size = _blocks(rng, count, None if kind == "components" else True)
        weights = np.ones(len(edges)) if kind == "unweighted" else rng.uniform(0.5, 1, len(edges))
        if kind.endswith("bridges"):
            weights[num_inner:] = 10 ** rng.uniform(*((-4, -2) if kind == "bridges" else (-12, -4)), count - 1)
        if kind == "many orders":
            weights = 10 ** rng.uniform(-rng.choice([3, 6, 12]), 0, len(edges))
    graph = gs.from_edges(*rng.permutation(size)[edges].T, np.float32(weights), num_nodes=size)
    labels, count = np.full(NUM_NODES, -1), min(rng.choice([2, 3, 4, 6, 20]), size)
    labels[rng.choice(size, count, replace=False)] = np.arange(count) % NUM_CLASSES
    return kind, gs.pad(graph, num_nodes=NUM_NODES, num_edges=NUM_EDGES), labels, rng.choice([0.5, 0.9, 0.99, 0.9999])


def eliminate(matrix, shift, b, free):
    """Solves (L + diag(shift)) x = b on the free nodes, with x = 0 on the others."""
    size = len(b)
    shift = jnp.where(free, shift + matrix @ ~free, 1)
    matrix, b = matrix * free * free[:, None], b * free[:, None]

    def remove(state, node):
        matrix, shift, b = state
        row = matrix[node] * (jnp.arange(size) > node)
        pivot = row.sum() + shift[node]
        shares = row / pivot
        state = matrix + jnp.outer(shares, row), shift + shares * shift[node], b + jnp.outer(shares, b[node])
        return state, (shares, b[node] / pivot)

    shares, own = jax.lax.scan(jax.checkpoint(remove), (matrix, shift, b), jnp.arange(size))[1]
    return jax.scipy.linalg.solve_triangular(jnp.eye(size) - shares, own, unit_diagonal=True)


def exact_scores(name, weights, senders, receivers, targets, together, alpha):
    matrix = jnp.zeros((NUM_NODES,) * 2).at[senders, receivers].add(weights, mode="drop")
    matrix += jnp.triu(matrix, 1).T
    degree, labelled = matrix.sum(axis=1), targets.any(axis=1)
    counts, totals = together @ labelled, together @ targets
    if name == "harmonic":
        return targets + eliminate(matrix, 0, matrix @ targets, (counts > 0) & ~labelled)
    if name == "spreading":
        root = jnp.sqrt(jnp.where(degree > 0, degree, 1))[:, None]
        shift = jnp.where(degree > 0, (1 - alpha) * degree, 1)
        return root * eliminate(alpha * matrix, shift, (1 - alpha) * root * targets, counts > 0)
    is_mixed, counts = totals.max(axis=1) < counts, jnp.maximum(counts, 1)[:, None]
    is_held = (together * degree).argmax(axis=1) == jnp.arange(NUM_NODES)
    x = eliminate(matrix, 0, labelled[:, None] * (counts * targets - totals), is_mixed & ~is_held)
    mean = together @ (degree[:, None] * x) / jnp.where(is_mixed, together @ degree, 1)[:, None]
    return jnp.where(is_mixed[:, None], x - mean, totals) / counts


def _with_derivatives(function, weights, direction, cotangent):
    """Both derivatives are by the weights' logarithms, so that a weak link counts as much as a strong one."""
    scores, pull_back, extra = jax.vjp(function, weights, has_aux=True)
    tangent = jax.jvp(lambda w: function(w)[0], (weights,), (weights * direction,))[1]
    return scores, weights * pull_back(cotangent.astype(scores.dtype))[0], tangent, extra


@functools.partial(jax.jit, static_argnums=0)
def _ours(name, graph, targets, alpha, *along):
    def run(weights):
        result = RULES[name](graph.with_weights(weights), targets, **({"alpha": alpha} if name == "spreading" else {}))
        return result.scores, (result.converged, result.num_steps)

    return _with_derivatives(run, graph.weights, *along)


@functools.partial(jax.jit, static_argnums=0)
def _exact(name, weights, problem, *along):
    return _with_derivatives(lambda w: (exact_scores(name, w, *problem), None), weights, *along)


def judge(name, seed):
    """Returns the graph's kind, and what became of each of `PARTS`."""
    kind, graph, labels, alpha = draw(seed)
    rng, alpha = np.random.default_rng(seed), np.float32(alpha)
    targets = np.float32(labels[:, None] == np.arange(NUM_CLASSES))
    # Half of the losses look at one node alone.
    cotangent = rng.normal(size=targets.shape) * (seed // len(KINDS) % 2 or np.arange(NUM_NODES)[:, None] == 1)
    along = np.float32(rng.normal(size=NUM_EDGES)), np.float32(cotangent)
    scores, *derivatives, (converged, _) = jax.device_get(_ours(name, graph, targets, alpha, *along))

    ends = np.asarray(graph.senders), np.asarray(graph.receivers)
    components = connected_components(scipy.sparse.coo_array((np.ones(NUM_EDGES), ends), (NUM_NODES + 1,) * 2))[1][:-1]
    with jax.enable_x64():
        problem = *ends, np.float64(targets), np.float64(components[:, None] == components), np.float64(alpha)
        truth, *true_derivatives, _ = jax.device_get(_exact(name, np.float64(graph.weights), problem, *along))

    second, best = np.sort(truth, axis=1)[:, -2:].T
    sizes = np.abs(truth).max(axis=1)
    # Poisson's scores are differences from a mean, and so are only as exact as that is.
    typical = np.average(sizes, weights=np.asarray(gs.degrees(graph), float) + 1e-300) * (name == "poisson")
    is_clear = best - second > TIE * np.maximum(sizes, 1e-2 * typical)

    def verdict(scores, converged):
        predicted = np.asarray(gs.predict(scores))
        is_right = (
            np.abs(scores - truth).max() <= SCORE_ERROR * sizes.max()
            and (predicted == truth.argmax(axis=1))[is_clear].all()
            and (predicted >= 0)[sizes > 0].all()
        )
        return "not converged" if not converged else "right" if is_right else "WRONG"

    with warnings.catch_warnings(action="ignore", category=gs.ConvergenceWarning):
        plain = RULES[name](graph, targets, **({"alpha": alpha} if name == "spreading" else {}))
    verdicts = [verdict(np.asarray(plain.scores), plain.converged), verdict(scores, converged)]
    # A derivative that should vanish is judged beside the scores.
    for ours, exact, floor in zip(derivatives, true_derivatives, (np.abs(cotangent).max(), 1), strict=True):
        is_close = np.abs(ours - exact).max() <= DERIVATIVE_ERROR * max(np.abs(exact).max(), 1e-2 * floor * sizes.max())
        verdicts.append("right" if is_close else "WRONG" if np.isfinite(ours).all() else "NaN")
    return kind, verdicts


if __name__ == "__main__":
    for name in sys.argv[2:] or RULES:
        seeds = collections.defaultdict(list)
        for seed in range(int(sys.argv[1])):
            kind, verdicts = judge(name, seed)
            for part, verdict in zip(PARTS, verdicts, strict=True):
                seeds[kind, part, verdict].append(seed)
        for (kind, part, verdict), found in sorted(seeds.items()):
            if verdict != "right" or part == "traced":
                print(name, kind, part, verdict, len(found), found[:5] if verdict != "right" else "", sep=" | ")
