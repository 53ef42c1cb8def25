"""Looking over a dataset before any time is spent on it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from despur.data.benchmarks import Benchmark, benchmark_in, benchmarks, benchmarks_under, find_benchmark, load_benchmark
from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.load import read_dataset
from despur.data.overlap import Copies, drop_overlap, exact_copies
from despur.data.screening import Faults, find_faults, without_faults
from despur.data.words import words_notice
from despur.errors import DespurError
from despur.names import some


@dataclass
class Check:
    title: str
    facts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each would stop a run, or cost it an image


def check_data(
    path: Path,
    name: str | None = None,
    words: Path | None = None,
    decode: bool = True,
    copies: Copies = exact_copies,
    subject: str | None = None,
) -> list[Check]:
    """One check for a dataset, or one for each benchmark in a CoOp data folder."""
    path = absolute(path)
    if benchmark := find_benchmark(name) if name else benchmark_in(path):
        return [_check_benchmark(benchmark, path, decode)]
    if present := benchmarks_under(path):
        absent = ", ".join(each.stem for each in benchmarks() if each not in present)
        others = [Check("Not here", [absent, "--dataset NAME says where to get one."])] if absent else []
        return [_check_benchmark(each, path, decode) for each in present] + others
    dataset = read_dataset(path, words, subject)
    check = _check_dataset(str(path), dataset, path, decode)
    if not check.problems:
        check.facts += [f"Not scored: {overlap}" for overlap in drop_overlap(dataset, copies)[1]]
    return [check]


def _check_benchmark(benchmark: Benchmark, root: Path, decode: bool) -> Check:
    folder = benchmark.locate(root)
    title = f"{benchmark.name} in {folder}"
    if missing := benchmark.missing(folder):
        return Check(title, problems=missing)
    try:
        check = _check_dataset(title, load_benchmark(benchmark.name, folder), folder, decode, is_benchmark=True)
    except DespurError as error:
        return Check(title, problems=[str(error)])
    if check.problems:
        check.facts.append(f"To get the images again: {next(iter(benchmark.needs.values()))}")
    return check


def _check_dataset(title: str, dataset: Dataset, source: Path, decode: bool, is_benchmark: bool = False) -> Check:
    prompts = ", ".join(map(repr, dataset.class_prompts[:3]))
    check = Check(
        title, [f"{len(dataset.class_names):,} classes, which CLIP reads as in {prompts}"], list(dataset.notices)
    )
    for split, samples in dataset.splits.items():
        if samples:
            counts = Counter(sample.label for sample in samples)
            sizes = [counts[label] for label in range(len(dataset.class_names))]
            groups = {(sample.label, sample.group) for sample in samples if sample.group}
            in_groups = f", in {len(groups):,} groups" if groups else ""
            check.facts.append(f"{split}: {len(samples):,} images, {min(sizes):,} to {max(sizes):,} a class{in_groups}")
            if split == "train" and not min(sizes):
                check.problems.append(f"{dataset.class_names[sizes.index(0)]!r} has no training image. Add some.")
    if subjects := {sample.subject for sample in dataset.samples if sample.subject}:
        check.facts.append(f"{len(subjects):,} subjects")
    if dataset.columns:
        check.facts.append(f"Other columns: {some(dataset.columns)}")
    if notice := words_notice(dataset):
        check.facts.append(notice)
    if decode:
        faults = find_faults(dataset, source)
        check.problems += faults.damaged.values()
        # A benchmark is used as published.
        if not is_benchmark:
            check.problems += faults.two_labels.values()
            check.notices += _what_a_run_does(dataset, faults)
    else:
        paths = dict.fromkeys(sample.path for sample in dataset.samples)
        check.problems += [f"{path} is missing. Put it back." for path in paths if not Path(path).is_file()]
    return check


def _what_a_run_does(dataset: Dataset, faults: Faults) -> list[str]:
    try:
        count = len(dataset.samples) - len(without_faults(dataset, faults).samples)
    except DespurError:
        return ["Too many of the images cannot be used, so a run would stop."]
    return [f"A run would go on without the {count:,} image(s) below."] if count else []
