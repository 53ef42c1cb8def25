"""The folder of an audit or a repair."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from despur.data.folders import absolute
from despur.experiment.changes import locked
from despur.experiment.ownership import Outputs


@contextmanager
def output_folder(out: str | Path | None, command: str, *names: str) -> Iterator[Outputs | None]:
    """None without `out`. Files of the user's that are in the way of `names` are refused before the work."""
    if not out:
        yield None
        return
    outputs = Outputs(absolute(out), command)
    outputs.check(*names)
    with locked(outputs.folder):
        yield outputs
