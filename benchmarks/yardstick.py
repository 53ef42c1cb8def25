"""Accuracy of `despur run` with its defaults, on sets with and without a shortcut. No run sees a group label.

    python benchmarks/yardstick.py WATERBIRDS COOP_DATA WORK [--scored test] [--backbone ViT-B/32] [--sets REGEX]

Settings are chosen with `--scored validation`, which leaves out the sets marked as reserved.
"""

import argparse
import json
import random
import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, stdev

import torch
from planted import KINDS, animal_photos, bird_photos, write_planted

from despur.attributes.findings import Findings
from despur.attributes.vocabulary import load_vocabulary
from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.data.dataset import DEFAULT_TEMPLATE
from despur.data.load import load_dataset
from despur.data.sampling import draw_shots
from despur.evaluation.accuracy import score
from despur.pipeline import discovery
from despur.pipeline.material import PSEUDO, Material
from despur.pipeline.plan import make_plan
from despur.pipeline.settings import RunSettings
from despur.pseudo.categories import find_pseudo_images, pseudo_categories
from despur.pseudo.crops import mine_crops
from despur.training.head_fit import Recipe, Shielding

RESERVED = ("noise", "Caltech101")


@dataclass(frozen=True)
class GivenMaterial(Material):
    whole: object = None
    encoder: object = None


def datasets(args, seed):
    """Each set's name, its data, the same with unbiased training data, and the words that name its shortcuts."""

    def scored(dataset):
        return replace(dataset, val=(), test=dataset.test if args.scored == "test" else dataset.val)

    def waterbirds(shots):
        whole = scored(load_dataset(args.waterbirds))
        train = draw_shots(whole, shots, seed).train
        return replace(whole, train=tuple(replace(sample, group=None) for sample in train)), None, None

    def benchmark(folder, shots, every, most_scored):
        whole = scored(load_dataset(args.coop / folder))
        kept = {label: number for number, label in enumerate(range(0, len(whole.class_names), every))}
        train, test = (
            tuple(replace(s, label=kept[s.label]) for s in part if s.label in kept)
            for part in (whole.train, whole.test)
        )
        names, words = (tuple(own[label] for label in kept) for own in (whole.class_names, whole.class_words))
        test = draw_shots(replace(whole, train=test), most_scored, 0).train
        # As for a user's own folder: no template that says what the images are.
        dataset = replace(
            whole, class_names=names, class_words=words, train=train, test=test, template=DEFAULT_TEMPLATE
        )
        return draw_shots(dataset, shots, seed), None, None

    def planted(base, kind, correlation):
        caltech = args.coop / "caltech-101"
        photos = bird_photos(args.waterbirds) if base == "birds" else animal_photos(caltech)
        write = lambda share: write_planted(args.work / base, photos, kind, share, seed, args.scored, caltech)  # noqa: E731
        table, usual = write(correlation)
        words = {name: KINDS[kind][context] for name, context in usual.items() if context != "none"}
        return read_planted(table), read_planted(write(None)[0]) if words else None, words

    yield "Waterbirds", lambda: waterbirds(None)
    yield "Waterbirds, 16 shots", lambda: waterbirds(16)
    for base in ("birds", "animals"):
        for kind in [kind for kind in KINDS if kind != "none"]:
            for correlation in (0.95, 1.0):
                yield f"{base}, {kind}, {correlation:.0%}", lambda b=base, k=kind, c=correlation: planted(b, k, c)
        yield f"{base}, clean", lambda b=base: planted(b, "none", 1.0)
    yield "EuroSAT, clean", lambda: benchmark("eurosat", 32, 1, 60)
    yield "Caltech101 (20 classes), clean", lambda: benchmark("caltech-101", 16, 5, 25)


def read_planted(table):
    dataset = load_dataset(table)
    assert not any(sample.group for sample in dataset.train)
    return dataset


def prepare(dataset, encoder, args, seed, stages):
    out = args.work / "run"
    shutil.rmtree(out, ignore_errors=True)
    run = GivenMaterial(dataset.root, out, RunSettings(backbone=args.backbone, seed=seed), dataset, encoder)
    if stages:
        discovery.make_attributes(run, out)
        discovery.make_findings(run, out)
        discovery.make_pseudo_images(run, out, set())
    else:
        Findings({name: [] for name in dataset.class_names}).save(out / "spurious_attrs.json")
    discovery.make_groups(run, out)
    return run, make_plan(run)


def sas_problem(run, plan, attributes):
    """The plan's problem with L_pse on other attributes."""
    folder = run.out / f"other-{PSEUDO}"
    mine_crops(run.encoder, run.dataset, attributes, folder)
    pseudo = pseudo_categories(run.encoder.backbone, run.dataset.class_names, find_pseudo_images(folder, attributes))
    shielding = pseudo and Shielding(
        pseudo.loss, run.encoder.features(pseudo.paths), pseudo.labels, run.settings.sas_weight
    )
    return replace(plan.problem, shielding=shielding)


