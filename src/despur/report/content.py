"""What a report shows. Give everything there is: the report decides how much of it fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from despur.evaluation.accuracy import Accuracy


@dataclass(frozen=True)
class ModelScores:
    name: str
    mean: Accuracy
    worst: Accuracy
    groups: Mapping[tuple[str, str], Accuracy]  # by class name and context; the context is "" where there is none


@dataclass(frozen=True)
class Evaluation:
    models: Sequence[ModelScores]  # the last is the saved model, and the one before it is what it is compared with
    scored_on: str  # such as "2,898 test images"
    group: str  # what a group is called: a class, a group or an inferred group


@dataclass(frozen=True)
class Change:
    """An image on which the last two models differ."""

    path: str
    label: str
    before: str
    after: str


@dataclass(frozen=True)
class RunContent:
    dataset: str
    summary: str  # such as "4,795 training images, 2 classes, ViT-B/32"
    results: dict[str, Any]  # as in results.json
    evidence: Sequence[Mapping[str, Any]] = ()  # for the first findings: as in evidence.json, with whole paths
    candidates: Sequence[Mapping[str, Any]] = ()
    fixed: Sequence[Change] = ()
    introduced: Sequence[Change] = ()
    curves: Mapping[str, Mapping[str, Sequence[float]]] = field(default_factory=dict)  # title, line, values
    notices: Sequence[str] = ()
    synthetic: bool = False
    command: str = ""  # the one that reproduces the run
    settings: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def evaluation(self) -> Evaluation | None:
        if not (scored := self.results["scored"]):
            return None

        def accuracy(entry: dict[str, Any]) -> Accuracy:
            return Accuracy(entry["correct"], entry["count"])

        models = [
            ModelScores(
                name,
                accuracy(scores["mean"]),
                accuracy(scores["worst_group"]),
                {(group["class"], group["context"]): accuracy(group) for group in scores["groups"]},
            )
            for name, scores in self.results["models"].items()
        ]
        group = {"given": "group", "inferred": "inferred group", "classes": "class"}[scored["groups"]]
        return Evaluation(models, f"{scored['images']:,} {scored['split']} images", group)
