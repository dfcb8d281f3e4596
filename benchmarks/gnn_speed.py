"""Training times of the networks, beside PyTorch Geometric's."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
import torch
import torch.nn.functional as F
from common import in_fresh_process, keep_only, load, main, race, report, report_race, timed
from gnn_accuracy import unit_rows
from jax import Array
from jax.tree_util import Partial
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import add_self_loops, to_torch_csr_tensor

import graphssl_jax as gs
from graphssl_jax import linen

EPOCHS = 200


def ours(method: str, name: str, epochs: int = EPOCHS) -> np.ndarray:
    """A whole call of `classify`, with its checks and its preparation of the features."""
    data = load(name)
    options = {"hidden": 16, "weight_decay": (5e-4, 0.0)} if method == "gcn" else {}
    labels = keep_only(data["labels"], data["train"])
    arguments = {"graph": data["graph"], "features": data["features"], "method": method, "num_steps": epochs}
    return np.asarray(gs.classify(jax.random.key(0), labels, **arguments, **options).labels)


def peer_features(name: str, form: str) -> Callable[[float], torch.Tensor]:
    """Returns a function from a dropout rate to the features. Sparse forms draw for the stored entries alone."""
    dense = torch.from_numpy(unit_rows(name).toarray())
    if form == "dense":
        return lambda rate: F.dropout(dense, rate)
    if form == "csr":
        x = dense.to_sparse_csr()
        return lambda rate: torch.sparse_csr_tensor(
            x.crow_indices(), x.col_indices(), F.dropout(x.values(), rate), x.shape, check_invariants=False
        )
    x = dense.to_sparse_coo()
    return lambda rate: torch.sparse_coo_tensor(
        x.indices(), F.dropout(x.values(), rate), x.shape, is_coalesced=True, check_invariants=False
    )


def peer(method: str, name: str, feature_form: str, edge_form: str) -> Callable[[int], np.ndarray]:
    """Prepares PyTorch Geometric's inputs, and returns a function that trains for some epochs and predicts."""
    data, features = load(name), peer_features(name, feature_form)
    (size, width), classes = data["features"].shape, int(data["labels"].max()) + 1
    edges = torch.from_numpy(np.concatenate([data["edges"], data["edges"][:, ::-1]]).T.astype(np.int64))
    edges = add_self_loops(edges, num_nodes=size)[0] if method == "gat" else edges
    edges = to_torch_csr_tensor(edges, size=(size, size)) if edge_form == "csr" else edges
    train, labels = torch.from_numpy(data["train"]).long(), torch.from_numpy(data["labels"][data["train"]]).long()

    def run(epochs: int) -> np.ndarray:
        torch.manual_seed(0)
        if method == "gcn":
            first, second = GCNConv(width, 16, cached=True), GCNConv(16, classes, cached=True)
            rate, activation, learning_rate, last_decay = 0.5, F.relu, 0.01, 0.0
        else:
            first = GATConv(width, 8, heads=8, dropout=0.6, add_self_loops=False)
            second = GATConv(64, classes, dropout=0.6, add_self_loops=False)
            rate, activation, learning_rate, last_decay = 0.6, F.elu, 0.005, 5e-4
        groups = [{"params": first.parameters()}, {"params": second.parameters(), "weight_decay": last_decay}]
        optimizer = torch.optim.Adam(groups, lr=learning_rate, weight_decay=5e-4)

        def forward(rate: float) -> torch.Tensor:
            return second(F.dropout(activation(first(features(rate), edges)), rate), edges)

        for _ in range(epochs):
            optimizer.zero_grad()
            F.cross_entropy(forward(rate)[train], labels).backward()
            optimizer.step()
        first.eval(), second.eval()
        with torch.no_grad():
            return forward(0.0).argmax(dim=1).numpy()

    return run


