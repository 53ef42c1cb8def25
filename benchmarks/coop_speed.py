"""Base-to-new jobs and training steps beside a plain CoOp, on the fastest device there is.

python benchmarks/coop_speed.py DATA IMAGENET_CLASSNAMES.txt [--part job --part sas --part imagenet]

DATA holds Caltech101 and EuroSAT in CoOp's layout. Only the first dataset's cold job is run; it gets an empty cache.
All else uses the usual cache, and fills it first, untimed, if need be.
"""

import os
import resource
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
import typer
from plain_coop import BATCH_SIZE, PlainCoOp, repeats_on, seconds

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import CENTRE, Encoder
from despur.backbone.hardware import choose_device, choose_dtype
from despur.compat.coop.config import find_config, read_config_file, read_pairs
from despur.compat.coop.data import load_shots
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.translation import translate
from despur.data.dataset import Dataset
from despur.errors import plain_errors
from despur.experiment.steps import build_phase
from despur.experiment.treatments import Treatments
from despur.files import read_json, read_text
from despur.learners.base import Task
from despur.learners.objective import Objective
from despur.learners.prompts import PromptLearner, PromptSettings
from despur.training.batches import Batch
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings

CONFIG = "vit_b16_ep25"
SCRIPTS = Path(__file__).parents[1] / "scripts" / "SAS"
DEVICE = choose_device()
DEFAULT_DTYPE = choose_dtype(DEVICE)
DTYPES = {"fp32": torch.float32} | ({"bf16": DEFAULT_DTYPE} if torch.bfloat16 == DEFAULT_DTYPE else {})
TIMED_IMAGES, TIMED_NAMES, TIMED_EPOCHS = 128, 50, 2


def splits(job):
    return [load_shots(job.dataset, job.root, job.shots, 1, part) for part in ("base", "new")]


def run_scripts(job, pairs, cache=None):
    """Seconds for both scripts, from process start to exit, and the two accuracies."""
    with tempfile.TemporaryDirectory() as out:
        env = os.environ | {"DATA": job.root, "OUTPUT": out, "TRAINER": "CoOp", "OPTS": " ".join(pairs)}
        env |= {"DESPUR_CACHE": cache} if cache else {}

        def both():
            for script in ("base2new_train.sh", "base2new_test.sh"):
                command = ["bash", SCRIPTS / script, job.dataset, "1", CONFIG]
                subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

        taken = seconds(both)
        found = [next(Path(out).glob(f"*/{part}/**/results.json")) for part in ("train_base", "test_new")]
        return taken, " / ".join(f"{read_json(path)['accuracy']:.1f}" for path in found)


