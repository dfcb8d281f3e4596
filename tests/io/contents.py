"""A `Dataset` by its names, and the forms in which people save a table."""

import gzip
import re


def edges_of(data):
    graph = data.graph
    rows = zip(graph.senders.tolist(), graph.receivers.tolist(), graph.weights.tolist(), strict=True)
    order = tuple if graph.directed else sorted
    return {tuple(order([data.nodes[start], data.nodes[end]])): weight for start, end, weight in rows}


def labels_of(data):
    return {node: data.classes[label] for node, label in zip(data.nodes, data.labels, strict=True) if label >= 0}


def features_of(data):
    values = data.features.toarray() if hasattr(data.features, "toarray") else data.features
    return dict(zip(data.nodes, values.tolist(), strict=True))


def _semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def _each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


# Each takes plain CSV whose cells hold no space or comma, with or without a header.
FORMS = {
    "plain": str,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "semicolons with decimal commas": _semicolons,
    "semicolons with decimal points": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs with decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "spaces": lambda text: text.replace(",", " "),
    "aligned": lambda text: _each_line(text, lambda line: "".join(f"{cell:>9}" for cell in line.split(","))),
    "spaces and tabs": lambda text: text.replace(",", " \t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n", 2) + "  \n\n",
    "rows of separators": lambda text: text + ("," * text.split("\n")[0].count(",") + "\n") * 2,
    "empty last column": lambda text: text.replace("\n", ",\n"),
    "comments": lambda text: "# Nodes: 4, edges: 3\n% by hand; unchecked\n" + text,
    "sep line": lambda text: "sep=|\n" + text.replace(",", "|"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "all that Excel does": lambda text: "\ufeff" + _semicolons(text).replace("\n", "\r\n"),
}
FORMS_OF_HEADERS = {
    "title": lambda text: "Friends of the club\n" + text,
    "title with a comma": lambda text: "Friends, 2024\n\n" + text,
    "title in a cell": lambda text: "Friends" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "title above semicolons": lambda text: "Friends of the club, 2024\n" + _semicolons(text),
    "title above spaces": lambda text: "All the friends of the chess club\n" + text.replace(",", " "),
    "export details": lambda text: "Exported,2024-01-31\nBy,Ann\n\n" + text,
    "upper case": lambda text: re.sub(".*", lambda line: line[0].upper(), text, count=1),
    "title case": lambda text: re.sub(".*", lambda line: line[0].title(), text, count=1),
}
