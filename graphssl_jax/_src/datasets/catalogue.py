"""The benchmarks: where each is published, in which form, and whom to cite."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphssl_jax._src.datasets import formats

_PLANETOID = "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
_GNN_BENCHMARK = "shchur/gnn-benchmark/1e72912a0810cdf27ae54fd589a3b43358a2b161/data/npz"
_HETEROPHILOUS = "yandex-research/heterophilous-graphs/a431395582e929d88271309716bea4fe24ce6318/data"

_YANG = "Split by Yang, Cohen and Salakhutdinov (2016), Revisiting Semi-Supervised Learning with Graph Embeddings."
_SEN = "Sen et al. (2008), Collective Classification in Network Data."
_NAMATA = "Namata et al. (2012), Query-driven Active Surveying for Collective Classification."
_SHCHUR = "Shchur, Mumme, Bojchevski and Günnemann (2018), Pitfalls of Graph Neural Network Evaluation."
_PLATONOV = "Platonov et al. (2023), A Critical Look at the Evaluation of GNNs under Heterophily."
_PEI = "Pei et al. (2020), Geom-GCN: Geometric Graph Convolutional Networks."


class Entry(NamedTuple):
    folder: str  # on GitHub: owner, repository, commit and path
    files: tuple[str, ...]
    read: Callable[..., dict[str, Any]]  # from the files' bytes to a `Dataset`'s fields
    citation: str

    @property
    def address(self) -> str:
        return f"https://raw.githubusercontent.com/{self.folder}"

    @property
    def source(self) -> str:
        return "https://github.com/" + "/".join(self.folder.split("/")[:2])


def _planetoid(name: str, citation: str) -> Entry:
    files = tuple(f"ind.{name}.{part}" for part in ("y", "allx", "ally", "tx", "ty", "graph", "test.index"))
    return Entry(_PLANETOID, files, formats.planetoid, f"{citation} {_YANG}")


def _heterophilous(name: str, citation: str = _PLATONOV) -> Entry:
    read = formats.directed_heterophilous if name.endswith("_directed") else formats.heterophilous
    return Entry(_HETEROPHILOUS, (f"{name}.npz",), read, citation)


_SHORT_NAMES = {
    "cora_gnn_benchmark": "cora",
    "cora_full": "cora_full",
    "computers": "amazon_electronics_computers",
    "photo": "amazon_electronics_photo",
    "coauthor_cs": "ms_academic_cs",
    "coauthor_physics": "ms_academic_phy",
}
_FILTERED = (f"{name}_filtered{end}" for name in ("chameleon", "squirrel") for end in ("", "_directed"))
CATALOGUE = {
    "cora": _planetoid("cora", _SEN),
    "citeseer": _planetoid("citeseer", _SEN),
    "pubmed": _planetoid("pubmed", _NAMATA),
    **{
        name: Entry(_GNN_BENCHMARK, (f"{stem}.npz",), formats.gnn_benchmark, _SHCHUR)
        for name, stem in _SHORT_NAMES.items()
    },
    **{
        name: _heterophilous(name)
        for name in ("minesweeper", "tolokers", "roman_empire", "amazon_ratings", "questions")
    },
    **{
        name: _heterophilous(name, f"{_PEI} Files by {_PLATONOV}")
        for name in ("actor", "texas", "wisconsin", "cornell")
    },
    **{name: _heterophilous(name) for name in _FILTERED},
}
