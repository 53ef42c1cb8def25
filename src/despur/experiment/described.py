"""Which attributes describe each class, as the learner's settings ask."""

from collections.abc import Sequence
from pathlib import Path

from despur.errors import DespurError
from despur.experiment.settings import Settings
from despur.learners.descriptions import DescribedSettings
from despur.names import loose
from despur.shortcuts.attributes.files import read_attributes
from despur.shortcuts.attributes.spurious import Attributes


def class_descriptions(settings: Settings, class_names: Sequence[str]) -> Attributes:
    """From files alone, so that no image of a new class has a say. One that was not probed keeps every attribute."""

    def read(path: Path | None, is_partial: bool = False) -> Attributes:
        return read_attributes(path, class_names, is_partial) if path else {}

    core, wanted = read(settings.core_attributes), settings.learner_settings
    if not isinstance(wanted, DescribedSettings) or not wanted.describe_classes or wanted.described_by == "core":
        return core
    if wanted.described_by == "nonspurious" and not settings.spurious_attributes:
        raise DespurError(
            "Descriptions without the spurious attributes need a file of those. Write one with sap.py, and name it "
            "with --spurious-attributes or TRAINER.SAS.SPURIOUS_ATTR_PATH."
        )
    spurious = read(settings.spurious_attributes, is_partial=True) if wanted.described_by == "nonspurious" else {}
    described = dict(core)
    for name, noncore in read(settings.noncore_attributes).items():
        own = core.get(name, [])
        left_out = set(map(loose, own + spurious.get(name, [])))
        described[name] = own + [attribute for attribute in noncore if loose(attribute) not in left_out]
    return described
