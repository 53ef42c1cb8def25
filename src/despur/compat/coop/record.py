"""What a run of sas_train.py was, so that no folder or checkpoint is taken for another configuration's."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from despur.compat.coop.data import benchmark_named
from despur.compat.coop.translation import Config, trainers
from despur.data.dataset import Dataset, Sample
from despur.data.images import picture_digests
from despur.errors import DespurError
from despur.experiment.changes import changing
from despur.experiment.checkpoint_files import best_checkpoint, saved_epochs
from despur.experiment.checkpoints import Record, differences
from despur.experiment.ownership import Outputs, digest_of
from despur.files import read_json, write_json
from despur.training.parallel import is_main, wait_for_all

COMMAND = "sas_train.py"
BACKBONE_WEIGHTS, TRAINING_IMAGES = "the backbone's weights", "the training images and their labels"
_RECORD, _READABLE_RECORD = ".despur-config.json", "config.json"
_FORMAT_VERSION = 2
# Keys that version 1 lacks, with the values that its runs had in effect.
_LATER_KEYS = {"TRAINER.SAS.DESCRIBED_BY": "core", "TRAINER.SAS.CENTRING": 0.0}


def run_record(config: Config, dataset: Dataset) -> Record:
    record = config.recorded | {"format_version": _FORMAT_VERSION}
    if Path(config.job.backbone).is_dir():
        record["MODEL.BACKBONE.NAME"] = str(Path(config.job.backbone).resolve())
    if benchmark := benchmark_named(config.job.dataset):
        record["DATASET.NAME"] = benchmark.name
    record["images"] = digest_of([(sample.path.rpartition(os.sep)[2], sample.label) for sample in dataset.samples])
    return dict(json.loads(json.dumps(record)))  # as it will be read back


def migrated(record: Record) -> Record:
    """Version 1 lists λ, the learner and the descriptions as they were typed, also for a trainer that ignored them."""
    if "TRAINER.SAS.DESCRIBE_CLASSES" in record:
        record = _LATER_KEYS | record
    trainer = record.get("TRAINER.NAME")
    if "format_version" in record or trainer in (None, "SAS"):
        return record
    record = record | {"TRAINER.SAS.LAMBDA": 0.0}
    if learner := trainers().get(str(trainer)):
        record = {key: value for key, value in record.items() if key != "core attributes"}
        record["TRAINER.SAS.LEARNER"] = learner
    return record


def images_digest(dataset: Dataset, samples: Sequence[Sample]) -> str:
    """Of what the files hold and what their classes are called, wherever they lie."""
    pictures = zip(picture_digests([sample.path for sample in samples]), samples, strict=True)
    images = [(picture.hex(), sample.label, sample.group) for picture, sample in pictures]
    return digest_of([dataset.class_prompts, images])


def model_differences(saved: Record, current: Record, learner_keys: Iterable[str]) -> str:
    """A backbone is known by its weights, wherever it lies, unless they were not recorded."""
    backbone = BACKBONE_WEIGHTS if BACKBONE_WEIGHTS in saved.keys() & current.keys() else "MODEL.BACKBONE.NAME"
    return differences(saved, current, [backbone, *learner_keys])


def claim_folder(folder: Path, record: Record, sources: Record) -> None:
    """Refuse a folder that holds other work, and otherwise mark it as this run's. `sources` are digests of inputs."""
    has_results = (
        saved_epochs(folder)
        or best_checkpoint(folder)
        or any((folder / name).exists() for name in ("results.json", "model/model.json"))
    )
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
                return migrated(record)
    return {}


def run_outputs(folder: Path) -> Outputs:
    return Outputs(folder, COMMAND)
