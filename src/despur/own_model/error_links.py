"""Suspects that go with a model's wrong answers.

In images that were balanced for testing, nothing goes with the class. But the birds that are wrongly called waterbirds
are still on water, and the usual search finds that when it is given the errors, labelled with the answers.
"""

from dataclasses import replace

import torch
from torch import Tensor

from despur.own_model.study import Study
from despur.shortcuts.findings import Finding
from despur.shortcuts.links import Link
from despur.shortcuts.suspect import UNKNOWN

_LEAST_ERRORS = 8  # that got a class as their answer
# The errors that suggest a link also test it, and the best of many weak ones always looks grave.
_LEAST_STRENGTH = 0.5


def findings_in_errors(study: Study, logits: Tensor) -> list[Finding]:
    """Their links count errors by the answer, and are for the study's classes and images."""
    images, dataset, labels = study.images, study.dataset, study.images.all_labels
    scores, answers = logits.nan_to_num(-torch.inf).max(1)
    wrong = study.independent(scores > logits.gather(1, labels[:, None])[:, 0])
    is_given = answers[wrong].bincount(minlength=images.classes) >= _LEAST_ERRORS
    if is_given.sum() < 2:
        return []
    classes, numbers = is_given.nonzero()[:, 0].tolist(), (is_given.cumsum(0) - 1).tolist()
    wrong = wrong[is_given[answers[wrong]]]
    rest = is_given[labels].index_fill(0, wrong, False).nonzero()[:, 0]
    rows = torch.cat([wrong, rest])
    relabelled = [
        replace(images.samples[row], label=numbers[label])
        for row, label in zip(rows.tolist(), torch.cat([answers[wrong], labels[rest]]).tolist(), strict=True)
    ]
    errors = replace(
        dataset,
        class_names=tuple(dataset.class_names[label] for label in classes),
        class_words=tuple(dataset.class_words[label] for label in classes),
        train=tuple(relabelled[: len(wrong)]),
    )
    among_errors = replace(images, dataset=errors, others=relabelled[len(wrong) :], units=study.units[rows].tolist())

    def widened(link: Link) -> Link:
        values, clarity = torch.full_like(labels, UNKNOWN), torch.zeros(len(labels))
        values[rows] = link.suspect.values
        clarity[rows] = 0.0 if link.suspect.clarity is None else link.suspect.clarity
        counts, cells = (each.new_zeros(images.classes, each.shape[1]) for each in (link.counts, link.cells))
        counts[classes], cells[classes] = link.counts, link.cells
        return Link(replace(link.suspect, values=values, clarity=clarity), counts, cells)

    found = [each for each in study.search(among_errors).findings if each.link.strength >= _LEAST_STRENGTH]
    # The search of the study has left out what the user ignores, or what is part of a class.
    tried = set(study.shortcuts.checked) - set(study.shortcuts.part_of_class)
    return [Finding(widened(each.link), "linked", each.against, None, None) for each in found if each.name in tried]
