import csv
import errno
import gzip
import os
import pathlib
import tempfile

import hypothesis
import hypothesis.extra.numpy
import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import graphssl_jax as gs
from tests.io.contents import edges_of, features_of, labels_of

# Drawn names may well look like slips.
pytestmark = pytest.mark.filterwarnings("ignore:.* counts? as ")

_AWKWARD = st.sampled_from(["007", "7", "NA", "-1", "=1+1", "'=a", "'", "@a", "#", "# a", "a,b", "a;b", '"', "1e3"])
_TEXT = st.text("ab01 \t,;\"'#%=-.\\é字\u2028", min_size=1, max_size=5) | st.text(
    st.characters(exclude_categories=["C"])
)
NAMES = st.lists(_AWKWARD | _TEXT.map(str.strip).filter(bool), min_size=4, max_size=4, unique=True)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
many_examples = hypothesis.settings(max_examples=30)

RESULT = gs.Classification(
    np.array([0, 1, -1, 1]), np.array([[1, 0], [0.25, 0.75], [0.5, 0.5], [0, 1]], np.float32), {}, "harmonic"
)


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["g.csv", "g.tsv.gz", "g.npz", "g.mtx"])
def test_saving_and_loading_keeps_isolated_nodes(name):
    graph = gs.from_edges([1], [2], [0.5], num_nodes=4)
    gs.write_graph(name, graph)
    loaded = gs.read_dataset(edges=name).graph
    assert loaded.num_nodes == 4 and gs.degrees(loaded).tolist() == [0, 0.5, 0.5, 0] and not loaded.directed
    assert os.listdir() == [name]


def test_padding_is_not_written():
    gs.write_graph("g.csv", gs.pad(gs.from_edges([0], [1], num_nodes=3), num_nodes=5, num_edges=4), nodes="abc")
    assert rows_of("g.csv")[1:] == [["a", "b", "1.0", "Undirected"], ["c", "", "", ""]]


@pytest.mark.parametrize("name", ["g.csv", "g.tsv", "g.npz", "g.mtx.gz"])
@many_examples
@hypothesis.given(NAMES, st.lists(FLOATS.map(abs), min_size=3, max_size=3), st.booleans())
def test_a_graph_reads_back(name, nodes, weights, directed):
    ends = [(0, 1), (2, 1), (2, 2)]
    hypothesis.assume(not directed or weights[0] > 0)  # or the matrix would be symmetric
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, name)
        gs.write_graph(
            path, gs.from_edges(*zip(*ends, strict=True), weights, num_nodes=4, directed=directed), nodes=nodes
        )
        data = gs.read_dataset(edges=path)
    order = tuple if directed else sorted
    assert edges_of(data) == {tuple(order([nodes[i], nodes[j]])): w for (i, j), w in zip(ends, weights, strict=True)}
    assert sorted(data.nodes) == sorted(nodes) and data.graph.directed == directed


@pytest.mark.parametrize("name", ["v.csv", "v.tsv", "v.npy", "v.txt", "v.emb.gz"])
@many_examples
@hypothesis.given(
    NAMES, hypothesis.extra.numpy.arrays(np.float32, st.tuples(st.just(4), st.integers(1, 3)), elements=FLOATS)
)
def test_vectors_read_back(name, nodes, vectors):
    hypothesis.assume(len({"_".join(node.split()) for node in nodes}) == 4)
    with tempfile.TemporaryDirectory() as folder:
        gs.write_vectors(pathlib.Path(folder, name), vectors, nodes=nodes)
        found = features_of(gs.read_dataset(features=pathlib.Path(folder, name)))
    assert np.array_equal(np.float32([found[node] for node in nodes]), vectors)


@pytest.mark.parametrize("name", ["l.csv", "l.tsv.gz"])
@many_examples
@hypothesis.given(NAMES, NAMES)
def test_labels_read_back(name, nodes, classes):
    with tempfile.TemporaryDirectory() as folder:
        gs.write_labels(pathlib.Path(folder, name), RESULT, nodes=nodes, classes=classes[:2])
        data = gs.read_dataset(labels=pathlib.Path(folder, name))
    assert labels_of(data) == {nodes[0]: classes[0], nodes[1]: classes[1], nodes[3]: classes[1]}
    assert sorted(data.nodes) == sorted(nodes)


