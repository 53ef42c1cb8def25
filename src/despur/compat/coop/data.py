"""The dataset that a run's settings name."""

from pathlib import Path

from despur.copies.search import near_copies
from despur.data.benchmarks import Benchmark, benchmark_in, benchmarks, find_benchmark, load_benchmark
from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.load import load_dataset, read_dataset
from despur.data.overlap import drop_overlap
from despur.data.sampling import draw_shots, subsample_classes
from despur.errors import DespurError
from despur.experiment.experiment import Experiment
from despur.experiment.host import Host
from despur.experiment.settings import Settings
from despur.experiment.splits import Split
from despur.files import shipped
from despur.shortcuts.attributes.files import read_attributes
from despur.terminal import say


def load_shots(name: str, root: str, shots: int | None, seed: int, subsample: str) -> Dataset:
    return subsample_classes(draw_shots(_load(name, root), shots, seed), subsample)


def _load(name: str, root: str) -> Dataset:
    """A benchmark, or else the user's own data at `root/name`, or at `root` if there is no name."""
    if not root:
        raise DespurError("No data folder was given. Name it with --root.")
    if not name:
        return _load_own(Path(root))
    if benchmark_named(name):
        return load_benchmark(name, root)
    if not (own := Path(root, name).expanduser()).exists():
        known = ", ".join(benchmark.stem for benchmark in benchmarks())
        raise DespurError(f"{name!r} is not a known dataset, and {own} does not exist. Use one of: {known}.")
    return _load_own(own)


def _load_own(path: Path) -> Dataset:
    """Copies of training images are not scored. A benchmark's official splits stay as they are."""
    if benchmark_in(absolute(path)):
        return read_dataset(absolute(path))
    dataset = load_dataset(path, for_training=False)
    for notice in dataset.notices:
        say(notice)
    return drop_overlap(dataset, near_copies)[0]


def benchmark_named(name: str) -> Benchmark | None:
    try:
        return find_benchmark(name)
    except DespurError:
        return None


def shipped_attributes(dataset: Dataset, name: str) -> dict[str, Path]:
    """The benchmark's own files that cover its classes, by the name of their setting."""
    benchmark, paths = benchmark_named(name) or benchmark_in(dataset.root), {}
    for kind in ("core", "noncore"):
        if benchmark and (path := shipped("attrs") / benchmark.stem / f"{kind}_attrs.json").is_file():
            try:
                read_attributes(path, dataset.class_names)
                paths[f"{kind}_attributes"] = path
            except DespurError:
                say(f"{path} is not used, because it does not cover the classes in {dataset.root}.")
    return paths


def experiment_on(dataset: Dataset, name: str, out: Path, settings: Settings, host: Host) -> Experiment:
    """On the splits as they are, with the benchmark's attributes unless the user names others or their source."""
    paths = shipped_attributes(dataset, name) if not settings.vlm else {}
    settings = settings.changed(**{kind: path for kind, path in paths.items() if not getattr(settings, kind)})
    split = Split(dataset, "test", (), (), tuple(range(len(dataset.train))))
    return Experiment(split, out, settings, is_reported=False, host=host)


def require_training_images(dataset: Dataset) -> None:
    trained = {sample.label for sample in dataset.train}
    if not trained:
        raise DespurError(f"{dataset.root} has no training split. Train on another dataset, and use --eval-only here.")
    if absent := [name for label, name in enumerate(dataset.class_names) if label not in trained]:
        raise DespurError(f"{dataset.root} has no training image of {absent[0]!r}. Add some, or remove that class.")
    if len(trained) < 2:
        raise DespurError(f"Only the class {dataset.class_names[0]!r} is left to train on. Use two classes or more.")