def time_job(baseline, config, pairs, run_cold):
    job, epochs = config.job, config.values["OPTIM.MAX_EPOCH"]
    base, new = splits(job)
    steps = epochs * max(len(base.train) // BATCH_SIZE, 1)
    tested = len(base.test) + len(new.test)
    plain = {}
    for name, dtype in DTYPES.items():
        images, texts = baseline.step_seconds(base.class_words, dtype, 2 if run_cold else 1)
        plain[name] = steps * (images + texts) + tested * images / BATCH_SIZE
        print(f"{job.dataset}, baseline in {name}: {images + texts:.3g} s a step, {plain[name]:.0f} s computed")

    if run_cold:
        with tempfile.TemporaryDirectory() as cache:
            (cold, accuracy), (warm, _) = run_scripts(job, pairs, cache), run_scripts(job, pairs, cache)
    else:
        _, (warm, accuracy) = run_scripts(job, pairs), run_scripts(job, pairs)
        encoder = Encoder(load_backbone(job.backbone))
        items = [(sample.path, CENTRE) for sample in base.test[:TIMED_IMAGES]]
        each = seconds(lambda: list(encoder.encode(items)), 2) / len(items)
        cold = warm + each * (tested + len(base.train) * min(config.settings.cached_views, epochs))
    for label, ours in (("cold" if run_cold else "cold (computed)", cold), ("warm", warm)):
        ratios = ", ".join(f"{total / ours:.1f}x the baseline in {name}" for name, total in plain.items())
        print(f"{job.dataset}, {label}: {ours:.0f} s, {ratios}; base / new {accuracy}")


def phase_of(values, dataset):
    """Earlier stages are run unless the output folder holds them."""
    host = CoOpHost(translate(values), dataset, lambda line: None)
    host.check_training()
    host.claim_folder()
    host.advance("groups")
    treatments = Treatments(host.experiment)
    return build_phase(treatments, treatments.exact_recipe())


def time_sas(config, label):
    """Set-up, and the epochs in turn, so that a change in the machine's load falls on both sides."""
    (base, _), count = splits(config.job), config.values["OPTIM.MAX_EPOCH"]
    # A cached row costs the same, whichever view it shows.
    values = config.values | {"INPUT.TRANSFORMS": ("normalize",), "TRAINER.SAS.CLASS_FRACTION": 1.0}
    with tempfile.TemporaryDirectory() as out:
        shielded = values | {"OUTPUT_DIR": f"{out}/sas"}
        phase_of(shielded, base)  # probing and mining are not timed
        phases, set_up = [], []
        for side in (values | {"OUTPUT_DIR": f"{out}/plain", "TRAINER.SAS.LAMBDA": 0.0}, shielded):
            set_up.append(seconds(lambda side=side: phases.append(phase_of(side, base))))
        rounds = [
            [seconds(lambda p=p: fit(p.objective, p.batches, p.optimiser, count - 1, log=str)) for p in phases]
            for _ in range(1 + TIMED_EPOCHS)
        ]
    epochs = [min(side) for side in zip(*rounds, strict=True)]
    totals = [start + count * epoch for start, epoch in zip(set_up, epochs, strict=True)]
    print(
        f"{config.job.dataset}, {label}, SAS on all classes ({len(phases[1].objective.sas.owners)} categories): a step "
        f"{epochs[0] / len(phases[0].batches):.4f} s, {epochs[1] / epochs[0] - 1:+.0%} with SAS; "
        f"set-up and all epochs {totals[0]:.1f} s computed, {totals[1] / totals[0] - 1:+.0%} with SAS"
    )


def our_step(backbone_name, class_words, precision):
    """Seconds for a step on cached features, and the peak memory of the process or of its GPU, in GB."""
    backbone = load_backbone(backbone_name, precision=precision)
    task = Task.on(Encoder(backbone), Dataset(Path(), tuple(class_words), tuple(class_words), ()))
    method = Objective(PromptLearner(task, PromptSettings())).to(DEVICE)
    optimiser = Optimiser(method.learner, OptimSettings(name="sgd", lr=0.002))
    rows, features = torch.arange(BATCH_SIZE, device=DEVICE), torch.randn(BATCH_SIZE, backbone.dim, device=DEVICE)
    batch = Batch(torch.nn.functional.normalize(features), rows % len(class_words), rows)
    taken = seconds(lambda: optimiser.step(method(batch)["loss"]), repeats_on(DEVICE, 3))
    if DEVICE.type == "cuda":
        return taken, torch.cuda.max_memory_allocated() / 1e9
    # ru_maxrss would count the parent's memory at the fork.
    status = Path("/proc/self/status")
    if status.exists():
        return taken, int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def time_imagenet(baseline, backbone_name, names_file):
    """The baseline's text tower needs tens of gigabytes, so a CPU times it on some names; all cost it the same."""
    names = [line.split(maxsplit=1)[1] for line in read_text(names_file).splitlines() if line.strip()]
    plain, timed = {}, names[:TIMED_NAMES] if DEVICE.type == "cpu" else names
    for precision, dtype in DTYPES.items():
        images, texts = baseline.step_seconds(timed, dtype)
        plain[precision] = images + texts * len(names) / len(timed)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            ours, gigabytes = pool.submit(our_step, backbone_name, names, precision).result()
        ratios = ", ".join(
            f"{total / ours:.1f}x the baseline in {name} ({total:.3g} s)" for name, total in plain.items()
        )
        print(f"{len(names):,} names in {precision}: {ours:.3g} s a step, {gigabytes:.1f} GB, {ratios}")


def main(
    data: Path,
    imagenet_names: Path,
    part: list[str] = ("job", "sas", "imagenet"),
    dataset: list[str] = ("caltech101", "eurosat"),
    opts: str = typer.Option("", help="KEY VALUE pairs for every run, separated by spaces."),
) -> None:
    pairs = opts.split()

    def job(trainer, name, config_of=None):
        own = {"DATASET.ROOT": str(data.resolve()), "DATASET.NAME": name, "DATASET.NUM_SHOTS": 16, "SEED": 1}
        own |= {"DATASET.SUBSAMPLE_CLASSES": "base", "TRAINER.NAME": trainer}
        return translate(read_config_file(find_config(CONFIG, config_of or trainer)) | own | read_pairs(pairs))

    backbone_name = job("CoOp", dataset[0]).job.backbone
    print(f"{backbone_name} on {DEVICE}, {torch.get_num_threads()} threads, default precision {DEFAULT_DTYPE}")
    baseline = PlainCoOp(backbone_name, DEVICE)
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
