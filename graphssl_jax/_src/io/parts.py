"""What each file says, under its own names for the nodes."""

import dataclasses
from typing import Any

import numpy as np

from graphssl_jax._src.io.source import Source
from graphssl_jax._src.io.table import Table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Part:
    """`nodes` holds columns of names. If `is_numbered`, the file has rows but no names, and admits no other node."""

    source: Source
    nodes: list[Any]
    description: str
    table: Table | None = None
    is_numbered: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Edges(Part):
    """`nodes` holds the senders, the receivers, and further nodes, which may have no edge."""

    weights: np.ndarray | None = None
    is_directed: bool = False
    is_mirrored: bool = False  # a symmetric matrix gives each edge twice


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labels(Part):
    labels: np.ndarray
    classes: list[str]
    column: str | None = None  # its name in the header
    is_numeric: bool = False  # then the classes are numbers, as Python spells them


@dataclasses.dataclass(frozen=True, kw_only=True)
class Features(Part):
    values: Any
