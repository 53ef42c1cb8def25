"""What a run was made from, so that no folder or checkpoint is mixed up with another configuration's."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from despur.coop.checkpoints import best_checkpoint, saved_epochs
from despur.coop.config import KEYS, to_values
from despur.coop.data import benchmark_named
from despur.coop.settings import Settings
from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.files import read_json, write_json
from despur.pipeline.folder import digest_of
from despur.training.parallel import is_main, wait_for_all

Record = dict[str, Any]

RECORD_FILE = "config.json"
_MODEL_KEYS = ["MODEL.BACKBONE.NAME", *(name for name, key in KEYS.items() if key.section == "learner")]


def run_record(settings: Settings, dataset: Dataset) -> Record:
    record = to_values(settings, recorded_only=True)
    if Path(settings.backbone).is_dir():
        record["MODEL.BACKBONE.NAME"] = str(Path(settings.backbone).resolve())
    if benchmark := benchmark_named(settings.dataset):
        record["DATASET.NAME"] = benchmark.name
    samples = (sample for split in dataset.splits.values() for sample in split)
    record["images"] = digest_of([(sample.path.rpartition(os.sep)[2], sample.label) for sample in samples])
    return dict(json.loads(json.dumps(record)))  # as it will be read back


def differences(saved: Record, current: Record, keys: Iterable[str] | None = None) -> str:
    """In words; empty if there are none. A key that only one side knows is no difference."""
    changed = [key for key in keys or current if key in saved and saved[key] != current[key]]
    listed = "; ".join(f"{key}: {saved[key]!r} there, {current[key]!r} now" for key in changed[:3])
    return listed + (f"; and {len(changed) - 3} more" if len(changed) > 3 else "")


def model_differences(saved: Record, current: Record) -> str:
    return differences(saved, current, _MODEL_KEYS)


def claim_folder(folder: Path, record: Record) -> None:
    """Refuse a folder that holds another configuration's work, and otherwise mark it as this one's."""
    has_results = saved_epochs(folder) or best_checkpoint(folder) or (folder / "results.json").exists()
    has_work = has_results or (folder / "groups.csv").exists() or (folder / "erm").exists()
    has_record = (folder / RECORD_FILE).is_file()
    if has_results and not has_record:
        raise DespurError(f"{folder} holds a run that this program did not make. Use another output folder.")
    if has_work and has_record and (changed := differences(read_json(folder / RECORD_FILE), record)):
        raise DespurError(
            f"{folder} holds a run of another configuration ({changed}). Use another output folder, or delete that one."
        )
    wait_for_all()
    if is_main():
        write_json(folder / RECORD_FILE, record)
