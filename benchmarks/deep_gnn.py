"""Deep networks, the implicit layer, and `classify(method="thorough")`."""

import os
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from common import accuracies, benchmark, keep_only, main, race, report, report_race, timed
from problems import GRAPHS, graph_problem, headline

import graphssl_jax as gs
from graphssl_jax import linen

KEY = jax.random.key(0)


def deep_gcn() -> None:
    scores = gs.evaluate(KEY, graph_problem("minesweeper"), ["deep_gcn"]).scores["deep_gcn"]
    report("minesweeper, deep GCN", np.round(100 * scores["roc_auc"], 1), f"{scores['seconds'].mean():.0f} s")


def gcnii() -> None:
    report("cora", *accuracies(benchmark("cora"), {"gcnii": "gcnii"}, 3))


def thorough() -> None:
    """`GRAPHS` and `BUDGET` in the environment choose some of the graphs, and other seconds than the default."""
    options = {"budget": float(os.environ["BUDGET"])} if "BUDGET" in os.environ else {}
    for name in os.environ.get("GRAPHS", " ".join(GRAPHS)).split():
        data, methods = graph_problem(name), {"auto": "auto", "thorough": {"method": "thorough", **options}}
        found = gs.evaluate(KEY, data, methods, num_seeds=3 // len(data.splits)).scores
        report(
            name, *(f"{m} {headline(data, runs):.1f} in {runs['seconds'].mean():.0f} s" for m, runs in found.items())
        )


def _our_steps(depth: int, count: int) -> Callable[[], Any]:
    data, model = graph_problem("minesweeper"), linen.DeepGNN(2, depth=depth, norm="batch")
    x, labels = jax.device_put((data.features, keep_only(data.labels, data.splits[0].train)))

    def loss(graph: gs.Graph, x: Any, params: Any, model_state: None, key: Any, batch: None) -> Any:
        return gs.masked_cross_entropy(model.apply(params, graph, x, train=True, rngs={"dropout": key}), labels)

    step = gs.optax_step(jax.tree_util.Partial(loss, data.graph, x), optax.adam(0.01))
    state = step.init(jax.jit(model.init)(KEY, data.graph, x))
    return lambda: gs.fit(KEY, step, state, num_steps=count, chunk_size=count).params


def _peer_step(as_csr: bool) -> Callable[[], None]:
    import torch
    from torch_geometric.nn import GCNConv
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor

    data, layers = graph_problem("minesweeper"), torch.nn
    edges = gcn_norm(torch.from_numpy(np.stack(gs.to_scipy(data.graph).nonzero())).long())
    edges = (to_torch_csr_tensor(*edges),) if as_csr else edges
    x, labels, train = (torch.tensor(np.asarray(a)) for a in (data.features, data.labels, data.splits[0].train))
    first, last, drop = layers.Linear(x.shape[1], 64), layers.Linear(64, 2), layers.Dropout(0.2)
    blocks = [
        (GCNConv(64, 64, normalize=False), layers.Linear(64, 64, bias=False), layers.BatchNorm1d(64)) for _ in range(12)
    ]
    adam = torch.optim.Adam(
        layers.ModuleList([first, last, *(part for block in blocks for part in block)]).parameters()
    )

    def step() -> None:
        adam.zero_grad()
        h = first(x).relu()
        for convolve, own, norm in blocks:
            noisy = drop(h)
            h = h + norm(convolve(noisy, *edges) + own(noisy)).relu()
        layers.functional.cross_entropy(last(drop(h))[train], labels[train].long()).backward()
        adam.step()

    return step


def speed() -> None:
    """On minesweeper. Each call of a program pays for fresh memory, which `fit` spreads over a chunk of steps."""

    def compiling(depth: int) -> float:
        run = _our_steps(depth, 1)
        return timed(run)[0] - timed(run)[0]

    shallow, deep = np.min([[compiling(depth) for depth in (2, 12)] for _ in range(2)], axis=0)
    report("compiling 2 / 12 layers", f"{shallow:.1f} / {deep:.1f} s", f"{deep / shallow:.2f} times as long")
    for count in 20, 1:
        peers = (
            lambda step=step, count=count: [step() for _ in range(count)] for step in map(_peer_step, (False, True))
        )
        ours, *theirs = np.divide(race(_our_steps(12, count), *peers, rounds=2 if count > 1 else 8), count)
        report_race(f"a step of 12 layers of 64, {count} in a call", ours, "PyG", min(theirs))


class Implicit(nn.Module):
    """APPNP's perceptron, with an `ImplicitLayer` in place of its second map and its propagation."""

    features: int

    @nn.compact
    def __call__(self, graph: gs.Graph, x: Any, train: bool = False) -> Any:
        def drop(values: Any) -> Any:
            return gs.dropout(self.make_rng("dropout"), values, 0.5) if train else values

        hidden = nn.relu(drop(x) @ self.param("kernel", nn.initializers.glorot_uniform(), (x.shape[1], 64)))
        return linen.ImplicitLayer(self.features)(graph, drop(hidden))


def _trained(model: nn.Module, x: Any) -> gs.WholeMethod:
    def run(key: Any, labels: Any, *, graph: gs.Graph, validation_labels: Any, **_: Any) -> Any:
        def loss(params: Any, model_state: None, key: Any, batch: None) -> Any:
            return gs.masked_cross_entropy(model.apply(params, graph, x, train=True, rngs={"dropout": key}), labels)

        def score(params: Any, model_state: None) -> Any:
            return -gs.masked_cross_entropy(model.apply(params, graph, x), validation_labels)

        step = gs.optax_step(loss, optax.chain(optax.add_decayed_weights(5e-4), optax.adam(0.01)))
        state = step.init(jax.jit(model.init)(key, graph, x))
        params = gs.fit(key, step, state, num_steps=300, evaluate=score, evaluate_every=10).params
        return jax.nn.softmax(jax.jit(model.apply)(params, graph, x))

    return gs.WholeMethod(run)


def _chains() -> gs.Dataset:
    """Sixty paths of 40 nodes. Only a path's first node shows its class, and the splits share no path."""
    paths, places = np.divmod(np.arange(2400), 40)
    graph = gs.from_edges(np.flatnonzero(places < 39), np.flatnonzero(places > 0), num_nodes=2400)
    x = np.random.default_rng(0).normal(0, 0.1, (2400, 8)) + (places == 0)[:, None] * np.eye(2, 8)[paths % 2] * 3
    train, validation, test = np.arange(2400).reshape(3, -1)
    split = gs.datasets.Split(train, validation=validation, test=test)
    return gs.Dataset(graph=graph, features=x.astype(np.float32), labels=paths % 2, splits=(split,))


def implicit() -> None:
    cora, chains = benchmark("cora"), _chains()
    words = gs.sparse_features(cora.features / cora.features.sum(axis=1)[:, None])
    for name, data, x in ("cora", cora, words), ("chains", chains, chains.features):
        count = int(data.labels.max()) + 1
        methods = {"APPNP": _trained(linen.APPNP(count), x), "implicit": _trained(Implicit(count), x)}
        for method, runs in gs.evaluate(KEY, data, methods, num_seeds=3).scores.items():
            report(name, method, f"{100 * runs['accuracy'].mean():.1f}", f"{runs['seconds'].mean():.0f} s")


if __name__ == "__main__":
    main(deep_gcn, gcnii, thorough, speed, implicit)
