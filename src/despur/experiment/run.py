"""A run: its stages in order, each redone only if what it reads has changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from despur.data.folders import absolute, find_images
from despur.data.images import content_digest, picture_digest
from despur.data.words import words_notice
from despur.errors import DespurError
from despur.experiment import discovery
from despur.experiment.content import run_content
from despur.experiment.evaluate import make_results
from despur.experiment.experiment import (
    CORE,
    EVIDENCE,
    GROUPS,
    MODEL,
    NONCORE,
    PREDICTIONS,
    PSEUDO,
    REPORT,
    RESULTS,
    SPURIOUS,
    TRAINING,
    Experiment,
)
from despur.experiment.folder import RunFolder, digest, locked, read_record
from despur.experiment.settings import NOT_IN_A_SCAN, STAGES, RunSettings
from despur.experiment.train import make_models
from despur.report.content import RunContent
from despur.report.run import write_report
from despur.shortcuts.attributes.spurious import weights_path
from despur.terminal import say

_SOURCES = {("vlm",): ("vlm",), ("pool", "diffusion", "diffusion_model"): ("pool", "diffusion")}


@dataclass(frozen=True)
class RunResult:
    folder: Path | None
    results: dict[str, Any]  # as in results.json
    content: RunContent  # what the report shows
    encoded_images: int  # the whole views that were not in the cache

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.results["findings"]

    @property
    def spurious(self) -> dict[str, list[str]]:
        return self.results["spurious"]


def run(data: str | Path, out: str | Path, **options: Any) -> RunResult:
    """Name the shortcuts in `data`, train them out and report. `options` are the fields of `RunSettings`."""
    return _result(Experiment(absolute(data), absolute(out), RunSettings(**options)))


def scan(data: str | Path, out: str | Path | None = None, **options: Any) -> RunResult:
    """Find and grade the shortcuts in `data`, and train nothing. Without `out`, no folder is left."""
    if out is None:
        with TemporaryDirectory() as scratch:
            return replace(scan(data, scratch, **options), folder=None)
    if "train" in read_record(absolute(out))["stages"]:
        raise DespurError(f"{out} holds a run, whose scores a scan would replace. Choose another folder for --out.")
    return _result(Experiment(absolute(data), absolute(out), RunSettings(**options), is_scan=True))


def _result(material: Experiment) -> RunResult:
    content = _advance(material, STAGES[-1])
    assert content is not None
    return RunResult(material.out, content.results, content, material.encoder.encoded_count)


def run_stage(stage: str, out: str | Path, data: str | Path | None = None, **options: Any) -> RunContent | None:
    """Bring `out` up to date as far as `stage`. The data and the options that are not given are those it had."""
    if stage not in STAGES:
        raise DespurError(f"There is no stage '{stage}'. Use one of {', '.join(STAGES)}.")
    material = stage_material(out, data, options)
    # A scan's folder stays one, until it is asked for a stage that only a run has.
    is_scan = read_record(material.out).get("is_scan", False) and stage not in (*NOT_IN_A_SCAN, "evaluate")
    return _advance(replace(material, is_scan=is_scan), stage)


def stage_material(out: str | Path, data: str | Path | None, options: dict[str, Any]) -> Experiment:
    record = read_record(absolute(out))
    if not (data := data or record["data"]):
        raise DespurError(f"{out} holds no run. Start one with the arguments DATA --out DIR.")
    # A newly named source replaces the old one whole: images must not go to a server that was named for another model.
    replaced = [prefixes for naming, prefixes in _SOURCES.items() if any(name in options for name in naming)]
    kept = {name: value for name, value in record["settings"].items() if not any(map(name.startswith, replaced))}
    return Experiment(absolute(data), absolute(out), RunSettings(**kept | options))


def _advance(run: Experiment, last: str) -> RunContent | None:
    if _holds_images_of(run):
        raise DespurError(f"{run.out} holds the dataset's images. Choose another folder for --out.")
    for notice in filter(None, [*run.dataset.notices, words_notice(run.dataset)]):
        say(notice)
    with locked(run.out):
        folder = RunFolder(run.out)
        folder.record.update(data=str(run.data), settings=run.settings.as_json(), is_scan=run.is_scan)
        folder.save()
        for stage in STAGES[: min(STAGES.index(last) + 1, len(STAGES) - 1)]:
            if not (run.is_scan and stage in NOT_IN_A_SCAN):
                _update(run, folder, stage)
        if last != "report":
            return None
        content = run_content(run)
        inputs = [folder.record["stages"]["evaluate"]["inputs"], content.command]
        folder.update("report", inputs, [REPORT], lambda into: write_report(into / REPORT, content), editable=False)
        return content


def _holds_images_of(run: Experiment) -> bool:
    inside = str(run.out / "_")[:-1]
    return any(sample.path.startswith(inside) for sample in run.loaded.train)


def _update(run: Experiment, folder: RunFolder, stage: str) -> None:
    settings, weights = run.settings, weights_path(Path(SPURIOUS)).name
    make: Callable[[Experiment, Path], None]
    # The findings are kept in no file that a later stage reads, so each depends on all that they come from.
    reads, other_inputs = [CORE, NONCORE, SPURIOUS], list[object]([settings.as_json("probe"), settings.groups])
    match stage:
        case "attributes":
            reads, writes, make = [], [CORE, NONCORE], discovery.make_attributes
            other_inputs = [settings.vlm_questions and digest(settings.vlm_questions)]
            if all(folder.is_users(stage, name) for name in writes):
                return
        case "probe":
            reads, writes, make = [CORE, NONCORE], [SPURIOUS, weights], discovery.make_spurious
        case "pseudo":
            written = folder.record["stages"].get(stage, {}).get("written", {})
            own = {run.out / name for name in written if not folder.is_users(stage, name)}
            reads, writes, make = [SPURIOUS], [f"{PSEUDO}/*/*"], partial(discovery.make_pseudo_images, own_folders=own)
            other_inputs = [
                run.shielded_classes,
                settings.pool and list(map(content_digest, find_images(settings.pool))),
            ]
        case "groups":
            writes, make = [GROUPS], discovery.make_groups
            other_inputs += [each.group for each in run.split.trained if settings.groups == "column"]
        case "train":
            reads, writes, make = [*reads, weights, PSEUDO, GROUPS], [MODEL, TRAINING], make_models
            other_inputs += [settings.chosen_backbone, settings.object_backbone]
        case _:
            reads, writes, make = [*reads, TRAINING], [RESULTS, EVIDENCE, PREDICTIONS], make_results
            other_inputs += [
                run.is_scan,
                run.dataset.notices,
                run.split.notices,
                [each.group for each in run.split.trained],
            ]
            other_inputs += [(each, picture_digest(each.path)) for each in run.dataset.test]
    files = [digest(run.out / name) for name in reads]
    inputs = [run.training_digest, settings.seed, settings.as_json(stage), files, other_inputs]
    editable = STAGES.index(stage) < STAGES.index("train")
    folder.update(stage, inputs, writes, partial(make, run), editable, costly=stage == "train")