def compare_warm(method: str, name: str, rounds: int) -> None:
    """Races the fastest of the peer's ways to hold the features and the edges."""
    # Attention needs the edge list, so a sparse adjacency matrix would be converted back at every call.
    forms = itertools.product(("csr", "coo", "dense"), ("list", "csr") if method == "gcn" else ("list",))
    runs = {form: peer(method, name, *form) for form in forms}
    trials = race(*(functools.partial(run, 3) for run in runs.values()), rounds=1)
    form = list(runs)[int(np.argmin(trials))]
    ours(method, name, min(EPOCHS, 100))  # compiles the chunk of steps that the whole run repeats
    works = functools.partial(ours, method, name), functools.partial(runs[form], EPOCHS)
    results = [[timed(work) for work in works] for _ in range(rounds)]
    our_time, their_time = np.min([[seconds for seconds, _ in pair] for pair in results], axis=0)
    data = load(name)
    scores = [f"{100 * (labels == data['labels'])[data['val']].mean():.1f}" for _, labels in results[0]]
    note = f"peer's features {form[0]}, edges {form[1]}; validation accuracy ours {scores[0]}, theirs {scores[1]}"
    report_race(f"{method}, {name}, {EPOCHS} epochs", our_time, "PyG", their_time, note)


def gcn_cora() -> None:
    compare_warm("gcn", "cora", 3)


def gcn_pubmed() -> None:
    compare_warm("gcn", "pubmed", 1)


def gat_cora() -> None:
    compare_warm("gat", "cora", 2)


def gat_pubmed() -> None:
    compare_warm("gat", "pubmed", 1)


def our_first_call(name: str) -> float:
    load(name)
    return timed(lambda: ours("gcn", name))[0]


def compare_first_call(name: str) -> None:
    """The peer has its own example's settings: dense features, an edge list, and a normalisation made once."""
    run = peer("gcn", name, "dense", "list")
    theirs = timed(lambda: run(EPOCHS))[0]
    report_race(f"gcn, {name}, first call", in_fresh_process(our_first_call, name), "PyG", theirs)


def first_call_cora() -> None:
    compare_first_call("cora")


def first_call_pubmed() -> None:
    compare_first_call("pubmed")


def sampled_loss(data: Any, params: Any, model_state: None, key: Array, batch: None) -> Array:
    sampler, features, labels = data
    target_key, sample_key, dropout_key = jax.random.split(key, 3)
    targets = jax.random.randint(target_key, (512,), 0, len(labels))
    hood = sampler.sample(sample_key, targets, fan_outs=(25, 10))
    logits = linen.GraphSAGE(8).apply(
        params, hood.blocks, features[hood.nodes], train=True, rngs={"dropout": dropout_key}
    )
    return gs.masked_cross_entropy(logits, labels[targets])


def sampled_steps(size: int, num_steps: int) -> Callable[[], Any]:
    rng, key = np.random.default_rng(0), jax.random.key(0)
    graph = gs.from_edges(*rng.integers(size, size=(2, 5 * size)), num_nodes=size)
    features, labels = rng.random((size, 64), np.float32), rng.integers(8, size=size, dtype=np.int32)
    data = gs.neighbor_sampler(graph), *jax.device_put((features, labels))
    step = gs.optax_step(Partial(sampled_loss, data), optax.adam(0.01))
    state = step.init(jax.jit(linen.GraphSAGE(8).init)(key, gs.from_edges([0], [1], num_nodes=2), features[:2]))
    return lambda: gs.fit(key, step, state, num_steps=num_steps).params


def sampled() -> None:
    small, large = race(sampled_steps(100_000, 20), sampled_steps(1_000_000, 20), rounds=2)
    times = f"{small / 20 * 1e3:.0f} ms on 100,000 nodes, {large / 20 * 1e3:.0f} ms on 1,000,000"
    report("a GraphSAGE step, 512 targets, fan-outs 25 and 10", times, f"{large / small:.2f}x as long")


if __name__ == "__main__":
    main(gcn_cora, gcn_pubmed, gat_cora, gat_pubmed, first_call_cora, first_call_pubmed, sampled)
