"""Base-to-new accuracy of the tower with one thing changed at a time, and of learners with and without SAS.

python benchmarks/base_to_new.py DATA OUT [--table ablation|learners] [--dataset NAME]... [--row START_OF_NAME]...

Each run trains as sas_train.py does, without checkpoints. Runs that OUT already holds are not repeated.
"""

import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean, harmonic_mean, stdev
from typing import Literal

import torch
import typer
from scipy.stats import t

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.compat.coop.config import find_config, read_config_file, read_pairs
from despur.compat.coop.data import experiment_on
from despur.compat.coop.translation import translate
from despur.data.benchmarks import load_benchmark
from despur.data.sampling import draw_shots, subsample_classes
from despur.errors import plain_errors
from despur.experiment.folder import RunFolder
from despur.experiment.host import Host
from despur.experiment.ownership import digest_of
from despur.experiment.stages import run_stages
from despur.experiment.steps import build_phase, classifier_of
from despur.experiment.treatments import Treatments
from despur.files import read_json, write_json
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.training.loop import fit

SHOTS = 16
SAS = "TRAINER.SAS."
NO_SAS = f"{SAS}LAMBDA 0"
CENTRED = f"{SAS}DESCRIBED_BY all {SAS}CENTRING 0.4"  # the variant that the rows start from
CENTRE_ONLY = "INPUT.TRANSFORMS ['normalize'] OPTIM.MAX_EPOCH 25"
TWO_EPOCHS = "OPTIM.MAX_EPOCH 2 OPTIM.WARMUP_EPOCH 0 TRAINER.PROMPTSRC.GPA_MEAN 2"
# Each row is a trainer and its KEY VALUE pairs. Rows are compared with the first of their group.
TABLES = {
    "ablation": [
        {
            "The centred variant": ("SAS", ""),
            "Zero-shot": ("ZeroshotCLIP", ""),
            "Without SAS": ("SAS", NO_SAS),
            "Core attributes alone": ("SAS", f"{SAS}DESCRIBED_BY core"),
            "The recipe: core attributes, no centring": ("SAS", f"{SAS}DESCRIBED_BY core {SAS}CENTRING 0"),
            "Without the spurious attributes": ("SAS", f"{SAS}DESCRIBED_BY nonspurious"),
            "Without descriptions": ("SAS", f"{SAS}DESCRIBE_CLASSES False"),
            "Without descriptions or centring": ("SAS", f"{SAS}DESCRIBE_CLASSES False {SAS}CENTRING 0"),
            "Without centring": ("SAS", f"{SAS}CENTRING 0"),
            "Without the discriminant": ("SAS", f"{SAS}DISCRIMINANT 0"),
            "Without the anchor": ("SAS", f"{SAS}ANCHOR 0"),
            "Without tuning the tower": ("SAS", "OPTIM.LR 0 OPTIM.MAX_EPOCH 3"),
        }
    ],
    "learners": [
        {title: (trainer, f"{pairs} {NO_SAS}"), f"{title} with SAS": (trainer, f"{pairs} {SAS}LAMBDA 2")}
        for title, trainer, pairs in [
            ("Tower", "SAS", ""),
            *((name, name, CENTRE_ONLY) for name in ("CLIPAdapter", "CoOp", "KgCoOp")),
            ("CoCoOp", "CoCoOp", "INPUT.TRANSFORMS ['normalize']"),
            ("MaPLe", "MaPLe", ""),
            ("PromptSRC", "PromptSRC", f"{CENTRE_ONLY} {TWO_EPOCHS}"),
        ]
    ],
}
dataset_named = cache(load_benchmark)


class Silent(Host):
    def log(self, line):
        pass


@cache
def shared_encoder(name):
    return Encoder(load_backbone(name))


def config_of(trainer, pairs, seed):
    values = read_config_file(find_config(None, trainer)) | {"TRAINER.NAME": trainer, "SEED": seed}
    return translate(values | read_pairs(f"{CENTRED} {pairs}".split()))


def prepared(dataset, name, settings, out):
    experiment = experiment_on(dataset, name, Path(out), settings, Silent())
    experiment.load_encoder = partial(shared_encoder, settings.backbone)
    return experiment


def probed(dataset, name, settings, out):
    """SAP's picks, which every row of a seed shares."""
    experiment = prepared(dataset, name, settings.changed(learner="head", learner_option={}, sas_weight=1), out)
    run_stages(experiment, RunFolder(experiment.out), "probe")
    return experiment


