"""`despur audit`, and the options that `despur repair` shares with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import despur
from despur.cli.run import FailOn, fail_on_findings
from despur.names import some
from despur.terminal import printable

if TYPE_CHECKING:
    from despur.report.verdict import Verdict

MODEL_HELP = "An ONNX file, a torch.export file, or a timm or transformers folder or hub name."
Data = Annotated[Path, typer.Argument(help="The images and their true classes, in any layout that `run` reads.")]
Classes = Annotated[list[str] | None, typer.Option(help="The class of each of the model's outputs, in order.")]
Preprocess = Annotated[Path | None, typer.Option(help="A JSON or YAML file that says how images are prepared.")]
Suspects = Annotated[list[str] | None, typer.Option(help='Try this too: "a ruler|no ruler". May be repeated.')]
Ignored = Annotated[list[str] | None, typer.Option(help="A suspect that is part of the class. May be repeated.")]
Backbone = Annotated[str | None, typer.Option(help="It finds the suspects. The default is SigLIP 2.")]
ObjectBackbone = Annotated[
    str | None, typer.Option(help="It finds the object: dinov2, a timm name or folder, or none.")
]
Words = Annotated[Path | None, typer.Option(help="A file that gives words for the classes.")]
Subject = Annotated[str | None, typer.Option(help="The column whose images count as one.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or mps. The default is the fastest there is.")]
Precision = Annotated[str | None, typer.Option(help="Of the backbones: auto, fp32, bf16 or fp16.")]
Seed = Annotated[int | None, typer.Option(help="Decides which images are held out and exchanged.")]


def audit(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for report.html and audit.json.")],
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
    predictions: Annotated[Path | None, typer.Option(help="Or a CSV file with the columns path and label.")] = None,
    classes: Classes = None,
    preprocess: Preprocess = None,
    fail_on: FailOn = None,
    suspect: Suspects = None,
    ignore: Ignored = None,
    attribute: Annotated[list[str] | None, typer.Option(help="A word on which errors may gather.")] = None,
    all: Annotated[bool, typer.Option("--all", help="Look at every image of a large set.")] = False,
    backbone: Backbone = None,
    object_backbone: ObjectBackbone = None,
    words: Words = None,
    subject: Subject = None,
    device: Device = None,
    precision: Precision = None,
    seed: Seed = None,
) -> None:
    """Find the shortcuts that your model relies on."""
    options = typed_options(context, "fail_on", "attribute")
    result = despur.audit(**options, attributes=attribute or ())
    summarise(result.verdict, result.results, f"Report: {out / 'report.html'}")
    fail_on_findings(result.findings, fail_on)


def typed_options(context: typer.Context, *others: str) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if value not in (None, (), []) and name not in others}


def summarise(verdict: Verdict, results: Mapping[str, Any], *last_lines: str) -> None:
    lines = [verdict.headline, *verdict.sentences, *results["notices"]]
    if order := results["class_order"]:
        outputs = sorted(order["outputs"], key=order["outputs"].get)
        lines.append(f"Class order, {order['source']}: {some(outputs)}.")
    print("\n".join(map(printable, [*lines, *last_lines])))
