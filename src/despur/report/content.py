"""What a report shows. Give everything there is: the report decides how much of it fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from despur.evaluation.accuracy import Accuracy


@dataclass(frozen=True)
class Shortcut:
    attribute: str
    strength: float  # drawn against the strongest in the report; 0 where none was measured
    most: Sequence[str] = ()  # paths of the class's images with most of the attribute, most first
    least: Sequence[str] = ()  # and with least of it, least first
    pseudo: Sequence[str] = ()


@dataclass(frozen=True)
class ClassFindings:
    name: str
    shortcuts: Sequence[Shortcut] = ()  # strongest first
    against: Sequence[str] = ()  # paths of its images that go against the shortcut, clearest first
    shielded: bool = False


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
    groups_inferred: bool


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
    classes: Sequence[ClassFindings]
    evaluation: Evaluation | None = None
    choices: Sequence[tuple[str, str]] = ()  # what was chosen, and why
    fixed: Sequence[Change] = ()
    introduced: Sequence[Change] = ()
    curves: Mapping[str, Mapping[str, Sequence[float]]] = field(default_factory=dict)  # title, line, values
    curve_unit: str = "epoch"
    notices: Sequence[str] = ()
    synthetic: bool = False
    command: str = ""  # the one that reproduces the run
    settings: Mapping[str, object] = field(default_factory=dict)