def trained(experiment):
    """The classifier. The stages before training run as well."""
    run_stages(experiment, RunFolder(experiment.out), "pseudo")
    treatments = Treatments(experiment)
    if treatments.allows("training"):
        phase = build_phase(treatments, treatments.exact_recipe())
        fit(phase.objective, phase.batches, phase.optimiser, log=experiment.host.log)
    return classifier_of(experiment)


def correct(classifier, samples):
    return classifier.labels([each.path for each in samples]) == torch.tensor([each.label for each in samples])


def least_showing(probe, samples):
    """[samples], bool: in each class with the highest SCR, the half that is farthest from its spurious words."""
    labels, chosen = torch.tensor([each.label for each in samples]), torch.zeros(len(samples), dtype=torch.bool)
    for name in probe.shielded_classes:
        rows = (labels == probe.dataset.class_names.index(name)).nonzero()[:, 0]
        features = probe.encoder.features([samples[row].path for row in rows], probe.view)
        shown = (features @ attribute_vectors(probe.encoder.backbone, probe.spurious.spurious[name]).T).mean(1)
        chosen[rows[shown.argsort()[: len(rows) // 2]]] = True
    return chosen


def base_and_new(name, root, config, per_class, scratch):
    whole, settings = dataset_named(name, root), config.settings
    scored = draw_shots(replace(whole, train=whole.splits[config.job.test_split]), per_class, 0).train
    shots = replace(draw_shots(whole, SHOTS, settings.seed), test=scored)
    base, new = (subsample_classes(shots, half) for half in ("base", "new"))
    probe = probed(base, name, settings, scratch / "probe")
    if settings.learner_option.get("described_by") == "nonspurious":
        settings = settings.changed(spurious_attributes=probe.spurious_path)
    classifier = trained(prepared(base, name, settings, scratch / "base"))
    on_new = prepared(replace(new, train=()), name, settings, scratch / "new")
    on_new.learner.load_state_dict(classifier.learner.state_dict())
    on_base = correct(classifier, base.test)
    parts = on_base, correct(classifier_of(on_new), new.test), on_base[least_showing(probe, base.test)]
    return [100 * part.double().mean().item() for part in parts]


def saved_or_run(out, key, run):
    path = out / f"{digest_of(key)}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            write_json(path, run(Path(scratch)))
    return read_json(path)


def paired(figures, reference):
    """The mean difference, and half the width of its 95% t interval over the seeds."""
    gains = [one - other for one, other in zip(figures, reference, strict=True)]
    half = f" ± {t.ppf(0.975, len(gains) - 1) * stdev(gains) / len(gains) ** 0.5:.1f}" if len(gains) > 1 else ""
    return f"{fmean(gains):+.1f}{half}"


def main(
    data: Path,
    out: Path,
    table: Literal["ablation", "learners"] = "ablation",
    dataset: list[str] = ("eurosat", "ucf101"),
    row: list[str] = (),
    seeds: int = 3,
    per_class: int = typer.Option(0, help="Score only this many images a class, the same in every run."),
    opts: str = typer.Option("", help="KEY VALUE pairs for every run, such as 'TEST.SPLIT val'."),
) -> None:
    def figures(name, trainer, pairs, seed):
        config = config_of(trainer, f"{pairs} {opts}", seed)
        key = [name, per_class, config.recorded]
        base, new, least = saved_or_run(out, key, lambda folder: base_and_new(name, data, config, per_class, folder))
        return base, new, harmonic_mean([base, new]), least

    print("| Dataset | Row | Base | New | HM | Change | Least showing | Change |\n" + "|---" * 8 + "|")
    for name in dataset:
        for group in TABLES[table]:
            titles, first = [title for title in group if not row or title.startswith(tuple(row))], None
            for title in dict.fromkeys([next(iter(group)), *titles] if titles else []):
                runs = [figures(name, *group[title], seed) for seed in range(1, seeds + 1)]
                base, new, harmonic, least = zip(*runs, strict=True)
                changes = [paired(*pair) for pair in zip((harmonic, least), first, strict=True)] if first else ["", ""]
                first, means = first or (harmonic, least), [fmean(base), fmean(new)]
                cells = [f"{number:.1f}" for number in (*means, harmonic_mean(means), fmean(least))]
                print("|", " | ".join([name, title, *cells[:3], changes[0], cells[3], changes[1]]), "|", flush=True)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
