"""What probing found: `spurious_attrs.json`, and the weights and SCR in a file beside it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from despur.errors import DespurError
from despur.files import read_mapping, write_json
from despur.shortcuts.attributes.files import read_attributes

Attributes = dict[str, list[str]]


@dataclass(frozen=True)
class SpuriousAttributes:
    spurious: Attributes  # strongest first, every class present
    scr: dict[str, float] = field(default_factory=dict)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)  # the probe's, by class and attribute

    def shielded_classes(self, fraction: float, has_images: Callable[[str], bool] = lambda name: True) -> list[str]:
        """The `fraction` of all classes, rounded up and never none, with the highest SCR and a spurious attribute.

        A class that was given attributes by hand has no SCR, and comes first. One that fails `has_images` gives its
        place to the next, and no class is asked about once there are enough.
        """
        if not 0 <= fraction <= 1:
            raise DespurError(f"The fraction of classes is {fraction}. Use a number from 0 to 1.")
        count = max(math.ceil(round(fraction * len(self.spurious), 9)), 1)
        candidates = [name for name, attributes in self.spurious.items() if attributes]
        ranked = sorted(candidates, key=lambda name: (-(self.scr.get(name) or math.inf), -len(self.spurious[name])))
        return list(islice(filter(has_images, ranked), count))

    def save(self, path: Path) -> None:
        details = {name: {"scr": self.scr[name], "weights": self.weights.get(name, {})} for name in self.scr}
        write_json(weights_path(path), details)
        write_json(path, self.spurious)


def weights_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.weights.json")


def read_spurious(path: str | Path, class_names: Sequence[str]) -> SpuriousAttributes:
    """The file of weights is optional."""
    beside = weights_path(Path(path).expanduser())
    spurious = read_attributes(path, class_names)
    details = read_mapping(beside, '{"class name": {"scr": 0.5, "weights": {}}}') if beside.exists() else {}
    try:
        known = {name: details[name] for name in class_names if name in details}
        scr = {name: float(entry["scr"]) for name, entry in known.items()}
        weights = {
            name: {word: float(value) for word, value in entry.get("weights", {}).items()}
            for name, entry in known.items()
        }
    except KeyError, TypeError, ValueError, AttributeError:
        raise DespurError(f"{beside} is not as probing wrote it. Delete it, or probe again.") from None
    return SpuriousAttributes(spurious, scr, weights)
