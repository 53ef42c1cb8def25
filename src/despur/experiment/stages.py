"""The one sequence of stages. Each is redone only if what it reads has changed."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from despur.data.folders import find_images
from despur.data.images import content_digests, picture_digests
from despur.experiment import discovery
from despur.experiment.evaluate import make_results
from despur.experiment.experiment import (
    CORE,
    EVIDENCE,
    GROUPS,
    MODEL,
    NONCORE,
    PREDICTIONS,
    PSEUDO,
    RESULTS,
    SPURIOUS,
    TRAINING,
    Experiment,
)
from despur.experiment.folder import RunFolder
from despur.experiment.host import UNFINISHED
from despur.experiment.ownership import digest
from despur.experiment.saved_model import MODEL_FILES
from despur.experiment.settings import NOT_IN_A_SCAN, STAGES
from despur.experiment.steps import check_validation
from despur.experiment.train import make_models
from despur.experiment.treatments import check_abilities, passes_shield_on
from despur.shortcuts.attributes.spurious import weights_path
from despur.shortcuts.search import SOURCES
from despur.training.parallel import from_main, is_main


@dataclass(frozen=True)
class Stage:
    make: Callable[[Path], None]  # writes its files into the folder that it is given
    writes: list[str]  # glob patterns
    reads: list[Path | None] = field(default_factory=list)
    # What else it depends on, beside the training images, the seed and its own settings.
    depends_on: Callable[[], object] = list
    is_costly: bool = False  # so it is not made just to find that the user's own files stay in its place


def run_stages(experiment: Experiment, folder: RunFolder, last: str, redo: Collection[str] = ()) -> None:
    """As far as `last`, short of the report. Under torch.distributed every process calls it."""
    names = [name for name in STAGES[: STAGES.index(last) + 1] if _is_needed(experiment, name)]
    if "train" in names:
        check_abilities(experiment)
        check_validation(experiment)
    for name in names:
        stage = _stage(experiment, folder, name)
        if is_main():
            _update(experiment, folder, name, stage, name in redo)
            from_main(False)
        # The main process keeps the files. If it has to make them, the others take part, for their share of the work.
        while not is_main() and from_main(False):
            with TemporaryDirectory() as scratch:
                stage.make(Path(scratch))
    if "train" in names and is_main():
        shutil.rmtree(experiment.out / UNFINISHED, ignore_errors=True)


def _is_needed(experiment: Experiment, name: str) -> bool:
    settings = experiment.settings
    is_needed = {
        "attributes": experiment.probes,
        "probe": experiment.probes and not settings.spurious_attributes,
        "pseudo": (experiment.is_reported or settings.sas_weight > 0) and not settings.pseudo_images,
        "groups": settings.groups != "none",
        "report": False,
    }
    return is_needed.get(name, True) and not (experiment.is_scan and name in NOT_IN_A_SCAN)


def _update(experiment: Experiment, folder: RunFolder, name: str, stage: Stage, redo: bool) -> None:
    def make(into: Path) -> None:
        from_main(True)
        stage.make(into)

    if stage.is_costly and all(folder.is_users(name, each) for each in stage.writes):
        return
    settings, files = experiment.settings, [path and digest(path) for path in stage.reads]
    inputs = [experiment.training_digest, settings.seed, settings.as_json(name), files, stage.depends_on()]
    editable = STAGES.index(name) < STAGES.index("train")
    folder.update(name, inputs, stage.writes, make, editable, costly=name == "train", redo=redo)


def _stage(experiment: Experiment, folder: RunFolder, name: str) -> Stage:
    settings, out, trained = experiment.settings, experiment.out, experiment.split.trained
    attributes: list[Path | None] = [out / CORE, out / NONCORE]
    # The findings are kept in no file that a later stage reads, so each depends on all that they come from.
    findings = [*attributes, experiment.spurious_path] if experiment.searches else []
    search = [settings.as_json("probe"), settings.groups, list(SOURCES)]
    training = [settings.as_json("train", "steps"), settings.chosen_backbone, settings.object_backbone]
    match name:
        case "attributes":
            given = [settings.core_attributes, settings.noncore_attributes, settings.vlm_questions]
            return Stage(partial(discovery.make_attributes, experiment), [CORE, NONCORE], given, is_costly=True)
        case "probe":
            writes = [SPURIOUS, weights_path(Path(SPURIOUS)).name]
            return Stage(partial(discovery.make_spurious, experiment), writes, attributes, lambda: search)
        case "pseudo":
            written = folder.record["stages"].get(name, {}).get("written", {})
            own = {out / each for each in written if not folder.is_users(name, each)}
            pool = settings.pool
            return Stage(
                partial(discovery.make_pseudo_images, experiment, own_folders=own),
                [f"{PSEUDO}/*/*"],
                [experiment.spurious_path],
                lambda: [
                    experiment.shielded_classes,
                    pool and content_digests(find_images(pool)),
                    *["passed on"] * passes_shield_on(experiment),
                ],
            )
        case "groups":
            trains = discovery.flips_need_training(experiment)
            column = [each.group for each in trained if settings.groups == "column"]
            make = partial(discovery.make_groups, experiment)
            return Stage(make, [GROUPS], findings, lambda: [search, column, trains and training], is_costly=trains)
        case "train":
            files = [weights_path(experiment.spurious_path), experiment.pseudo_folder, out / GROUPS]
            return Stage(
                partial(make_models, experiment),
                [*(f"{MODEL}/{each}" for each in MODEL_FILES), TRAINING],
                [*findings, *files, settings.core_attributes],
                lambda: [search, training, _contents(experiment, "val")],
            )
    facts = [experiment.is_scan, experiment.dataset.notices, experiment.split.notices]
    return Stage(
        partial(make_results, experiment),
        [RESULTS, EVIDENCE, PREDICTIONS],
        [*findings, out / TRAINING],
        lambda: [
            search,
            facts,
            [each.group for each in trained + experiment.split.unseen],
            _contents(experiment, "test"),
        ],
    )


def _contents(experiment: Experiment, split: str) -> object:
    samples = experiment.dataset.splits[split] if split == "test" or experiment.settings.uses_validation else ()
    return samples, picture_digests([sample.path for sample in samples])
