"""Messages and progress bars. Both go to stderr, which leaves stdout to results."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

_SECONDS_OF_SILENCE = 3.0  # short of five, since loading a library can hold up every thread for a while


@dataclass(eq=False)
class _Step:
    description: str
    total: int
    has_bar: bool = False
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def line(self) -> str:
        elapsed = time.monotonic() - self.started
        count = f"{self.done:,}/{self.total:,}, " if self.total else ""
        if not 0 < self.done < self.total:
            return f"{self.description}: {count}{timedelta(seconds=round(elapsed))} so far"
        left = timedelta(seconds=round(elapsed * (self.total - self.done) / self.done))
        return f"{self.description}: {count}{left} left"


_steps: list[_Step] = []  # under way, the outermost first
_last_output = 0.0


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_what_stdout_lacks() -> None:
    """As Python does for stderr. A Windows pipe has a code page that cannot spell most scripts."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(message: str) -> None:
    note_output()
    print(printable(message) + "\n", end="", file=sys.stderr, flush=True)  # one write, since threads share it


def note_output() -> None:
    """For whoever prints progress of their own, which then need not be said twice."""
    global _last_output
    _last_output = time.monotonic()


@contextmanager
def activity(description: str) -> Iterator[None]:
    """A step of unknown length. It is mentioned only when nothing else has been shown for some seconds."""
    with _under_way(_Step(description, 0)):
        yield


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal gets a bar, and a log a line every few seconds; both show the time left."""
    if total <= 1:
        yield lambda count: None
        return
    step = _Step(description, total, has_bar=sys.stderr.isatty() and not any(each.has_bar for each in _steps))
    with _under_way(step):
        if step.has_bar:
            with _bar(description, total) as advance:
                yield advance
        else:
            yield lambda count: setattr(step, "done", step.done + count)


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress as bars
    from rich.console import Console

    text = bars.TextColumn("{task.description}", markup=False)
    columns = bars.SpinnerColumn("line"), text, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda count: bar.advance(task, count)


@contextmanager
def _under_way(step: _Step) -> Iterator[None]:
    """A thread speaks for the outermost step and those within it, since one item may take minutes."""
    ended = threading.Event()
    speaker = None if _steps else threading.Thread(target=_break_silences, args=(step, ended), daemon=True)
    _steps.append(step)
    if speaker:
        speaker.start()
    try:
        yield
    finally:
        _steps.remove(step)
        ended.set()
        if speaker:
            speaker.join()


def _break_silences(outermost: _Step, ended: threading.Event) -> None:
    while not ended.wait(_SECONDS_OF_SILENCE / 16):
        steps = list(_steps) or [outermost]
        shown = next((step for step in steps if step.total), steps[-1])
        if any(step.has_bar for step in steps):
            note_output()
        is_mine = shown.total or os.environ.get("RANK", "0") == "0"  # one process speaks for all that only wait
        if is_mine and time.monotonic() - max(_last_output, outermost.started) >= _SECONDS_OF_SILENCE:
            say(shown.line())
