"""Runs over datasets, trainers, shots and seeds, in the folders that the scripts use, and their table."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from despur.compat.coop.config import find_config, read_config_file
from despur.compat.coop.data import benchmark_named, load_shots, require_training_images
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.job import Subsample
from despur.compat.coop.log import Log
from despur.compat.coop.tables import Variant, as_csv, as_latex, as_markdown, table_rows
from despur.compat.coop.train import test, train
from despur.compat.coop.translation import PAPERS_SAS_WEIGHT, Config, translate
from despur.errors import DespurError
from despur.experiment.ownership import Outputs
from despur.files import read_json, write_text
from despur.names import folder_name
from despur.terminal import say
from despur.training.parallel import is_main, process_group, wait_for_all

_SAS_WEIGHT = "TRAINER.SAS.LAMBDA"


@dataclass(frozen=True)
class Grid:
    datasets: Sequence[str]
    trainers: Sequence[str]
    shots: Sequence[int]
    seeds: Sequence[int]
    values: Mapping[str, Any]  # of keys, for every run
    config: str | None = None  # without one, each trainer's own
    backbone: str | None = None
    compares_sas: bool = False  # each trainer runs with and without it
    is_few_shot: bool = False  # trained and tested on all classes, and not base to new


@dataclass(frozen=True)
class _Run:
    config: Config
    trainer_folder: str
    config_name: str


def run_benchmark(grid: Grid, out: Path) -> str:
    """Writes the table in three forms, and returns the Markdown. Finished training is not repeated."""
    runs, out = list(_runs(grid)), out / ("fewshot" if grid.is_few_shot else "base2new")
    for job in {run.config.job.dataset: run.config.job for run in runs}.values():
        dataset = load_shots(job.dataset, job.root, job.shots, job.seed, "all" if grid.is_few_shot else "base")
        require_training_images(dataset)
        if not dataset.splits[job.test_split]:
            raise DespurError(f"{dataset.root} has no {job.test_split} images. Add some, or leave that dataset out.")

    results: dict[Variant, list[tuple[float, ...]]] = {}
    with process_group(runs[0].config.job.use_cuda):
        for number, run in enumerate(runs, 1):
            job = run.config.job
            say(f"Run {number}/{len(runs)}: {run.trainer_folder} on {job.dataset}, {job.shots} shots, seed {job.seed}")
            variant, accuracies = _measure(run, grid.is_few_shot, out)
            results.setdefault(variant, []).append(accuracies)
    if not is_main():
        return ""
    rows = table_rows(results)
    files = {"md": as_markdown(rows), "csv": as_csv(rows), "tex": as_latex(rows)}
    if len(set(grid.shots)) > 1:
        from despur.compat.coop.shot_curves import shot_curves_svg

        files["svg"] = shot_curves_svg(rows)
    named = zip(*((run.config.job.trainer, run.config_name, str(run.config.job.shots)) for run in runs), strict=True)
    stem = "{}_{}_shots_{}".format(*("+".join(dict.fromkeys(names)) for names in named)) + "_paired" * grid.compares_sas
    with Outputs(out, "despur benchmark").writing("set aside") as into:
        for suffix, text in files.items():
            write_text(into / f"{stem}.{suffix}", text)
    say(f"Wrote {out / stem}.{', .'.join(files)}")
    return files["md"]


def _runs(grid: Grid) -> Iterator[_Run]:
    for dataset, trainer, shots in dict.fromkeys(product(grid.datasets, grid.trainers, grid.shots)):
        trainer = translate({"TRAINER.NAME": trainer}).job.trainer
        path = find_config(grid.config, trainer)
        values = read_config_file(path) | {"DATASET.NUM_SHOTS": shots, **grid.values, "TEST.NO_TEST": False}
        values |= {"DATASET.NAME": dataset, "TRAINER.NAME": trainer}
        name = path.name.removesuffix(".yaml")
        if grid.backbone:
            values["MODEL.BACKBONE.NAME"], name = grid.backbone, f"{name}_{folder_name(grid.backbone)}"
        usual = translate(values).job.sas_weight
        for weight in (0.0, usual or PAPERS_SAS_WEIGHT) if grid.compares_sas else (usual,):
            configs = [translate(values | {_SAS_WEIGHT: weight, "SEED": seed}) for seed in dict.fromkeys(grid.seeds)]
            if configs[0].job.sas_weight == weight:  # an untrained learner has no second run
                suffix = ("+SAS" if weight else "-SAS") * (grid.compares_sas and bool(weight) != (trainer == "SAS"))
                yield from (_Run(config, trainer + suffix, name) for config in configs)


def _measure(run: _Run, is_few_shot: bool, out: Path) -> tuple[Variant, tuple[float, ...]]:
    job = run.config.job
    place = Path(folder_name(job.dataset), f"shots_{job.shots}", run.trainer_folder, run.config_name, f"seed{job.seed}")
    folders = [out / place] if is_few_shot else [out / "train_base" / place, out / "test_new" / place]
    host, log = _hosted(run.config, "all" if is_few_shot else "base", folders[0])
    train(host, log)
    if not is_few_shot:
        test(*_hosted(run.config, "new", folders[1]), str(folders[0]) if run.config.is_trained else None, None)
    wait_for_all()
    title = benchmark.name if (benchmark := benchmark_named(job.dataset)) else job.dataset
    descriptions = "yes" if host.uses_descriptions else "no"
    variant = Variant(title, job.trainer, run.config.title, bool(job.sas_weight), descriptions, job.shots)
    return variant, tuple(read_json(folder / "results.json")["accuracy"] for folder in folders)


def _hosted(config: Config, classes: Subsample, folder: Path) -> tuple[CoOpHost, Log]:
    config = translate(config.values | {"DATASET.SUBSAMPLE_CLASSES": classes, "OUTPUT_DIR": str(folder)})
    job, log = config.job, Log(sys.stderr)
    return CoOpHost(config, load_shots(job.dataset, job.root, job.shots, job.seed, classes), log), log
