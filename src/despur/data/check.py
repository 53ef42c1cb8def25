"""Looking over a dataset before any time is spent on it."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from despur.data.benchmarks import Benchmark, benchmark_in, benchmarks, benchmarks_under, find_benchmark, load_benchmark
from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.images import open_image
from despur.data.load import load_dataset
from despur.data.overlap import Copies, drop_overlap, exact_copies
from despur.data.words import words_notice
from despur.errors import DespurError
from despur.terminal import progress

_IMAGES_AT_ONCE = 512


@dataclass
class Check:
    title: str
    facts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each would stop a run


def check_data(
    path: Path, name: str | None = None, words: Path | None = None, decode: bool = True, copies: Copies = exact_copies
) -> list[Check]:
    """One check for a dataset, or one for each benchmark in a CoOp data folder."""
    path = absolute(path)
    if benchmark := find_benchmark(name) if name else benchmark_in(path):
        return [_check_benchmark(benchmark, path, decode)]
    if present := benchmarks_under(path):
        absent = ", ".join(each.stem for each in benchmarks() if each not in present)
        others = [Check("Not here", [absent, "--dataset NAME says where to get one."])] if absent else []
        return [_check_benchmark(each, path, decode) for each in present] + others
    dataset = load_dataset(path, words, for_training=False)
    check = _check_dataset(str(path), dataset, decode)
    if not check.problems:
        check.facts += [f"Not scored: {overlap}" for overlap in drop_overlap(dataset, copies)[1]]
    return [check]


def _check_benchmark(benchmark: Benchmark, root: Path, decode: bool) -> Check:
    folder = benchmark.locate(root)
    title = f"{benchmark.name} in {folder}"
    if missing := benchmark.missing(folder):
        return Check(title, problems=missing)
    try:
        check = _check_dataset(title, load_benchmark(benchmark.name, folder), decode)
    except DespurError as error:
        return Check(title, problems=[str(error)])
    if check.problems:
        check.facts.append(f"To get the images again: {next(iter(benchmark.needs.values()))}")
    return check


def _check_dataset(title: str, dataset: Dataset, decode: bool) -> Check:
    prompts = ", ".join(map(repr, dataset.class_prompts[:3]))
    check = Check(title, [f"{len(dataset.class_names):,} classes, which CLIP reads as in {prompts}"])
    for split, samples in dataset.splits.items():
        if samples:
            counts = Counter(sample.label for sample in samples)
            sizes = [counts[label] for label in range(len(dataset.class_names))]
            groups = {(sample.label, sample.group) for sample in samples if sample.group}
            in_groups = f", in {len(groups):,} groups" if groups else ""
            check.facts.append(f"{split}: {len(samples):,} images, {min(sizes):,} to {max(sizes):,} a class{in_groups}")
            if split == "train" and not min(sizes):
                check.problems.append(f"{dataset.class_names[sizes.index(0)]!r} has no training image. Add some.")
    check.facts += dataset.notices
    if notice := words_notice(dataset):
        check.facts.append(notice)
    paths = list(dict.fromkeys(sample.path for samples in dataset.splits.values() for sample in samples))
    if decode:
        check.problems += _decoding_problems(paths)
    else:
        check.problems += [f"{path} is missing. Put it back." for path in paths if not Path(path).is_file()]
    return check


def _decoding_problems(paths: list[str]) -> list[str]:
    problems: list[str] = []
    with progress("Reading images", len(paths)) as advance, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for start in range(0, len(paths), _IMAGES_AT_ONCE):
            some = paths[start : start + _IMAGES_AT_ONCE]
            problems += filter(None, pool.map(_decoding_problem, some))
            advance(len(some))
    return problems


def _decoding_problem(path: str) -> str | None:
    try:
        open_image(path, min_side=1)
    except DespurError as error:
        return str(error)
    return None
