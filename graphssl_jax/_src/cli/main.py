"""The command line: `graphssl-jax`, or `python -m graphssl_jax`."""

import argparse
import inspect
import os
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np

import graphssl_jax as gs
from graphssl_jax._src.auto.methods import METHODS
from graphssl_jax._src.auto.problem import as_problem
from graphssl_jax._src.io import writing
from graphssl_jax._src.io.dataset import Dataset, read_dataset
from graphssl_jax._src.io.output import format_of, names_path, require_writable
from graphssl_jax._src.io.source import counted, shown

_EMBEDDINGS = ("node2vec", "deepwalk", "line", "laplacian_eigenmaps", "lle", "hope", "netmf", "sdne", "dngr")
_FILES = {
    "edges": "an edge list or an adjacency matrix",
    "features": "a table or a matrix with a row for each node",
    "labels": "a table of nodes and their classes",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    start = time.monotonic()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {_one_line(message)}")
            options.run(options)
    except (ValueError, OSError, MemoryError, gs.NonFiniteLossError, jax.errors.JaxRuntimeError) as error:
        is_about_file = isinstance(error, OSError) and error.filename is not None
        cause = f"{error.filename}: {error.strerror}." if is_about_file else str(error) or "out of memory."  # type: ignore[union-attr]
        _say(f"error: {_one_line(cause)}")
        return 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        return 130
    _say(f"Wrote {options.out} after {time.monotonic() - start:.1f} s.")
    return 0


def _classify(options: argparse.Namespace) -> None:
    data = _read(options, writing.LABEL_FORMATS)
    assert data.labels is not None and data.classes is not None
    if (data.labels >= 0).all():
        _say(f"warning: {options.labels}: every node has a label already, so the output only repeats them.")
    _say(f"Classifying {counted(len(data.nodes), 'node')} by {options.method}...")
    inputs = {"graph": data.graph, "features": data.features, "has_features": data.has_features}
    result = gs.classify(jax.random.key(options.seed), data.labels, **inputs, method=options.method)
    if options.method == "auto":
        scores = ", ".join(f"{name} {score:.1%}" for name, score in result.candidates.items())
        reason = f"Accuracy on held-out labels: {scores}" if scores else "There are too few labels to compare methods"
        _say(f"Chose {result.method}. {reason}.")
    given, unreached = int((data.labels >= 0).sum()), int((np.asarray(result.labels) < 0).sum())
    predicted = len(data.nodes) - given - unreached
    _say(f"{counted(given, 'label')} given, {predicted:,} predicted, {counted(unreached, 'node')} out of reach.")
    writing.write_labels(options.out, result, nodes=data.nodes, classes=data.classes)


def _embed(options: argparse.Namespace) -> None:
    data = _read(options, writing.VECTOR_FORMATS)
    if format_of(options.out, writing.VECTOR_FORMATS) in writing.WORD2VEC_FORMATS:
        pairs = zip(data.nodes, writing.as_words(options.out, data.nodes), strict=True)
        if changed := next(((name, word) for name, word in pairs if name != word), None):
            _say(f"word2vec text has no spaces in names, so {shown(changed[0])} becomes {shown(changed[1])}.")
    _say(f"Embedding {counted(len(data.nodes), 'node')} in {counted(options.dim, 'dimension')} by {options.method}...")
    # Without edges, this is the graph that `classify` makes of the points.
    graph = as_problem(np.zeros(len(data.nodes), np.int32), data.graph, data.features, None).graph()
    embedding = getattr(gs, options.method)(jax.random.key(options.seed), graph, dim=options.dim)
    writing.write_vectors(options.out, embedding.vectors, nodes=data.nodes)
    if os.path.exists(names_path(options.out)):
        _say(f"The name of each row is in {names_path(options.out)}.")


def _read(options: argparse.Namespace, formats: Sequence[str]) -> Dataset:
    """Checks where the output goes, and only then reads the input."""
    if options.edges is None and options.features is None:
        raise ValueError("give --edges, --features, or both.")
    if options.out == "-":
        raise ValueError("--out is -, but the output needs the name of a file.")
    inputs = [path for kind in _FILES if (path := getattr(options, kind, None)) is not None]
    protected = [*inputs, *map(names_path, inputs)]
    require_writable(options.out, protected)
    format_of(options.out, formats)
    if options.run is _embed:
        require_writable(names_path(options.out), protected)
    for path in inputs:
        os.stat(path)
    keywords = {
        name: value for name, value in vars(options).items() if name in inspect.signature(read_dataset).parameters
    }
    for name in (f"{kind}_header" for kind in _FILES):
        keywords[name] = options.header if keywords.get(name) is None else keywords[name]
    _say(f"Reading {', '.join(inputs)}...")
    data = read_dataset(**keywords)
    _say(data.summary)
    return data


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _one_line(message: object) -> str:
    return " ".join(str(message).splitlines())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _whole_number(minimum: int, maximum: int) -> Any:
    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {maximum:,}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="graphssl-jax", description="Labels or embeds the nodes of a graph, or points.")
    parser.add_argument("--version", action="version", version=gs.__version__)
    commands = parser.add_subparsers(title="commands", required=True)

    text = "give every node a class, from the few that have one"
    classify = commands.add_parser("classify", help=text, description=text, allow_abbrev=False)
    classify.set_defaults(run=_classify, directed=False)
    for kind, text in _FILES.items():
        classify.add_argument(f"--{kind}", metavar="FILE", required=kind == "labels", help=text)
    classify.add_argument("--out", metavar="FILE", required=True, help="a CSV of node, label and confidence")
    _add_method(classify, ["auto", *METHODS])
    reading = _add_reading_options(classify, list(_FILES))
    reading.add_argument("--label-column", metavar="NAME", help="the column of classes")
    reading.add_argument("--unlabeled", metavar="TEXT", help="a text that means no label, such as -1")

    text = "give every node a vector"
    embed = commands.add_parser("embed", help=text, description=text, allow_abbrev=False)
    embed.set_defaults(run=_embed)
    source = embed.add_mutually_exclusive_group(required=True)
    for kind in ("edges", "features"):
        source.add_argument(f"--{kind}", metavar="FILE", help=_FILES[kind])
    embed.add_argument("--out", metavar="FILE", required=True, help=".npy, .csv, .tsv, or .txt for word2vec text")
    _add_method(embed, _EMBEDDINGS)
    embed.add_argument("--dim", metavar="N", type=_whole_number(1, 2**16), default=128, help="default: 128")
    embed.add_argument("--directed", action="store_true", help="keep the direction of the edges")
    _add_reading_options(embed, ["edges", "features"])
    return parser


def _add_method(parser: argparse.ArgumentParser, methods: Sequence[str]) -> None:
    text = f"{methods[0]} (the default), {', '.join(methods[1:])}"
    parser.add_argument("--method", metavar="NAME", choices=methods, default=methods[0], help=text)
    parser.add_argument("--seed", metavar="N", type=_whole_number(0, 2**32 - 1), default=0, help="default: 0")


def _add_reading_options(parser: argparse.ArgumentParser, kinds: list[str]) -> Any:
    group, switch = parser.add_argument_group("for files that need a hint"), argparse.BooleanOptionalAction
    group.add_argument("--header", action=switch, help="whether the tables start with a header")
    for kind in kinds:
        group.add_argument(f"--{kind}-header", action=switch, help=f"the same, for the {kind} alone")
    group.add_argument("--named-rows", action=switch, help="whether the features' first column names the nodes")
    group.add_argument("--encoding", metavar="NAME", default="utf-8", help="such as cp1252 or utf-16; default: utf-8")
    group.add_argument("--weight-column", metavar="NAME", help="the column of edge weights")
    return group
