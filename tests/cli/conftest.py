import pytest


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _keep_out_of_the_users_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GRAPHSSL_CACHE", str(tmp_path_factory.mktemp("cache")))
