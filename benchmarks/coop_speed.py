"""Base-to-new jobs and training steps beside a plain CoOp, on the CPU.

python benchmarks/coop_speed.py DATA IMAGENET_CLASSNAMES.txt [--part job --part sas --part imagenet]

DATA holds Caltech101 and EuroSAT in CoOp's layout. Only the first dataset's cold job is run; it gets an empty cache.
All else uses the usual cache, and fills it first, untimed, if need be.
"""

import os
import resource
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch
import typer
from plain_coop import BATCH_SIZE, PlainCoOp, seconds

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import CENTRE, Encoder
from despur.backbone.hardware import choose_dtype
from despur.compat.coop.config import find_config, read_config_file, read_pairs, to_settings
from despur.compat.coop.data import load_shots
from despur.compat.coop.experiment import Experiment
from despur.errors import plain_errors
from despur.files import read_json, read_text
from despur.learners.objective import Objective
from despur.learners.prompts import PromptLearner
from despur.learners.settings import LearnerSettings
from despur.shortcuts.attributes.spurious import read_spurious
from despur.shortcuts.pseudo.folder import pseudo_images
from despur.training.batches import Batch
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings

CONFIG = "vit_b16_ep25"
SCRIPTS = Path(__file__).parents[1] / "scripts" / "SAS"
DEFAULT_DTYPE = choose_dtype(torch.device("cpu"))
DTYPES = {"fp32": torch.float32} | ({"bf16": DEFAULT_DTYPE} if torch.bfloat16 == DEFAULT_DTYPE else {})
TIMED_IMAGES, TIMED_NAMES, TIMED_EPOCHS = 128, 50, 2


def settings_for(trainer, pairs):
    return to_settings(read_config_file(find_config(CONFIG, trainer)) | read_pairs(["TRAINER.NAME", trainer, *pairs]))


def splits(settings):
    return [load_shots(settings.dataset, settings.root, settings.shots, 1, part) for part in ("base", "new")]


def run_scripts(settings, pairs, cache=None):
    """Seconds for both scripts, from process start to exit, and the two accuracies."""
    with tempfile.TemporaryDirectory() as out:
        env = os.environ | {"DATA": settings.root, "OUTPUT": out, "TRAINER": "CoOp", "OPTS": " ".join(pairs)}
        env |= {"DESPUR_CACHE": cache} if cache else {}

        def both():
            for script in ("base2new_train.sh", "base2new_test.sh"):
                command = ["bash", SCRIPTS / script, settings.dataset, "1", CONFIG]
                subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

        taken = seconds(both)
        found = [next(Path(out).glob(f"*/{part}/**/results.json")) for part in ("train_base", "test_new")]
        return taken, " / ".join(f"{read_json(path)['accuracy']:.1f}" for path in found)