def ablations(run, plan, seed):
    """Each adds to the same anchored head, with the anchor and penalty that the run chose."""
    bare = Recipe(plan.shielded.anchor, plan.shielded.penalty)
    spurious, draw = run.findings.spurious, random.Random(seed)
    # More than SAP names, since most words are in no crop and so have no pseudo images.
    by_chance = {name: draw.sample(list(load_vocabulary()), 40) for name, own in spurious.items() if own}
    yield "anchored head, no SAS", plan.problem, bare
    yield "+ SAS on random attributes", sas_problem(run, plan, by_chance), replace(bare, sas=True)
    yield "+ SAS, 10% of classes", plan.problem, replace(bare, sas=True)
    yield "+ SAS, all classes", sas_problem(run, plan, spurious), replace(bare, sas=True)
    yield "+ inferred groups", plan.problem, replace(bare, balance=True)
    yield "+ groups, swaps", plan.problem, replace(bare, balance=True, swaps=True)
    yield "+ erasure", plan.problem, replace(bare, erase=True)
    yield "+ groups, swaps, erasure", plan.problem, replace(bare, balance=True, swaps=True, erase=True)


def measure(load, encoder, args, seed):
    dataset, unbiased, words = load()
    run, plan = prepare(dataset, encoder, args, seed, stages=True)
    labels = torch.tensor([sample.label for sample in run.dataset.test])
    groups = [(sample.label, sample.group) for sample in run.dataset.test]

    def scores(logits):
        scored = score((logits.argmax(1) == labels).tolist(), groups)
        return 100 * scored.worst.value, 100 * scored.mean.value

    features, spurious = run.scored_features, run.findings.spurious
    models = {"zero-shot": scores(features @ plan.problem.zero_shot.T)}
    models["plain"] = scores(plan.problem.solve(plan.rows, plan.plain)(features))
    models["despur"] = scores(plan.problem.solve(plan.rows, plan.shielded)(features))
    if args.ablations and plan.problem.eraser is not None:
        models |= {
            name: scores(problem.solve(plan.rows, recipe)(features))
            for name, problem, recipe in ablations(run, plan, seed)
        }
    if unbiased:
        _, fair = prepare(unbiased, encoder, args, seed, stages=False)
        models["unbiased"] = scores(fair.problem.solve(fair.rows, fair.plain)(features))
    named = [any(word in each for each in spurious[name][:3] for word in own) for name, own in (words or {}).items()]
    claimed = sum(map(bool, spurious.values()))
    return {"models": models, "named": named, "claimed": claimed, "recipe": str(plan.shielded), "spurious": spurious}


def spread(values):
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def print_tables(records):
    print("| Set | Zero-shot | Plain probe | despur | Unbiased data | Gain share | Named |\n|" + "---|" * 7)
    ablated = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for name, runs in records.items():
        worst = {
            model: [run["models"][model][0] for run in runs if model in run["models"]] for model in runs[0]["models"]
        }
        means = {model: mean(run["models"][model][1] for run in runs if model in run["models"]) for model in worst}
        shown = {model: spread(values if model == "despur" else [mean(values)]) for model, values in worst.items()}
        models = "zero-shot", "plain", "despur", "unbiased"
        cells = [f"{shown[model]} / {means[model]:.1f}" if model in worst else "" for model in models]
        gap = mean(worst.get("unbiased", worst["plain"])) - mean(worst["plain"])
        share = f"{(mean(worst['despur']) - mean(worst['plain'])) / gap:.0%}" if gap > 2 else ""
        named = [each for run in runs for each in run["named"]]
        claims = f"{sum(named)} of {len(named)}" if named else f"{sum(run['claimed'] for run in runs)} claimed"
        print("| " + " | ".join([name, *cells, share, claims]) + " |")
        column = name if name.startswith("Waterbirds") else "Planted, " + name.split()[-1]
        for seed, run in enumerate(runs):
            for model, (value, _) in run["models"].items():
                if "anchored head, no SAS" in run["models"] and "clean" not in name:
                    ablated[model][column][seed].append(value)
    columns = list(ablated.get("despur", ()))
    if columns:
        print("\n| Worst group | " + " | ".join(columns) + " |\n|" + "---|" * (len(columns) + 1))
    for model, own in ablated.items():
        cells = [
            spread([mean(values) for values in own[column].values()]) if column in own else "" for column in columns
        ]
        print("| " + " | ".join([model, *cells]) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("waterbirds", "coop", "work"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--scored", choices=["validation", "test"], default="validation")
    parser.add_argument("--backbone", default="ViT-B/32")
    parser.add_argument("--sets", default="", help="only the sets whose names match")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--ablations", action="store_true")
    args = parser.parse_args()
    encoder, records = Encoder(load_backbone(args.backbone)), defaultdict(list)
    for seed in args.seeds:
        for name, load in datasets(args, seed):
            if re.search(args.sets, name) and (args.scored == "test" or not any(each in name for each in RESERVED)):
                records[name].append(measure(load, encoder, args, seed))
                with (args.work / "runs.jsonl").open("a") as log:
                    print(json.dumps({"set": name, "seed": seed, **records[name][-1]}), file=log)
    print_tables(records)


if __name__ == "__main__":
    main()
