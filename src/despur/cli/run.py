"""`despur run`, `despur demo` and the single-stage commands."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

import despur
from despur.errors import DespurError
from despur.experiment.settings import NOT_IN_A_SCAN, STAGES, Settings, stage_of
from despur.grades import GRADES, Grade
from despur.terminal import printable

if TYPE_CHECKING:
    from despur.report.content import RunContent

_DATA = "A folder for each class, a CSV file, Waterbirds or a benchmark's folder."
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count the requests that --vlm would make, and stop.")]
FailOn = Annotated[Grade | None, typer.Option(help="Exit with status 3 on a finding of this grade, or a graver one.")]
_PANELS = {"steps": "Training by steps"}
_STAGE_HELP = {
    "attributes": "Propose core and non-core attributes for each class.",
    "probe": "Test every suspect, and name the spurious attributes.",
    "pseudo": "Collect images of each spurious attribute without its class.",
    "groups": "Give each training image a group.",
    "train": "Train the plain and the shielded classifier.",
    "evaluate": "Score zero-shot, plain and shielded on unseen images.",
    "report": "Write report.html.",
}


def _with_settings(command: Callable[..., None], stages: Sequence[str]) -> Callable[..., None]:
    """Give `command` an option for each setting of those stages. One that is not typed arrives as None."""
    types, options = get_type_hints(Settings), []
    for name, field in Settings.model_fields.items():
        if (stage := stage_of(name)) in ("data", *stages, *["steps"] * ("train" in stages)):
            shown = field.default not in (None, False, {}) and ("on" if field.default is True else str(field.default))
            option = typer.Option(
                help=field.description, show_default=shown, rich_help_panel=_PANELS.get(stage, stage.capitalize())
            )
            kind: Any = list[str] if field.default == {} else types[name]
            options.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
            )
    *own, _ = signature(command).parameters.values()
    command.__signature__ = Signature([*own, *options])  # type: ignore[attr-defined]
    return command


def _whole_command(name: str, text: str, stages: Sequence[str]) -> Callable[..., None]:
    def command(
        data: Annotated[Path, typer.Argument(help=_DATA)],
        out: Annotated[Path, typer.Option(help="The folder for the report and all else that is made.")],
        fail_on: FailOn = None,
        dry_run: DryRun = False,
        **options: Any,
    ) -> None:
        given = _given(options)
        settings = Settings(**given)
        if dry_run:
            return _count_requests(out, data, settings.as_json())
        return _summarise(getattr(despur, name)(data, out, **given).content, out, fail_on)

    command.__doc__ = text
    return _with_settings(command, stages)


run = _whole_command("run", "Name the shortcuts in a dataset, train them out, and report.", STAGES)
scan = _whole_command(
    "scan",
    "Find and grade the shortcuts in a dataset, without training a model.",
    [stage for stage in STAGES if stage not in NOT_IN_A_SCAN],
)


def stage_command(stage: str) -> Callable[..., None]:
    def command(
        path: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder or, with --out, the data.")],
        out: Annotated[Path | None, typer.Option(help="The run's folder, when the data is named.")] = None,
        dry_run: DryRun = False,
        **options: Any,
    ) -> None:
        folder, data = (out, path) if out else (path, None)
        if dry_run:
            return _count_requests(folder, data, _given(options))
        from despur.experiment.run import run_stage

        if content := run_stage(stage, folder, data, **_given(options)):
            return _summarise(content, folder)
        return print(printable(f"{folder} is up to date as far as {stage}."))

    command.__doc__ = _STAGE_HELP[stage]
    return _with_settings(command, STAGES[: STAGES.index(stage) + 1])


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the images and the run.")] = Path("despur-demo"),
    backbone: Annotated[str, typer.Option(help="A CLIP model's name, or a folder of weights.")] = "ViT-B/32",
) -> None:
    """Run everything on a small synthetic dataset with a planted shortcut."""
    from despur.experiment.demo import demo

    _summarise(demo(out, backbone).content, out / "run")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _count_requests(out: Path, data: Path | None, options: dict[str, Any]) -> None:
    from despur.experiment.run import stage_experiment
    from despur.shortcuts.attributes.vlm.ask import count_requests

    experiment = stage_experiment(out, data, options)
    if not (vlm := experiment.settings.vlm_settings):
        raise DespurError("--dry-run counts the requests to a vision-language model. Name one with --vlm.")
    print(count_requests(experiment.dataset, vlm))


def _summarise(content: RunContent, out: Path, fail_on: str | None = None) -> None:
    from despur.report.verdict import confounded_warning, run_verdict
    from despur.training.parallel import is_main

    verdict = run_verdict(content)
    lines = ["", verdict.headline, *verdict.sentences, *content.notices]
    if evaluation := content.evaluation:
        doubt = "  (confounded: not to be trusted)" if confounded_warning(content.results) else ""
        lines += ["", f"{'':10}{'mean':>7}  worst {evaluation.group}{doubt}"]
        lines += [
            f"{model.name:10}{model.mean.value:7.1%}  {model.worst.value:6.1%}  "
            f"({model.worst.low:.0%} to {model.worst.high:.0%}, {model.worst.count:,} images)"
            for model in evaluation.models
        ]
    lines += ["", *(f"Saved: {choice['what']}." for choice in content.results.get("choices", ()))]
    if is_main():
        print("\n".join(map(printable, [*lines, f"Report: {out / 'report.html'}"])))
    fail_on_findings(content.results["findings"], fail_on)


def fail_on_findings(findings: Sequence[dict[str, Any]], grade: str | None) -> None:
    if grade and any(each["grade"] in GRADES[GRADES.index(grade) :] for each in findings):
        raise typer.Exit(3)