def test_labels_have_their_confidence_and_formulas_stay_text():
    gs.write_labels("l.csv", RESULT, nodes=["=A1", "@b", "-3", "-c"], classes=["+x", "y"])
    entropy = -(0.25 * np.log2(0.25) + 0.75 * np.log2(0.75))
    header, *rows = rows_of("l.csv")
    assert header == ["node", "label", "confidence"]
    assert [row[:2] for row in rows] == [["'=A1", "'+x"], ["'@b", "y"], ["-3", ""], ["'-c", "y"]]
    assert [float(row[2]) for row in rows] == pytest.approx([1, 1 - entropy, 0, 1], abs=1e-5)


def test_formulas_stay_text_in_every_table():
    nodes, graph = ["=a", "@b", "+c"], gs.from_edges([0], [1], num_nodes=3)
    for name in ("g.csv", "g.npz"):
        gs.write_graph(name, graph, nodes=nodes)
    gs.write_vectors("v.csv", np.eye(3), nodes=nodes)
    for name in ("g.csv", "g.npz.nodes.csv", "v.csv"):
        cells = {cell for row in rows_of(name) for cell in row}
        assert cells >= {"'=a", "'@b", "'+c"} and not cells & set(nodes)


def test_other_programs_read_the_formats():
    vectors, graph = np.float32([[0.1, -2], [3, 4e-9]]), gs.from_edges([0], [1], [0.5], num_nodes=3)
    for name in ("v.npy", "v.txt.gz"):
        gs.write_vectors(name, vectors, nodes=["Ann Lee", "é"])
    assert np.array_equal(np.load("v.npy"), vectors)
    assert gzip.decompress(pathlib.Path("v.txt.gz").read_bytes()).decode() == "2 2\nAnn_Lee 0.1 -2.0\né 3.0 4e-09\n"
    assert rows_of("v.npy.nodes.csv") == [["row", "node"], ["0", "Ann Lee"], ["1", "é"]]
    for name, load in [("g.npz", scipy.sparse.load_npz), ("g.mtx", scipy.io.mmread)]:
        gs.write_graph(name, graph)
        assert load(name).toarray().tolist() == [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]


def test_names_of_an_earlier_output_do_not_stick_to_the_next():
    gs.write_vectors("v.npy", np.eye(2), nodes=["a", "b"])
    gs.write_vectors("v.npy", np.eye(2))
    assert gs.read_dataset(features="v.npy").nodes == ["0", "1"]


@pytest.mark.parametrize(
    ("name", "vectors", "nodes", "message"),
    [
        ("v.xlsx", np.eye(2), None, "the name must end in one of"),
        ("v.csv", [[0, np.nan]], None, r"vectors\[0, 1\] is nan"),
        ("v.csv", [0.0], None, "vectors has shape"),
        ("v.csv", np.eye(2), ["a"], "nodes has 1 names, but must have 2"),
        ("v.csv", np.eye(2), [1, "1"], "nodes has '1' twice"),
        ("v.csv", np.eye(2), ["a", "b\nc"], "must be one line of text"),
        ("v.txt", np.eye(2), ["a b", "a_b"], "'a b', 'a_b' would be one"),
    ],
)
def test_bad_input_leaves_an_earlier_output_alone(name, vectors, nodes, message):
    pathlib.Path(name).write_text("earlier")
    with pytest.raises(ValueError, match=message):
        gs.write_vectors(name, vectors, nodes=nodes)
    assert os.listdir() == [name] and pathlib.Path(name).read_text() == "earlier"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_stops_halfway_leaves_the_earlier_files(monkeypatch, failure):
    def fail(file, *_, **__):
        file.write(b"half")
        raise failure

    gs.write_vectors("v.npy", np.eye(2), nodes=["a", "b"])
    before = {path: path.read_bytes() for path in pathlib.Path().iterdir()}
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(failure)) as caught:
        gs.write_vectors("v.npy", np.eye(3), nodes=["c", "d", "e"])
    assert {path: path.read_bytes() for path in pathlib.Path().iterdir()} == before
    assert getattr(caught.value, "filename", "v.npy") == "v.npy"


def test_a_replaced_file_keeps_its_permissions_and_its_links():
    target = pathlib.Path("target.csv")
    target.touch(0o600)
    os.symlink(target, "link.csv")
    gs.write_labels("link.csv", RESULT)
    assert os.path.islink("link.csv") and len(rows_of(target)) == 5 and target.stat().st_mode & 0o777 == 0o600
