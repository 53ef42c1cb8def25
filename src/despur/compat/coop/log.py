"""A run's `log.txt`. A rerun appends to it, since that file is the only one that CoOp's parser reads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from despur.experiment.changes import changing
from despur.terminal import note_output, printable
from despur.training.parallel import is_main

# The lines after which `parse_test_res.py` reads the result. MaPLe's copy waits for another than CoOp's.
COOP_END_OF_TRAINING, MAPLE_END_OF_TRAINING = "Finish training", "Finished training"


class Log:
    """Goes to the terminal at once, and to the file from `start` on: a refused run leaves the file as it was."""

    def __init__(self, terminal: IO[str] | None = None) -> None:
        self._terminal = terminal or sys.stdout
        self._file: IO[str] | None = None
        self._waiting: list[str] = []

    def __call__(self, line: str) -> None:
        self.write(printable(line) + "\n")

    def write(self, text: str) -> int:
        if is_main():
            note_output()
            self._terminal.write(text)
            self._waiting.append(text)
            self.flush()
        return len(text)

    def flush(self) -> None:
        self._terminal.flush()
        if self._file:
            self._file.writelines(self._waiting)
            self._file.flush()
            self._waiting.clear()

    @contextmanager
    def start(self, folder: Path) -> Iterator[None]:
        if not is_main():
            yield
            return
        with changing(folder) as changes:
            changes.will_write(folder / "log.txt")
        with (folder / "log.txt").open("a", encoding="utf-8", errors="backslashreplace") as self._file:
            try:
                self.flush()
                yield
            finally:
                self._file = None
