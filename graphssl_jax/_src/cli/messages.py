"""What the command line says. It all goes to standard error, a line at a time."""

import sys


def say(text: object) -> None:
    print(" ".join(str(text).splitlines()), file=sys.stderr, flush=True)
