"""What each command does."""

import argparse
import inspect
import os
from collections.abc import Sequence

import jax
import numpy as np

import graphssl_jax as gs
from graphssl_jax._src.auto.problem import as_problem
from graphssl_jax._src.cli.arguments import FILES
from graphssl_jax._src.cli.messages import say
from graphssl_jax._src.io import writing
from graphssl_jax._src.io.dataset import Dataset, read_dataset
from graphssl_jax._src.io.output import format_of, names_path, require_writable
from graphssl_jax._src.io.source import counted, shown


def classify(options: argparse.Namespace) -> None:
    data = _read(options, writing.LABEL_FORMATS)
    assert data.labels is not None and data.classes is not None
    if (data.labels >= 0).all():
        say(f"warning: {options.labels}: every node has a label already, so the output only repeats them.")
    say(f"Classifying {counted(len(data.nodes), 'node')} by {options.method}...")
    inputs = {"graph": data.graph, "features": data.features, "has_features": data.has_features}
    result = gs.classify(jax.random.key(options.seed), data.labels, **inputs, method=options.method)
    if options.method == "auto":
        scores = ", ".join(f"{name} {score:.1%}" for name, score in result.candidates.items())
        reason = f"Accuracy on held-out labels: {scores}" if scores else "There are too few labels to compare methods"
        say(f"Chose {result.method}. {reason}.")
    given, unreached = int((data.labels >= 0).sum()), int((np.asarray(result.labels) < 0).sum())
    predicted = len(data.nodes) - given - unreached
    say(f"{counted(given, 'label')} given, {predicted:,} predicted, {counted(unreached, 'node')} out of reach.")
    writing.write_labels(options.out, result, nodes=data.nodes, classes=data.classes)


def embed(options: argparse.Namespace) -> None:
    data = _read(options, writing.VECTOR_FORMATS)
    if format_of(options.out, writing.VECTOR_FORMATS) in writing.WORD2VEC_FORMATS:
        pairs = zip(data.nodes, writing.as_words(options.out, data.nodes), strict=True)
        if changed := next(((name, word) for name, word in pairs if name != word), None):
            say(f"word2vec text has no spaces in names, so {shown(changed[0])} becomes {shown(changed[1])}.")
    say(f"Embedding {counted(len(data.nodes), 'node')} in {counted(options.dim, 'dimension')} by {options.method}...")
    # Without edges, this is the graph that `classify` makes of the points.
    graph = as_problem(np.zeros(len(data.nodes), np.int32), data.graph, data.features, None).graph()
    embedding = getattr(gs, options.method)(jax.random.key(options.seed), graph, dim=options.dim)
    writing.write_vectors(options.out, embedding.vectors, nodes=data.nodes)
    if os.path.exists(names_path(options.out)):
        say(f"The name of each row is in {names_path(options.out)}.")


def _read(options: argparse.Namespace, formats: Sequence[str]) -> Dataset:
    """Checks where the output goes, and only then reads the input."""
    inputs = [path for kind in FILES if (path := getattr(options, kind, None)) is not None]
    protected = [*inputs, *map(names_path, inputs)]
    require_writable(options.out, protected)
    format_of(options.out, formats)
    if options.command == "embed":
        require_writable(names_path(options.out), protected)
    for path in inputs:
        os.stat(path)
    keywords = {
        name: value for name, value in vars(options).items() if name in inspect.signature(read_dataset).parameters
    }
    for name in (f"{kind}_header" for kind in FILES):
        keywords[name] = options.header if keywords.get(name) is None else keywords[name]
    say(f"Reading {', '.join(inputs)}...")
    data = read_dataset(**keywords)
    for line in data.summary.splitlines():
        say(line)
    return data
