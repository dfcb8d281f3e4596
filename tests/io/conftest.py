import pytest

import graphssl_jax as gs


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    """Calls `read_dataset` on files named edges, labels and features, with the given text or bytes."""

    def read(**arguments):
        for kind in {"edges", "labels", "features"} & set(arguments):
            content = arguments[kind]
            (tmp_path / kind).write_bytes(content.encode() if isinstance(content, str) else content)
            arguments[kind] = kind
        return gs.read_dataset(**arguments)

    return read
