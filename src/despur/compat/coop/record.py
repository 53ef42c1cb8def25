"""What a run was made from, so that no folder or checkpoint is mixed up with another configuration's."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from despur.backbone.clip import Backbone
from despur.compat.coop.checkpoints import best_checkpoint, saved_epochs
from despur.compat.coop.config import KEYS, to_values
from despur.compat.coop.data import benchmark_named
from despur.compat.coop.settings import Settings
from despur.data.dataset import Dataset, Sample
from despur.data.images import picture_digest
from despur.errors import DespurError
from despur.experiment.changes import changing
from despur.experiment.ownership import Outputs, digest_of
from despur.files import read_json, write_json
from despur.training.parallel import is_main, wait_for_all

Record = dict[str, Any]

BACKBONE_WEIGHTS, TRAINING_IMAGES = "the backbone's weights", "the training images and their labels"
_RECORD, _READABLE_RECORD = ".despur-config.json", "config.json"
_LEARNER_KEYS = [name for name, key in KEYS.items() if key.section == "learner"]


def run_record(settings: Settings, dataset: Dataset) -> Record:
    record = to_values(settings, recorded_only=True)
    if Path(settings.backbone).is_dir():
        record["MODEL.BACKBONE.NAME"] = str(Path(settings.backbone).resolve())
    if benchmark := benchmark_named(settings.dataset):
        record["DATASET.NAME"] = benchmark.name
    samples = (sample for split in dataset.splits.values() for sample in split)
    record["images"] = digest_of([(sample.path.rpartition(os.sep)[2], sample.label) for sample in samples])
    return dict(json.loads(json.dumps(record)))  # as it will be read back


def images_digest(dataset: Dataset, samples: Iterable[Sample]) -> str:
    """Of what the files hold and what their classes are called, wherever they lie."""
    images = [(picture_digest(sample.path).hex(), sample.label, sample.group) for sample in samples]
    return digest_of([dataset.class_prompts, images])


def backbone_digest(backbone: Backbone) -> str:
    return digest_of([backbone.fingerprint, backbone.text_fingerprint])


def differences(saved: Record, current: Record, keys: Iterable[str] | None = None) -> str:
    """In words; empty if there are none. A key that only one side knows is no difference."""
    changed = [key for key in keys or current if key in saved and saved[key] != current[key]]
    listed = "; ".join(f"{key}: {saved[key]!r} there, {current[key]!r} now" for key in changed[:3])
    return listed + (f"; and {len(changed) - 3} more" if len(changed) > 3 else "")


def model_differences(saved: Record, current: Record) -> str:
    """A backbone is known by its weights, wherever it lies, unless they were not recorded."""
    backbone = BACKBONE_WEIGHTS if BACKBONE_WEIGHTS in saved.keys() & current.keys() else "MODEL.BACKBONE.NAME"
    return differences(saved, current, [backbone, *_LEARNER_KEYS])


def claim_folder(folder: Path, record: Record, sources: Record) -> None:
    """Refuse a folder that holds other work, and otherwise mark it as this run's. `sources` are digests of inputs."""
    has_results = saved_epochs(folder) or best_checkpoint(folder) or (folder / "results.json").exists()
    has_work = has_results or (folder / "groups.csv").exists() or (folder / "erm").exists()
    saved = saved_record(folder) if has_work else {}
    if has_results and not saved:
        raise DespurError(f"{folder} holds a run that this program did not make. Use another output folder.")
    if changed := differences(saved, record | sources):
        raise DespurError(
            f"{folder} holds a run of another configuration ({changed}). Use another output folder, or delete that one."
        )
    wait_for_all()
    if is_main():
        with changing(folder) as changes, run_outputs(folder).writing("keep") as into:
            changes.will_write(folder / _RECORD)
            write_json(folder / _RECORD, saved | record | sources)
            write_json(into / _READABLE_RECORD, record)


def saved_record(folder: Path) -> Record:
    """Empty if no run of ours is there. Version 0.1.0 wrote only the readable file."""
    for name in (_RECORD, _READABLE_RECORD):
        with suppress(DespurError):
            if isinstance(record := read_json(folder / name), dict) and {"images", "TRAINER.NAME"} <= record.keys():
                return record
    return {}


def run_outputs(folder: Path) -> Outputs:
    return Outputs(folder, "sas_train.py")
