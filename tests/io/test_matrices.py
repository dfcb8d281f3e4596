import gzip
import io
import os
import pathlib
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tests.io.contents import edges_of, features_of, labels_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SYMMETRIC = np.array([[0, 2, 0], [2, 5, 0], [0, 0, 0]])


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


FORMATS = {
    "npy": lambda matrix: saved(np.save, matrix),
    "npy, big-endian by columns": lambda matrix: saved(np.save, np.asfortranarray(matrix, ">f8")),
    "npy, half precision": lambda matrix: saved(np.save, matrix.astype(np.float16)),
    "npz of rows": lambda matrix: saved(scipy.sparse.save_npz, scipy.sparse.csr_matrix(matrix)),
    "npz of entries": lambda matrix: saved(scipy.sparse.save_npz, scipy.sparse.coo_array(matrix)),
    "mtx": lambda matrix: saved(scipy.io.mmwrite, scipy.sparse.coo_array(matrix)),
    "mtx, dense": lambda matrix: saved(scipy.io.mmwrite, matrix),
    "mtx, gzipped": lambda matrix: gzip.compress(FORMATS["mtx"](matrix)),
    "mtx from Windows": lambda matrix: b"\xef\xbb\xbf" + FORMATS["mtx"](matrix).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_matrices(read, save):
    data = read(edges=save(SYMMETRIC), merge="sum")
    assert edges_of(data) == {("0", "1"): 2, ("1", "1"): 5} and data.nodes == ["0", "1", "2"]
    assert not data.graph.directed and data.num_repeats == 0
    assert edges_of(read(edges=save(np.tril(SYMMETRIC)))) == {("1", "0"): 2, ("1", "1"): 5}
    assert features_of(read(features=save(-SYMMETRIC[:2]))) == {"0": [0, -2, 0], "1": [-2, -5, 0]}
    pathlib.Path("features.nodes.csv").write_text("row,node\n0,b\n1,a\n")
    assert features_of(read(features=save(SYMMETRIC[:2]))) == {"b": [0, 2, 0], "a": [2, 5, 0]}


def test_sparse_features_stay_sparse(read):
    assert isinstance(read(features=FORMATS["mtx"](SYMMETRIC)).features, scipy.sparse.csr_array)


def test_a_matrix_market_pattern_counts_from_one(read):
    text = "%%MatrixMarket matrix coordinate pattern symmetric\n% a comment\n3 3 1\n3 1\n"
    assert edges_of(read(edges=text)) == {("0", "2"): 1}


@pytest.mark.parametrize("dtype", ["int64", "uint8", ">i4"])
def test_arrays_of_edges_and_labels(read, dtype):
    pairs = np.array([[0, 1], [1, 7], [7, 0]], dtype)
    for array in (pairs, pairs.T):
        assert edges_of(read(edges=saved(np.save, array))) == {("0", "1"): 1, ("1", "7"): 1, ("0", "7"): 1}
    assert labels_of(read(labels=saved(np.save, pairs[:, 1]))) == {"0": "1", "1": "7", "2": "0"}


def test_minus_one_in_an_array_is_no_label(read):
    data = read(labels=saved(np.save, [10, -1, 2]))
    assert data.labels.tolist() == [1, -1, 0] and data.classes == ["2", "10"]


class _MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("kind", ["edges", "labels", "features"])
def test_nothing_is_unpickled(read, kind):
    objects = np.array([_MakesAFolder()])
    for content in (saved(np.save, objects), saved(np.savez, format=objects), pickle.dumps(objects)):
        with pytest.raises(ValueError, match=f"^{kind}"):
            read(**{kind: content})
    assert not os.path.exists("unpickled")


OUT_OF_RANGE = {"format": b"csr", "shape": (2, 2), "data": [1.0], "indices": [9], "indptr": [0, 1, 1]}
MARKET = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("edges", saved(np.save, -SYMMETRIC), r"entry \[0, 1\], counting from 0, is -2"),
        ("edges", saved(np.save, np.ones((3, 4))), "must be a square adjacency matrix, or integer edges"),
        ("edges", saved(np.save, SYMMETRIC)[:-9], "cannot be read .* as a .npy array"),
        ("edges", saved(np.savez, edges=SYMMETRIC), "cannot be read as a matrix from scipy.sparse.save_npz"),
        ("edges", FORMATS["npz of rows"](SYMMETRIC)[:-30], "cannot be read"),
        ("edges", saved(np.savez, **OUT_OF_RANGE), "cannot be read .*indices"),
        ("edges", MARKET + "2 2 1\n1 3 1\n", "cannot be read .*Line 3"),
        ("edges", MARKET + "2 2 2\n1 2 1\n", "cannot be read .*Truncated"),
        ("edges", MARKET + "3000000000 3000000000 1\n1 2 1\n", "the number of rows is 3000000000"),
        ("features", saved(np.save, [[0, np.nan]]), r"entry \[0, 1\], counting from 0, is nan"),
        ("features", saved(np.save, [[1j]]), "must hold real numbers"),
        ("features", saved(np.save, np.ones((2, 2, 2))), "must have a row of features for each node"),
        ("labels", saved(np.save, [0.5]), "must hold an integer for each node"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_faulty_matrix_is_refused(read, kind, content, message):
    with pytest.raises(ValueError, match=f"^{kind}: .*{message}"):
        read(**{kind: content})


def test_names_for_another_number_of_rows_are_refused(read):
    pathlib.Path("features.nodes.csv").write_text("row,node\n0,a\n")
    with pytest.raises(ValueError, match=r"^features.nodes.csv: .* the rows 0 to 2"):
        read(features=saved(np.save, SYMMETRIC))
