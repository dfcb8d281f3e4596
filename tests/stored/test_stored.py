"""What each release stored opens, and gives the results that it gave then."""

import copy
import pathlib
import pickle
import shutil

import flax.serialization
import jax
import numpy as np
import orbax.checkpoint
import pytest

import graphssl_jax as gs
from tests.stored import cases

V1 = pathlib.Path(__file__).with_name("v1")
RESULTS = dict(np.load(V1 / "results.npz"))
GRAPHS = ["plain", "directed", "padded", "complete", "traced", "stack"]
ESTIMATORS = ["propagation_rbf", "propagation_knn", "spreading_rbf", "spreading_knn", "poisson", "poisson_cosine"]


def unpickled(name):
    return pickle.loads((V1 / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", GRAPHS)
def test_a_pickled_graph_gives_the_same_products(name):
    np.testing.assert_allclose(cases.product(unpickled(name)), RESULTS[name], rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_gives_the_same_probabilities(name):
    np.testing.assert_allclose(cases.votes(unpickled(name)), RESULTS[name], atol=1e-9)


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_model_has_the_same_parameters_and_outputs(name):
    model, inputs = cases.MODELS[name], (cases.small_graph(), cases.VECTORS)
    params = flax.serialization.msgpack_restore((V1 / f"{name}.msgpack").read_bytes())
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, jax.eval_shape(model.init, cases.KEY, *inputs))
    np.testing.assert_allclose(model.apply(params, *inputs), RESULTS[name], atol=1e-5)


@pytest.mark.parametrize("kind", ["orbax", "pickle"])
def test_a_checkpoint_resumes_as_it_did(kind, tmp_path):
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        folder = shutil.copytree(V1 / "checkpoint", tmp_path / "checkpoint")
        state = unpickled("state") if kind == "pickle" else checkpointer.restore(folder, cases.first_state())
    resumed = cases.train(state, 30)
    assert resumed.step == 35
    np.testing.assert_allclose(
        [resumed.params["w"], resumed.best.params["w"]], [RESULTS["last"], RESULTS["best"]], 1e-4
    )


@pytest.mark.parametrize("suffix", cases.FILES["graph"])
def test_a_written_graph_reads_back(suffix):
    data = gs.read_dataset(edges=V1 / f"graph.{suffix}")
    order = [data.nodes.index(name) for name in cases.NODES]
    np.testing.assert_array_equal(gs.to_dense(gs.subgraph(data.graph, order)), gs.to_dense(cases.small_graph()))


@pytest.mark.parametrize("suffix", cases.FILES["vectors"])
def test_written_vectors_read_back(suffix):
    data = gs.read_dataset(features=V1 / f"vectors.{suffix}")
    np.testing.assert_array_equal(np.float32(data.features)[[*map(data.nodes.index, cases.NODES)]], cases.VECTORS)


@pytest.mark.parametrize("suffix", cases.FILES["labels"])
def test_written_labels_read_back(suffix):
    data = gs.read_dataset(labels=V1 / f"labels.{suffix}")
    labels = [[*data.classes, None][data.labels[data.nodes.index(name)]] for name in cases.NODES]
    assert labels == ["-cat", "-cat", "dog", "dog", None]


def test_text_files_are_written_as_they_were(tmp_path):
    cases.write_files(tmp_path)
    names = [path.name for path in tmp_path.iterdir() if path.suffix in (".csv", ".tsv", ".txt")]
    # The labels' confidence may differ in its last digit.
    exact = [name for name in names if not name.startswith("labels")]
    assert len(exact) == 9
    assert [name for name in exact if (tmp_path / name).read_bytes() != (V1 / name).read_bytes()] == []


@pytest.mark.parametrize("name", GRAPHS)
def test_a_new_pickle_of_a_graph_is_public_and_keeps_its_shapes(name):
    graph = cases.graphs()[name]
    data = pickle.dumps(graph)
    assert b"graphssl_jax._src" not in data and b"_layouts" not in data
    for restored in (pickle.loads(data), unpickled(name), copy.deepcopy(graph)):
        assert jax.tree.structure(restored) == jax.tree.structure(graph)
        assert [*map(np.shape, jax.tree.leaves(restored))] == [*map(np.shape, jax.tree.leaves(graph))]
        np.testing.assert_allclose(cases.product(restored), RESULTS[name], rtol=1e-5, atol=1e-5)


def test_a_new_pickle_of_a_training_state_is_public():
    data = pickle.dumps(unpickled("state"))
    assert b"graphssl_jax._src" not in data
    assert pickle.loads(data).best.step == unpickled("state").best.step > 0
