"""Text that a spreadsheet would run as a formula gets an apostrophe before it, which reading takes off again."""

import re

NUMBER = r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?"
MISSING = frozenset(["?", "-", "na", "n/a", "#n/a", "nan", "null"])  # what stands for a missing value, in lower case


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text) is not None


def _is_formula(text: str) -> bool:
    text = text.lstrip("'")
    return text.startswith(("=", "+", "-", "@")) and not is_number(text)


def escape(text: str) -> str:
    return "'" + text if _is_formula(text) else text


def unescape(text: str) -> str:
    return text.removeprefix("'") if _is_formula(text) else text
