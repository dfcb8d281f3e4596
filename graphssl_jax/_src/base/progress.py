"""A progress bar for long work."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

import rich.console
import rich.progress

_DELAY_SECONDS = 2.0


@contextlib.contextmanager
def progress_bar(description: str, total: int, *, enabled: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. The bar shows only on a terminal or in a notebook."""
    # A notebook redraws a line as a terminal does, which spares us a dependency on its widgets.
    in_notebook = "ipykernel" in sys.modules
    console = rich.console.Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    if not (enabled and console.is_terminal):
        yield lambda done: None
        return
    bar = rich.progress.Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total)
    # Short work shows nothing, and a long first batch does not hold the bar back.
    timer = threading.Timer(_DELAY_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda done: bar.update(task, completed=done, refresh=bar.live.is_started)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
