"""Audits and repairs of ResNets. despur is given only the images that each model was trained on, and no groups.

    python benchmarks/own_model.py DATA WORK --fine-tuned FOLDER [--balanced FOLDER] [--scored test]

DATA is laid out as docs/results.md says. Each FOLDER is a timm ResNet-50 that was fine-tuned on Waterbirds, plainly or
on balanced groups. Compare designs with the default, `--scored validation`.
"""

import argparse
import re
from functools import cache
from pathlib import Path

import natural
import torch
from remembered import Remembered
from torch import nn

import despur
from despur.data.dataset import Dataset, Sample
from despur.data.images import open_image
from despur.own_model import study
from despur.training.logistic import Linear, fit_logistic, fit_probe
from despur.training.sampling import balanced_weights

FROZEN = "resnet18.a1_in1k"


def plain_head(features, labels, groups):
    """As scikit-learn's default logistic regression."""
    start = Linear(torch.zeros(int(labels.max()) + 1, features.shape[1]), torch.zeros(int(labels.max()) + 1))
    return fit_logistic(features, labels, torch.ones(len(labels)), start, 1 / len(labels))


def balanced_head(features, labels, groups):
    """On as many images of each group as the smallest has."""
    rows = torch.cat([(groups == each).nonzero()[: groups.bincount().min(), 0] for each in groups.unique()])
    return plain_head(features[rows], labels[rows], groups[rows])


def encoded(body, photos, names):
    batches = (photos[start : start + 128] for start in range(0, len(photos), 128))
    features = [body(torch.stack([body.preprocess(open_image(each.path)) for each in batch])) for batch in batches]
    groups = sorted({(each.label, each.group) for each in photos})
    return (
        torch.cat(features),
        torch.tensor([names.index(each.label) for each in photos]),
        torch.tensor([groups.index((each.label, each.group)) for each in photos]),
    )


def scores(head, features, labels, groups):
    by_group = groups.bincount((head(features).argmax(1) == labels).float()) / groups.bincount()
    return f"{100 * by_group.min():.1f} / {100 * by_group.mean():.1f}"


def measure(name, network, fit_head, args):
    photos, body = natural.SETS[name](args.data, 0), remembered(network, args.work)
    names = tuple(sorted({each.label for each in photos["train"]}))
    features, labels, groups = train = encoded(body, photos["train"], names)
    fitted = fit_head(*train) if fit_head else body.own_head()
    head = nn.Linear(features.shape[1], len(names))
    head.load_state_dict({"weight": fitted.weight, "bias": fitted.bias})

    samples = tuple(Sample(str(each.path), names.index(each.label)) for each in photos["train"])
    out = args.work / "-".join(re.findall(r"\w+", f"{name} {Path(network).name} {fit_head and fit_head.__name__}"))
    model = nn.Sequential(body, head)
    result = despur.repair(model, Dataset(args.data, names, names, samples), out, preprocess=body.preprocess)

    harmful = [
        f"{each['suspect']} ({', '.join(words[0] for words in each['words'].values())})"
        for each in result.findings
        if each["grade"] == "harmful"
    ]
    scored = encoded(body, photos[args.scored], names)
    with_groups = fit_probe(features, labels, balanced_weights(groups), len(names), 1.0)
    repaired = scores(result.model[1], *scored) if result.is_repaired else "unchanged"
    return ["; ".join(harmful) or "none", scores(head, *scored), repaired, scores(with_groups, *scored)]


@cache
def remembered(network, work):
    return Remembered(network, work / "features" / Path(network).name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work", "--fine-tuned", "--balanced"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--scored", choices=["validation", "test"], default="validation")
    parser.add_argument("--models", default="", help="only the rows whose names match")
    args = parser.parse_args()
    study.load_backbone = cache(study.load_backbone)  # once, and not for every row

    tuned = {"fine-tuned plainly": args.fine_tuned, "fine-tuned on balanced groups": args.balanced}
    cases = [
        ("Waterbirds", f"ResNet-50, {how}", f"local-dir:{folder}", None) for how, folder in tuned.items() if folder
    ]
    for name in ("Waterbirds", "CelebA, blond hair"):
        cases += [(name, "ResNet-18, plain head", FROZEN, plain_head)]
        cases += [(name, "ResNet-18, head on balanced groups", FROZEN, balanced_head)]
    cases += [("Imagenette", "ResNet-18, plain head", FROZEN, plain_head)]
    print("| Set | Model | Harmful findings | As given | Repaired | Refitted with true groups |")
    for name, model, network, fit_head in cases:
        if re.search(args.models, f"{name} {model}"):
            print("| " + " | ".join([name, model, *measure(name, network, fit_head, args)]) + " |", flush=True)


if __name__ == "__main__":
    main()
