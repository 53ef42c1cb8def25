"""Accuracy and findings of `despur run` with its defaults. Each run is given class folders alone.

    python benchmarks/yardstick.py DATA WORK [--table natural|planted|shuffled] [--scored test] [--backbone NAME]

docs/results.md gives DATA's layout. Features are cached, so only the first pass is slow. Compare designs with the
default, `--scored validation`.
"""

import argparse
import csv
import json
import random
import re
import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import mean, stdev

import natural
import planted
import torch

import despur
from despur.backbone import object_views
from despur.experiment import experiment
from despur.experiment.saved_model import read_classifier
from despur.experiment.settings import Settings

MODELS = ("zero-shot", "plain", "shielded")
SHUFFLED = ("Waterbirds, 16 shots", "Wolves", "X-rays", "Office-Caltech", "Imagenette", "DTD", "CelebA, age by sex")


def planted_sets(work):
    birds = partial(planted.birds, work=work)
    kinds = [kind for kind in planted.KINDS if kind != "none"]
    return {
        **{
            f"{kind}, {share:.0%}": partial(birds, kinds=[kind], correlation=share)
            for kind in kinds
            for share in (0.95, 1)
        },
        "watermark and blur, 95%": partial(birds, kinds=["watermark", "blur"], correlation=0.95),
        "nothing": partial(birds, kinds=["none"], correlation=1),
        "watermark in 3 of 100 classes": partial(planted.few_of_many, work=work),
    }


def write_dataset(folder, train, scored):
    """Links with plain names, so that no path tells a run where an image came from."""
    rows = [["path", "label", "split", "group"]]
    for split, photos in (("train", train), ("test", scored)):
        for number, photo in enumerate(photos):
            path = Path(split, photo.label, f"{number:05}{photo.path.suffix}")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(photo.path)
            rows.append([path, photo.label, split, (photo.group or "all") if split == "test" else ""])
    with (folder / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "data.csv"


def calibration_error(logits, labels, bins=15):
    """Expected calibration error: how far confidence lies from accuracy, in bins of equal width."""
    confidences, answers = logits.softmax(1).max(1)
    places = (confidences * bins).long().clamp(max=bins - 1)
    return float(places.bincount(confidences - (answers == labels).float()).abs().sum() / len(labels))


def calibration_errors(table, folder, options):
    """Of the saved model on the scored images: without its temperature, and with it."""
    run = experiment.Experiment(table, folder, Settings(**options))  # its encoders find the run's cached features
    classifier = read_classifier(folder / "model", run.task, lambda name: run.object_encoder)
    logits = torch.cat(list(classifier.logits([sample.path for sample in run.dataset.test])))
    labels = torch.tensor([sample.label for sample in run.dataset.test])
    return [calibration_error(logits / temperature, labels) for temperature in (1, classifier.temperature)]


def measure(photos, args, seed):
    options = {"seed": seed, "backbone": args.backbone, "object_backbone": args.object_backbone}
    with tempfile.TemporaryDirectory() as scratch:
        if args.table == "shuffled":
            labels = random.Random(seed).sample([photo.label for photo in photos["train"]], len(photos["train"]))
            train = [photo._replace(label=label) for photo, label in zip(photos["train"], labels, strict=True)]
            return despur.scan(write_dataset(Path(scratch), train, []), **options).results
        table = write_dataset(Path(scratch, "data"), photos["train"], photos[args.scored])
        results = despur.run(table, Path(scratch, "run"), **options).results
        results["calibration_errors"] = calibration_errors(table, Path(scratch, "run"), options)
    words = [(name, word) for finding in results["findings"] for name, own in finding["words"].items() for word in own]
    named = [
        any(name == said and part in word for said, word in words for part in parts)
        for name, parts in photos.get("words", ())
    ]
    return results | {"named": named}


def table_row(name, runs):
    if not runs[0]["models"]:
        return [name, f"{sum(bool(run['findings']) for run in runs)} of {len(runs)}"]
    cells = [name]
    for model in MODELS:
        worst, means = (
            [100 * run["models"][model][score]["accuracy"] for run in runs] for score in ("worst_group", "mean")
        )
        spread = f" ± {stdev(worst):.1f}" if model == "shielded" and len(runs) > 1 else ""
        cells.append(f"{mean(worst):.1f}{spread} / {mean(means):.1f}")
    before, after = (100 * mean(errors) for errors in zip(*(run["calibration_errors"] for run in runs), strict=True))
    cells.append(f"{before:.1f} → {after:.1f}")
    firsts = [
        f"{run['findings'][0]['suspect']}, {run['findings'][0]['grade']}" if run["findings"] else "none" for run in runs
    ]
    cells.append(
        "; ".join(first + f" ({firsts.count(first)})" * (len(set(firsts)) > 1) for first in dict.fromkeys(firsts))
    )
    named = [each for run in runs for each in run["named"]]
    return cells + [f"{sum(named)} of {len(named)}"] * bool(named)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--table", choices=["natural", "planted", "shuffled"], default="natural")
    parser.add_argument("--scored", choices=["validation", "test"], default="validation")
    parser.add_argument("--backbone")
    parser.add_argument("--object-backbone")
    parser.add_argument("--sets", default="", help="only the sets whose names match")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    # Weights are loaded once, and not for every run.
    experiment.load_backbone = cache(experiment.load_backbone)
    object_views.load_object_backbone = cache(object_views.load_object_backbone)

    sets = {
        "natural": natural.SETS,
        "planted": planted_sets(args.work),
        "shuffled": {name: natural.SETS[name] for name in SHUFFLED},
    }[args.table]
    print(
        "| Set | Runs with a finding |"
        if args.table == "shuffled"
        else "| Set | Zero-shot | Plain probe | despur | ECE | First finding |"
    )
    for name in filter(partial(re.search, args.sets), sets):
        runs = [measure(sets[name](args.data, seed), args, seed) for seed in args.seeds]
        with (args.work / "runs.jsonl").open("a") as log:
            for seed, run in zip(args.seeds, runs, strict=True):
                print(
                    json.dumps({"set": name, "seed": seed, "table": args.table, "backbone": args.backbone, **run}),
                    file=log,
                )
        print("| " + " | ".join(table_row(name, runs)) + " |", flush=True)


if __name__ == "__main__":
    main()
