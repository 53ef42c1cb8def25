"""A finding as plain data: its figures for results.json, and the images that show it for the report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from despur.backbone.object_views import object_mask
from despur.backbone.views import Crop
from despur.shortcuts.findings import Finding
from despur.shortcuts.images import Images

_MOST_ROWS, _MOST_COLUMNS, _MOST_CLASSES, _PICTURES, _MAPS = 12, 6, 4, 6, 3
_GRID = 4
# Each covers two cells by two.
_WINDOWS = [
    Crop(x / _GRID, y / _GRID, (x + 2) / _GRID, (y + 2) / _GRID) for y in range(_GRID - 1) for x in range(_GRID - 1)
]


def summary_of(finding: Finding, class_names: Sequence[str], is_treated: bool) -> dict[str, Any]:
    link, harm = finding.link, finding.harm
    return {
        "suspect": finding.name,
        "source": link.suspect.source,
        "grade": finding.grade,
        "strength": link.strength,
        "words": {class_names[label]: words for label, words in finding.words.items()},
        "classes": [class_names[label] for label in _strongest_classes(finding)],
        "images": int(link.counts.sum()),
        "against": finding.against,
        "harm": asdict(harm) if harm and harm.p_value is not None else None,
        "twin_of": finding.twin_of,
        "treated": is_treated,
    }


def evidence_for(finding: Finding, images: Images, name_of: Callable[[str], str]) -> dict[str, Any]:
    link, names, labels = finding.link, images.dataset.class_names, images.labels
    suspect, linked = link.suspect, _strongest_classes(finding)
    rows = list(dict.fromkeys([*linked[: _MOST_ROWS - 2], *link.counts.any(1).nonzero()[:, 0].tolist()]))[:_MOST_ROWS]
    usual = (link.counts * link.cells).argmax(1)
    by_size = link.counts[rows].sum(0).argsort(descending=True, stable=True).tolist()
    columns = list(dict.fromkeys([*usual[linked].tolist(), *(v for v in by_size if link.counts[:, v].any())]))[
        :_MOST_COLUMNS
    ]
    counts = link.counts[rows][:, columns]

    values, against, examples = suspect.values[: len(labels)], link.against(labels), list[dict[str, Any]]()
    clarity = torch.zeros(len(labels)) if suspect.clarity is None else suspect.clarity

    def clearest(chosen: Tensor) -> list[int]:
        own = (chosen & images.is_independent).nonzero()[:, 0]
        return own[clarity[own].argsort(descending=True, stable=True)[:_PICTURES]].tolist()

    for label in linked[:_MOST_CLASSES]:
        going_with, going_against = (clearest((labels == label) & each) for each in (values == usual[label], against))
        has_map = suspect.lies_in == "surroundings" or (not examples and finding.grade != "linked")
        examples.append(
            {
                "class": names[label],
                "value": suspect.value_names[int(usual[label])],
                "with": [name_of(images.paths[row]) for row in going_with],
                "against": [name_of(images.paths[row]) for row in going_against],
                "maps": _maps(finding, images, going_with[:_MAPS], int(usual[label])) if has_map else [],
            }
        )
    return {
        "values": [suspect.value_names[value] for value in columns],
        "rows": [
            {
                "class": names[label],
                "counts": own,
                "other": int(link.counts[label].sum()) - sum(own),
                "linked": link.cells[label, columns].tolist(),
            }
            for label, own in zip(rows, counts.tolist(), strict=True)
        ],
        "examples": examples,
    }


def _strongest_classes(finding: Finding) -> list[int]:
    """Those that have words come first."""
    by_effect = finding.link.effects.argsort(descending=True, stable=True)
    return list(dict.fromkeys([*finding.words, *by_effect[finding.link.classes[by_effect]].tolist()]))


def _maps(finding: Finding, images: Images, rows: list[int], value: int) -> list[list[float]]:
    """A square grid from 0 to 1 for each image, high where the suspect lies. A file fact or a measure has no place."""
    suspect = finding.link.suspect
    if suspect.lies_in == "surroundings" and images.parts:
        return (~object_mask(images.parts.attention[rows])).int().tolist()
    if suspect.directions is None or not rows:
        return []
    crops = images.encoder.rows([(images.paths[row], window) for row in rows for window in _WINDOWS])[:]
    scores = (crops @ suspect.directions[min(value, len(suspect.directions) - 1)]).view(len(rows), 1, _GRID - 1, -1)
    padded = torch.nn.functional.pad(scores, (1, 1, 1, 1), mode="replicate")
    cells = torch.nn.functional.avg_pool2d(padded, 2, 1).flatten(1)
    low, high = cells.aminmax(dim=1, keepdim=True)
    return ((cells - low) / (high - low).clamp(min=1e-9)).double().round(decimals=2).tolist()
