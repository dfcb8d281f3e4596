"""The command line's arguments. Nothing here loads JAX, so that help and mistakes come at once."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

import graphssl_jax as gs
from graphssl_jax._src.auto import names

FILES = {
    "edges": "an edge list or an adjacency matrix",
    "features": "a table or a matrix with a row for each node",
    "labels": "a table of nodes and their classes",
}


def require_sense(options: argparse.Namespace) -> None:
    if options.edges is None and options.features is None:
        raise ValueError("give --edges, --features, or both.")
    if options.out == "-":
        raise ValueError("--out is -, but the output needs the name of a file.")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _whole_number(minimum: int, maximum: int) -> Any:
    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {maximum:,}")
        return int(text)

    return parse


def parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="graphssl-jax", description="Labels or embeds the nodes of a graph, or points.")
    parser.add_argument("--version", action="version", version=gs.__version__)
    commands = parser.add_subparsers(title="commands", required=True)

    text = "give every node a class, from the few that have one"
    classify = commands.add_parser("classify", help=text, description=text, allow_abbrev=False)
    classify.set_defaults(command="classify", directed=False)
    for kind, text in FILES.items():
        classify.add_argument(f"--{kind}", metavar="FILE", required=kind == "labels", help=text)
    classify.add_argument("--out", metavar="FILE", required=True, help="a CSV of node, label and confidence")
    _add_method(classify, ["auto", *names.ALL])
    reading = _add_reading_options(classify, list(FILES))
    reading.add_argument("--label-column", metavar="NAME", help="the column of classes")
    reading.add_argument("--unlabeled", metavar="TEXT", help="a text that means no label, such as -1")

    text = "give every node a vector"
    embed = commands.add_parser("embed", help=text, description=text, allow_abbrev=False)
    embed.set_defaults(command="embed")
    source = embed.add_mutually_exclusive_group(required=True)
    for kind in ("edges", "features"):
        source.add_argument(f"--{kind}", metavar="FILE", help=FILES[kind])
    embed.add_argument("--out", metavar="FILE", required=True, help=".npy, .csv, .tsv, or .txt for word2vec text")
    _add_method(embed, ["node2vec", *(name for name in names.EMBEDDINGS if name != "node2vec")])
    embed.add_argument("--dim", metavar="N", type=_whole_number(1, 2**16), default=128, help="default: 128")
    embed.add_argument("--directed", action="store_true", help="keep the direction of the edges")
    _add_reading_options(embed, ["edges", "features"])
    return parser


def _add_method(parser: argparse.ArgumentParser, methods: Sequence[str]) -> None:
    text = f"{methods[0]} (the default), {', '.join(methods[1:])}"
    parser.add_argument("--method", metavar="NAME", choices=methods, default=methods[0], help=text)
    parser.add_argument("--seed", metavar="N", type=_whole_number(0, 2**32 - 1), default=0, help="default: 0")
    parser.add_argument("--no-cache", action="store_true", help="neither keep compiled programs nor use kept ones")


def _add_reading_options(parser: argparse.ArgumentParser, kinds: list[str]) -> Any:
    group, switch = parser.add_argument_group("for files that need a hint"), argparse.BooleanOptionalAction
    group.add_argument("--header", action=switch, help="whether the tables start with a header")
    for kind in kinds:
        group.add_argument(f"--{kind}-header", action=switch, help=f"the same, for the {kind} alone")
    group.add_argument("--named-rows", action=switch, help="whether the features' first column names the nodes")
    group.add_argument("--encoding", metavar="NAME", default="utf-8", help="such as cp1252 or utf-16; default: utf-8")
    group.add_argument("--weight-column", metavar="NAME", help="the column of edge weights")
    return group
