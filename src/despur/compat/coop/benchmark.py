"""Base-to-new runs over datasets, trainers and seeds, in the folders that the scripts use."""

import sys
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from despur.compat.coop.config import find_config, read_config_file
from despur.compat.coop.data import benchmark_named, load_shots, require_training_images
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.job import Subsample
from despur.compat.coop.log import Log
from despur.compat.coop.tables import as_csv, as_latex, as_markdown, table_rows
from despur.compat.coop.train import test, train
from despur.compat.coop.translation import Config, translate
from despur.errors import DespurError
from despur.experiment.ownership import Outputs
from despur.files import read_json, write_text
from despur.names import folder_name
from despur.terminal import say
from despur.training.parallel import is_main, process_group, wait_for_all


def run_benchmark(
    datasets: Sequence[str],
    trainers: Sequence[str],
    seeds: Sequence[int],
    config: str,
    values: Mapping[str, Any],
    out: Path,
) -> str:
    """Writes the table in three forms, and returns the Markdown. Finished training is not repeated."""
    configs = [
        translate(
            read_config_file(find_config(config, trainer))
            | {**values, "DATASET.NAME": dataset, "TRAINER.NAME": trainer, "SEED": seed, "TEST.NO_TEST": False}
        )
        for dataset, trainer, seed in dict.fromkeys(product(datasets, trainers, seeds))
    ]
    jobs = [each.job for each in configs]
    for job in {job.dataset: job for job in jobs}.values():
        dataset = load_shots(job.dataset, job.root, job.shots, job.seed, "base")
        require_training_images(dataset)
        if not dataset.splits[job.test_split]:
            raise DespurError(f"{dataset.root} has no {job.test_split} images. Add some, or leave that dataset out.")

    results: dict[tuple[str, str], list[tuple[float, float]]] = {}
    name = Path(config).name.removesuffix(".yaml")
    with process_group(jobs[0].use_cuda):
        for number, (job, each) in enumerate(zip(jobs, configs, strict=True), 1):
            say(f"Run {number} of {len(jobs)}: {job.trainer} on {job.dataset}, seed {job.seed}")
            benchmark = benchmark_named(job.dataset)
            title = benchmark.name if benchmark else job.dataset
            results.setdefault((title, job.trainer), []).append(_base_and_new(each, name, out / "base2new"))
        rows = table_rows(results)
        stem = f"{'+'.join(dict.fromkeys(job.trainer for job in jobs))}_{name}_shots_{jobs[0].shots}"
        if not is_main():
            return ""
    with Outputs(out / "base2new", "despur benchmark").writing("set aside") as into:
        for suffix, render in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex)):
            write_text(into / f"{stem}.{suffix}", render(rows))
    say(f"Wrote {out / 'base2new' / stem}.md, .csv and .tex")
    return as_markdown(rows)


def _base_and_new(config: Config, config_name: str, out: Path) -> tuple[float, float]:
    job, is_trained = config.job, "training" not in config.settings.learner_class.cannot
    run = Path(folder_name(job.dataset), f"shots_{job.shots}", job.trainer, config_name, f"seed{job.seed}")
    trained, tested = out / "train_base" / run, out / "test_new" / run
    train(*_hosted(config, "base", trained))
    test(*_hosted(config, "new", tested), str(trained) if is_trained else None, None)
    wait_for_all()
    return read_json(trained / "results.json")["accuracy"], read_json(tested / "results.json")["accuracy"]


def _hosted(config: Config, classes: Subsample, folder: Path) -> tuple[CoOpHost, Log]:
    config = translate(config.values | {"DATASET.SUBSAMPLE_CLASSES": classes, "OUTPUT_DIR": str(folder)})
    job, log = config.job, Log(sys.stderr)
    return CoOpHost(config, load_shots(job.dataset, job.root, job.shots, job.seed, classes), log), log
