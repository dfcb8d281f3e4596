"""A progress bar for long work."""

import contextlib
import sys
import threading
import time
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
    bar = rich.progress.Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task, is_wanted = bar.add_task(description, total=total), enabled and console.is_terminal
    start = time.monotonic()

    def show(done: int) -> None:
        if is_wanted and time.monotonic() - start >= _DELAY_SECONDS:
            bar.start()
            bar.update(task, completed=done, refresh=True)

    # A timer too, so that the bar does not wait for the end of a long first batch.
    timer = threading.Timer(_DELAY_SECONDS, bar.start)
    if is_wanted:
        timer.start()
    try:
        yield show
    finally:
        if is_wanted:
            timer.cancel()
            timer.join()
        if bar.live.is_started:
            bar.stop()
