"""Base-to-new accuracy of the recipe, with one thing changed at a time.

python benchmarks/base_to_new.py DATA OUT [--table ablation|prompts] [--dataset NAME]... [--row START_OF_NAME]...

Each run is that of the two scripts. Runs that OUT already holds are not repeated.
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import torch
import typer

from despur.compat.coop import model
from despur.compat.coop.config import find_config, read_config_file, read_pairs, to_settings, to_values
from despur.compat.coop.data import load_shots
from despur.compat.coop.experiment import Experiment
from despur.compat.coop.shield import build_shield
from despur.compat.coop.tables import Row, as_markdown
from despur.errors import plain_errors
from despur.experiment.folder import digest_of
from despur.files import read_json, write_json
from despur.learners.prompts import PromptLearner
from despur.terminal import say
from despur.training.loop import fit

CONFIG = "vit_b16_ep25"
SAS = "TRAINER.SAS."
NO_SAS, ALL_CLASSES = f"{SAS}LAMBDA 0", f"{SAS}CLASS_FRACTION 1"
RANDOM, RE_ENCODED = "SAS on random attributes, all classes", "SAS, all classes, texts re-encoded on every step"
# For each table, the folder of its config file, and each row's KEY VALUE pairs.
TABLES = {
    "ablation": (
        "SAS",
        {
            "Zero-shot": "TRAINER.NAME ZeroshotCLIP",
            "Descriptions, untrained": f"{NO_SAS} OPTIM.LR 0 OPTIM.MAX_EPOCH 1 {SAS}DISCRIMINANT 0",
            "The recipe: SAS on 10% of classes": "",
            "Without SAS": NO_SAS,
            "SAS on all classes": ALL_CLASSES,
            RANDOM: ALL_CLASSES,
            "Without descriptions": f"{SAS}DESCRIBE_CLASSES False",
            "Without tuning the tower": "OPTIM.LR 0",
            "Without the anchor": f"{SAS}ANCHOR 0",
            "Without the discriminant": f"{SAS}DISCRIMINANT 0",
        },
    ),
    "prompts": (
        "CoOp",
        {
            "CoOp, fresh views": "TRAINER.NAME CoOp INPUT.CACHED_VIEWS 0",
            "CoOp, 4 cached views": "TRAINER.NAME CoOp INPUT.CACHED_VIEWS 4",
            "CoOp, 1 cached view": "TRAINER.NAME CoOp INPUT.CACHED_VIEWS 1",
            "SAS, all classes": ALL_CLASSES,
            RE_ENCODED: ALL_CLASSES,
        },
    ),
}


def give_categories_to_random_classes(experiment, method):
    """The same attributes and pseudo images, each shielding a class other than the one that it was found in."""
    classes, owners = len(experiment.dataset.class_names), method.sas.owners
    steps = torch.randint(1, classes, owners.shape, generator=torch.Generator().manual_seed(experiment.settings.seed))
    method.sas.owners = (owners + steps.to(owners)) % classes


def re_encode_categories(experiment, method):
    """The pseudo categories are read through the learned context, like class names."""
    encoder, settings = experiment.model.encoder, experiment.settings
    shield = build_shield(settings, encoder, experiment.dataset, experiment.folder, ignore)
    words = {label: Path(path).parent.name for label, path in zip(shield.labels.tolist(), shield.paths, strict=True)}
    categories = PromptLearner(encoder.backbone, list(words.values()), settings.learner)
    categories.ctx = method.learner.ctx
    method.sas.register_forward_pre_hook(lambda loss, _: setattr(loss, "pseudo_vectors", categories.class_vectors()))


CHANGES = {RANDOM: give_categories_to_random_classes, RE_ENCODED: re_encode_categories}


def ignore(line):
    pass


def base_and_new(settings, row):
    def experiment(classes):
        dataset = load_shots(settings.dataset, settings.root, settings.shots, settings.seed, classes)
        return Experiment(replace(settings, subsample=classes), dataset, ignore)

    base, new = experiment("base"), experiment("new")
    for stage in base.stages():
        if row in CHANGES:
            CHANGES[row](base, stage.method)
        fit(stage.method, stage.batches, stage.optimiser, log=ignore)
    new.model.learner.load_state_dict(base.model.learner.state_dict())
    return [side.results(settings.test_split).figures()["accuracy"] for side in (base, new)]


def saved_or_run(values, row, out):
    settings = to_settings(values)
    path = out / f"{digest_of([row, to_values(settings, recorded_only=True)])}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            write_json(path, base_and_new(replace(settings, output_dir=scratch), row))
    base, new = read_json(path)
    say(f"{settings.dataset}, seed {settings.seed}, {row}: {base:.2f} / {new:.2f}")
    return base, new


def main(
    data: Path,
    out: Path,
    table: Literal["ablation", "prompts"] = "ablation",
    dataset: list[str] = ("eurosat", "caltech101"),
    row: list[str] = (),
    seeds: int = 3,
    opts: str = typer.Option("", help="KEY VALUE pairs for every run, such as 'TEST.SPLIT val'."),
) -> None:
    folder, rows = TABLES[table]
    shared = read_config_file(find_config(CONFIG, folder)) | {"DATASET.ROOT": str(data), "DATASET.NUM_SHOTS": 16}
    model.load_backbone = cache(model.load_backbone)  # one CLIP, and its text features, for all runs
    results = [
        Row(
            name,
            title,
            [
                saved_or_run(
                    shared | read_pairs(f"{pairs} {opts}".split()) | {"DATASET.NAME": name, "SEED": seed}, title, out
                )
                for seed in range(1, seeds + 1)
            ],
        )
        for name in dataset
        for title, pairs in rows.items()
        if not row or any(title.startswith(start) for start in row)
    ]
    print(as_markdown(results))


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
