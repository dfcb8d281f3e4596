"""What each device holds and receives when the MNIST 10-NN graph is sharded. No figure here is a time."""

import functools
import re

import jax
import numpy as np
from common import keep_only, load, main, mnist_graph, report
from jax.sharding import Mesh

import graphssl_jax as gs

NUM_CLASSES = 10
DEVICE_COUNTS = 1, 4, 16
ORDERS = "as given", "by predicted class"
WORKS = {
    "label_spreading": gs.label_spreading,
    "poisson": gs.poisson,
    "gradient of laplacian_loss": jax.grad(gs.laplacian_loss, 1),
}


@functools.cache
def graph_in(order):
    if order == "as given":
        return mnist_graph()
    targets = gs.one_hot(keep_only(load("mnist")["labels"], np.arange(100)), NUM_CLASSES)
    return gs.subgraph(mnist_graph(), np.argsort(gs.predict(gs.poisson(mnist_graph(), targets).scores), kind="stable"))


def graph_on(num_devices, order):
    if num_devices == 1:
        return graph_in(order)
    return gs.shard(graph_in(order), Mesh(jax.devices()[:num_devices], ("nodes",)))


@functools.cache
def compiled(work, num_devices, order):
    graph = graph_on(num_devices, order)
    return jax.jit(WORKS[work]).lower(graph, jax.ShapeDtypeStruct((graph.num_nodes, NUM_CLASSES), np.float32)).compile()


def most_bytes_on_a_device(graph):
    parts = [part for leaf in jax.tree.leaves(graph) for part in leaf.addressable_shards]
    return np.bincount([part.device.id for part in parts], [part.data.nbytes for part in parts]).max()


def graph_bytes():
    num_edges = mnist_graph().num_edges
    report(f"bytes for each of {num_edges:,} edges, on the fullest of", *DEVICE_COUNTS)
    for order in ORDERS:
        report(order, *(f"{most_bytes_on_a_device(graph_on(count, order)) / num_edges:.2f}" for count in DEVICE_COUNTS))


def working_bytes():
    """XLA's own account of a device's temporaries and results."""
    num_nodes = mnist_graph().num_nodes
    report(f"bytes for each of {num_nodes:,} nodes, on each of", *DEVICE_COUNTS)
    for work in WORKS:
        accounts = (compiled(work, count, "as given").memory_analysis() for count in DEVICE_COUNTS)
        report(work, *(round((a.temp_size_in_bytes + a.output_size_in_bytes) / num_nodes) for a in accounts))


def traffic():
    """The sizes of the collectives' results in the compiled solver step, a device's own share included."""
    report("node order", "devices", "numbers in each collective of a Poisson step")
    for order in ORDERS:
        for count in DEVICE_COUNTS[1:]:
            for body in compiled("poisson", count, order).as_text().split("\n}\n"):
                results = re.findall(r" = (.*?) (all-gather|all-to-all|all-reduce|collective-permute)\(", body)
                if "ENTRY" not in body and any(f",{NUM_CLASSES}]" in shapes for shapes, _ in results):
                    report(order, count, ", ".join(f"{kind} {count_numbers(shapes):,}" for shapes, kind in results))


def count_numbers(shapes):
    return sum(int(np.prod([int(n) for n in shape.split(",") if n])) for shape in re.findall(r"\[([\d,]*)\]", shapes))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(DEVICE_COUNTS))
    main(graph_bytes, working_bytes, traffic)
