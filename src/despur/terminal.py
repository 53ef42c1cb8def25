"""Messages and progress bars. Both go to stderr, which leaves stdout to results."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LOG_LINES = 15


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_what_stdout_lacks() -> None:
    """As Python does for stderr. A Windows pipe has a code page that cannot spell most scripts."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal gets a bar, and a log an occasional line; both show the time left."""
    if not sys.stderr.isatty():
        yield _line_reporter(description, total)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda count: bar.advance(task, count)


def _line_reporter(description: str, total: int) -> Callable[[int], None]:
    started = last_line = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        now = time.monotonic()
        if done and now - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = now
            left = timedelta(seconds=round((now - started) * max(total - done, 0) / done))
            say(f"{description}: {done:,}/{total:,}, {left} left")

    return advance
