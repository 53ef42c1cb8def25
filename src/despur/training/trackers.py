"""Training curves, sent to TensorBoard, Weights & Biases or any other of Accelerate's trackers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from despur.errors import DespurError
from despur.training.parallel import is_main

Track = Callable[[Mapping[str, float], int], None]  # values by name, and the step


def tracker_classes(names: Sequence[str]) -> list[Any]:
    if not names:
        return []
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise DespurError(f"There is no tracker '{name}'. Use one of {', '.join(LOGGER_TYPE_TO_CLASS)}.")
        if name not in map(str, get_available_trackers()):
            raise DespurError(f"The tracker {name} is not installed. Install it with: pip install {name}")
    return [LOGGER_TYPE_TO_CLASS[name] for name in names]


@contextmanager
def tracking(names: Sequence[str], out: Path, phase_name: str) -> Iterator[Track]:
    """Those that write files do so under `out/curves`. The others get a run in the project "despur"."""
    with ExitStack() as stack:
        trackers = []
        for kind in tracker_classes(names if is_main() else ()):
            in_files = kind.requires_logging_directory
            trackers.append(kind(phase_name or "train", out / "curves") if in_files else kind("despur"))
            trackers[-1].start()
            stack.callback(trackers[-1].finish)

        def track(values: Mapping[str, float], step: int) -> None:
            for tracker in trackers:
                tracker.log(dict(values), step=step)

        yield track
