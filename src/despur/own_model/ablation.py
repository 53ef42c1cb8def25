"""A model on parts of images: the object alone, the surroundings alone, both exchanged, and where it looks."""

import math
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from despur.backbone.encoder import WHOLE, Item
from despur.backbone.object_views import object_mask, surrounding_patches
from despur.backbone.views import View
from despur.evaluation.accuracy import Accuracy
from despur.own_model.examination import Examination
from despur.own_model.exchange import Exchange
from despur.own_model.reliance import margins_of
from despur.own_model.runner import Runner, picture_of
from despur.report.audit import Ablation, Look
from despur.shortcuts.links import Link
from despur.shortcuts.suspect import Suspect

_EXAMPLES, _LOOKS = 3, 6
_CELLS, _WINDOW = 7, 3  # the hidden window is three cells wide, and moves by one
_GREY = (124, 116, 104)


@dataclass(frozen=True)
class Masked:
    """The whole image, grey but for the cells of a square grid that are `kept`."""

    kept: bytes

    @classmethod
    def keeping(cls, cells: Tensor) -> Masked:
        return cls(bytes((255 * cells.flatten().byte()).tolist()))

    def render(self, image: Image.Image, size: int) -> Image.Image:
        mask = Image.frombytes("L", (math.isqrt(len(self.kept)),) * 2, self.kept)
        whole = WHOLE.render(image, size)
        return Image.composite(whole, Image.new("RGB", whole.size, _GREY), mask.resize(whole.size))


def ablations(examination: Examination, runner: Runner) -> list[Ablation]:
    """On one sample of training images, as many of each class. Empty where no object can be told apart."""
    images = examination.study.images
    if images.parts is None or images.is_scenery:
        return []
    exchange = _exchange_of_surroundings(examination, runner)
    if not exchange.pairs:
        return []
    rows, names = exchange.rows, images.dataset.class_names
    attention, paths, labels = images.parts.attention[rows], [images.paths[row] for row in rows], images.labels[rows]
    around = torch.zeros_like(attention, dtype=torch.bool).scatter(1, surrounding_patches(attention), True)

    def ablation(name: str, items: list[Item], logits: Tensor | None = None) -> Ablation:
        answers = (runner.on_views(items).logits if logits is None else logits).argmax(1)
        examples = [
            (picture_of(item), names[label], names[answer])
            for item, label, answer in zip(items[:_EXAMPLES], labels.tolist(), answers.tolist(), strict=False)
        ]
        return Ablation(name, Accuracy(int((answers == labels).sum()), len(labels)), examples)

    return [
        ablation("as they are", [(path, WHOLE) for path in paths], examination.logits[rows]),
        ablation("object alone", list(zip(paths, map(Masked.keeping, object_mask(attention)), strict=True))),
        ablation("surroundings alone", list(zip(paths, map(Masked.keeping, around), strict=True))),
        ablation("surroundings of the same class", exchange.control_items, exchange.controls.logits),
        ablation("surroundings of another class", exchange.items, exchange.exchanged.logits),
    ]


def looks(examination: Examination, runner: Runner) -> list[Look]:
    """By occlusion, which needs no gradients: a place counts as much as hiding it weakens the model's answer."""
    images, names = examination.study.images, examination.study.dataset.class_names
    places = _CELLS - _WINDOW + 1
    windows = functional.max_pool2d(
        functional.pad(torch.eye(places**2).view(-1, places, places), [_WINDOW - 1] * 4), _WINDOW, 1
    ).flatten(1)  # [windows, cells]
    views: list[View] = [WHOLE, *(Masked.keeping(window == 0) for window in windows)]
    found = []
    for row in _telling_rows(examination):
        answer = examination.logits[row].argmax()
        logits = runner.on_views([(images.paths[row], view) for view in views]).logits
        margins = margins_of(logits, answer.expand(len(views)))
        weight = ((margins[0] - margins[1:]) @ windows / windows.sum(0)).clamp(min=0)
        grid = (weight / weight.max().clamp(min=1e-9)).double().round(decimals=2).tolist()
        found.append(Look(images.paths[row], names[images.samples[row].label], names[answer], grid))
    return found


def _telling_rows(examination: Examination) -> list[int]:
    """The surest errors and typical right answers, from different classes as far as they go."""
    labels = examination.study.images.all_labels
    margins = margins_of(examination.logits, labels)
    order = margins.argsort(stable=True)
    wrong, right = order[margins[order] <= 0], order[margins[order] > 0]

    def one_a_class_first(rows: Tensor) -> list[int]:
        firsts = {label: row for row, label in zip(rows.flip(0).tolist(), labels[rows].flip(0).tolist(), strict=True)}
        return list(dict.fromkeys([*list(firsts.values())[:_LOOKS], *rows[:_LOOKS].tolist()]))

    errors = one_a_class_first(wrong)[: _LOOKS // 2]
    return [*one_a_class_first(right.roll(len(right) // 2))[: _LOOKS - len(errors)], *errors]


def _exchange_of_surroundings(examination: Examination, runner: Runner) -> Exchange:
    """Donors are chosen by the finding if there is one, and else by their class."""
    images = examination.study.images
    for each in examination.findings:
        if each.finding.link.suspect.lies_in == "surroundings":
            exchange = examination.test.exchange(each.finding.link)
            if exchange and exchange.pairs:
                return exchange
    suspect = Suspect("class", "class", images.all_labels, images.dataset.class_names, lies_in="surroundings")
    counts = images.labels.bincount(minlength=images.classes).diag()
    return Exchange(images, runner, Link(suspect, counts, counts > 0))