def time_job(baseline, settings, pairs, run_cold):
    base, new = splits(settings)
    steps = settings.optim.max_epoch * max(len(base.train) // BATCH_SIZE, 1)
    tested = len(base.test) + len(new.test)
    plain = {}
    for name, dtype in DTYPES.items():
        images, texts = baseline.step_seconds(base.class_words, dtype, 2 if run_cold else 1)
        plain[name] = steps * (images + texts) + tested * images / BATCH_SIZE
        print(f"{settings.dataset}, baseline in {name}: {images + texts:.2f} s a step, {plain[name]:.0f} s computed")

    if run_cold:
        with tempfile.TemporaryDirectory() as cache:
            (cold, accuracy), (warm, _) = run_scripts(settings, pairs, cache), run_scripts(settings, pairs, cache)
    else:
        _, (warm, accuracy) = run_scripts(settings, pairs), run_scripts(settings, pairs)
        encoder = Encoder(load_backbone(settings.backbone, "cpu"))
        items = [(sample.path, CENTRE) for sample in base.test[:TIMED_IMAGES]]
        each = seconds(lambda: list(encoder.encode(items)), 2) / len(items)
        cold = warm + each * (tested + len(base.train) * min(settings.cached_views, settings.optim.max_epoch))
    for label, ours in (("cold" if run_cold else "cold (computed)", cold), ("warm", warm)):
        ratios = ", ".join(f"{total / ours:.1f}x the baseline in {name}" for name, total in plain.items())
        print(f"{settings.dataset}, {label}: {ours:.0f} s, {ratios}; base / new {accuracy}")


def time_sas(settings, label):
    """Set-up, and the epochs in turn, so that a change in the machine's load falls on both sides."""
    base, _ = splits(settings)
    settings = replace(settings, transforms=("normalize",))  # a cached row costs the same, whichever view it shows
    with tempfile.TemporaryDirectory() as out:
        settings = replace(settings, output_dir=out, shield=replace(settings.shield, class_fraction=1.0))
        next(Experiment(settings, base, lambda line: None).stages())
        given = replace(
            settings.shield, spurious_attr_path=f"{out}/spurious_attrs.json", pseudo_imgs_dir=f"{out}/pseudo_imgs"
        )
        drop_attributes_without_images(given, base)
        stages, set_up = [], []
        for shield in (replace(given, weight=0.0), given):
            job = replace(settings, shield=shield)
            set_up.append(seconds(lambda job=job: stages.append(next(Experiment(job, base, lambda _: None).stages()))))
        last = settings.optim.max_epoch - 1
        rounds = [
            [seconds(lambda s=s: fit(s.method, s.batches, s.optimiser, last, log=lambda _: None)) for s in stages]
            for _ in range(1 + TIMED_EPOCHS)
        ]
    epochs = [min(side) for side in zip(*rounds, strict=True)]
    totals = [start + settings.optim.max_epoch * epoch for start, epoch in zip(set_up, epochs, strict=True)]
    print(
        f"{settings.dataset}, {label}, SAS on all classes ({len(stages[1].method.sas.owners)} categories): a step "
        f"{epochs[0] / len(stages[0].batches):.4f} s, {epochs[1] / epochs[0] - 1:+.0%} with SAS; "
        f"set-up and all epochs {totals[0]:.1f} s computed, {totals[1] / totals[0] - 1:+.0%} with SAS"
    )


def drop_attributes_without_images(shield, dataset):
    findings, root = read_spurious(shield.spurious_attr_path, dataset.class_names), Path(shield.pseudo_imgs_dir)
    kept = {name: [a for a in listed if pseudo_images(root, name, a)] for name, listed in findings.spurious.items()}
    replace(findings, spurious=kept).save(Path(shield.spurious_attr_path))


def our_step(backbone_name, class_words, precision):
    """Seconds for a step on cached features, and the process's peak memory in GB."""
    backbone = load_backbone(backbone_name, "cpu", precision)
    method = Objective(PromptLearner(backbone, class_words, LearnerSettings()))
    optimiser, rows = Optimiser(method.learner, OptimSettings(name="sgd", 0.002)), torch.arange(BATCH_SIZE)
    batch = Batch(torch.nn.functional.normalize(torch.randn(BATCH_SIZE, backbone.dim)), rows % len(class_words), rows)
    taken = seconds(lambda: optimiser.step(method(batch)["loss"]), 3)
    # ru_maxrss would count the parent's memory at the fork.
    status = Path("/proc/self/status")
    if status.exists():
        return taken, int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def time_imagenet(baseline, backbone_name, names_file):
    """The baseline's text tower would need tens of gigabytes, so it is timed on some names; all cost it the same."""
    names = [line.split(maxsplit=1)[1] for line in read_text(names_file).splitlines() if line.strip()]
    plain = {}
    for precision, dtype in DTYPES.items():
        images, texts = baseline.step_seconds(names[:TIMED_NAMES], dtype)
        plain[precision] = images + texts * len(names) / len(names[:TIMED_NAMES])
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            ours, gigabytes = pool.submit(our_step, backbone_name, names, precision).result()
        ratios = ", ".join(
            f"{total / ours:.1f}x the baseline in {name} ({total:.1f} s)" for name, total in plain.items()
        )
        print(f"{len(names):,} names in {precision}: {ours:.2f} s a step, {gigabytes:.1f} GB, {ratios}")


def main(
    data: Path,
    imagenet_names: Path,
    part: list[str] = ("job", "sas", "imagenet"),
    dataset: list[str] = ("caltech101", "eurosat"),
    opts: str = typer.Option("", help="KEY VALUE pairs for every run, separated by spaces."),
) -> None:
    pairs = ["USE_CUDA", "False", *opts.split()]

    def job(trainer, name, config_of=None):
        own = ["DATASET.ROOT", str(data.resolve()), "DATASET.NAME", name, "DATASET.NUM_SHOTS", "16", "SEED", "1"]
        return replace(settings_for(config_of or trainer, own + pairs), trainer=trainer, subsample="base")

    backbone_name = job("CoOp", dataset[0]).backbone
    print(f"{backbone_name}, {torch.get_num_threads()} threads, default precision {DEFAULT_DTYPE}")
    baseline = PlainCoOp(backbone_name)
    if "job" in part:
        for name in dataset:
            time_job(baseline, job("CoOp", name), pairs, run_cold=name == dataset[0])
    if "sas" in part:
        time_sas(job("SAS", dataset[0], config_of="CoOp"), "prompts")
        time_sas(job("SAS", dataset[0]), "tower")
    if "imagenet" in part:
        time_imagenet(baseline, backbone_name, imagenet_names)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
