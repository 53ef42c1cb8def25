"""A run and a scan: the stages with a report at their end."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from despur.data.folders import absolute
from despur.data.load import data_path
from despur.data.words import words_notice
from despur.errors import DespurError
from despur.experiment.changes import locked
from despur.experiment.content import run_content
from despur.experiment.experiment import REPORT, Experiment
from despur.experiment.folder import RunFolder, read_record
from despur.experiment.settings import NOT_IN_A_SCAN, STAGES, Settings
from despur.experiment.stages import run_stages
from despur.report.content import RunContent
from despur.report.notebook import NotebookResult
from despur.report.run import write_report
from despur.report.verdict import Verdict, run_verdict
from despur.terminal import activity, say
from despur.training.parallel import from_main, is_main, process_group

# Naming one of the first drops the earlier settings that start with one of the second.
_SOURCES = {
    ("vlm",): ("vlm",),
    ("pool", "diffusion", "diffusion_model", "pseudo_images"): ("pool", "diffusion", "pseudo_images"),
    ("learner",): ("learner", "optim"),
}


@dataclass(frozen=True, repr=False)
class RunResult(NotebookResult):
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

    @property
    def verdict(self) -> Verdict:
        return run_verdict(self.content)

    @property
    def scores(self) -> dict[str, Any]:
        return self.results["models"]


def run(data: Any, out: str | Path, **options: Any) -> RunResult:
    """Name the shortcuts in `data`, train them out and report. `options` are the fields of `Settings`."""
    return _result(Experiment(data, absolute(out), Settings(**options)))


def scan(data: Any, out: str | Path | None = None, **options: Any) -> RunResult:
    """Find and grade the shortcuts in `data`, and train nothing. Without `out`, no folder is left."""
    if out is None:
        with TemporaryDirectory() as scratch, process_group(options.get("device") != "cpu"):
            return replace(scan(data, from_main(scratch), **options), folder=None)
    if "train" in read_record(absolute(out))["stages"]:
        raise DespurError(f"{out} holds a run, whose scores a scan would replace. Choose another folder for --out.")
    return _result(Experiment(data, absolute(out), Settings(**options), is_scan=True))


def _result(experiment: Experiment) -> RunResult:
    content = _advance(experiment, STAGES[-1])
    assert content is not None
    return RunResult(experiment.out, content.results, content, experiment.encoder.encoded_count)


def run_stage(stage: str, out: str | Path, data: Any = None, **options: Any) -> RunContent | None:
    """Bring `out` up to date as far as `stage`. The data and the options that are not given are those it had."""
    if stage not in STAGES:
        raise DespurError(f"There is no stage '{stage}'. Use one of {', '.join(STAGES)}.")
    experiment = stage_experiment(out, data, options)
    # A scan's folder stays one, until it is asked for a stage that only a run has.
    is_scan = read_record(experiment.out).get("is_scan", False) and stage not in (*NOT_IN_A_SCAN, "evaluate")
    return _advance(replace(experiment, is_scan=is_scan), stage)


def stage_experiment(out: str | Path, data: Any, options: dict[str, Any]) -> Experiment:
    record = read_record(absolute(out))
    if (data := record["data"] if data is None else data) is None:
        if record["settings"]:
            raise DespurError(f"{out} was made from data in memory. Give it again: despur.run_stage(STAGE, OUT, data).")
        raise DespurError(f"{out} holds no run. Start one with the arguments DATA --out DIR.")
    # A newly named source replaces the old one whole: images must not go to a server that was named for another model.
    replaced = [prefixes for naming, prefixes in _SOURCES.items() if any(name in options for name in naming)]
    kept = {name: value for name, value in record["settings"].items() if not any(map(name.startswith, replaced))}
    return Experiment(data, absolute(out), Settings(**kept | options))


def _advance(experiment: Experiment, last: str) -> RunContent | None:
    with process_group(experiment.settings.device != "cpu"), activity("Working"):
        return _advance_together(experiment, last)


def _advance_together(experiment: Experiment, last: str) -> RunContent | None:
    out, source = experiment.out, data_path(experiment.data)
    if any(sample.path.startswith(str(out / "_")[:-1]) for sample in experiment.loaded.train):
        raise DespurError(f"{out} holds the dataset's images. Choose another folder for --out.")
    for notice in filter(None, [*experiment.loaded.notices, words_notice(experiment.loaded)]):
        say(notice)
    with locked(out) if is_main() else nullcontext():
        folder = RunFolder(out)
        if folder.record["stages"] and not folder.record["settings"]:
            raise DespurError(f"{out} holds a run of sas_train.py. Choose another folder for --out.")
        for notice in experiment.split.notices:
            say(notice)
        settings = experiment.settings.as_json()
        folder.record.update(data=source and str(source), settings=settings, is_scan=experiment.is_scan)
        if is_main():
            folder.save()
        run_stages(experiment, folder, last)
        if last != "report":
            return None
        content = run_content(experiment)
        if is_main():
            inputs = [folder.record["stages"]["evaluate"]["inputs"], content.command]
            folder.update("report", inputs, [REPORT], lambda into: write_report(into / REPORT, content), editable=False)
        return content
