"""Starts the command line."""

import sys

from graphssl_jax._src.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
