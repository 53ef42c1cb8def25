"""`despur repair`."""

from pathlib import Path
from typing import Annotated

import typer

import despur
from despur.cli import audit as shared


def repair(
    context: typer.Context,
    data: shared.Data,
    model: Annotated[str, typer.Option(help=shared.MODEL_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for the repaired model, the weights and the report.")],
    classes: shared.Classes = None,
    preprocess: shared.Preprocess = None,
    unseen: Annotated[bool, typer.Option("--unseen", help="The model was trained on none of these images.")] = False,
    suspect: shared.Suspects = None,
    ignore: shared.Ignored = None,
    backbone: shared.Backbone = None,
    object_backbone: shared.ObjectBackbone = None,
    words: shared.Words = None,
    subject: shared.Subject = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    seed: shared.Seed = None,
) -> None:
    """Refit your model's last layer against the shortcuts that it relies on."""
    result = despur.repair(**shared.typed_options(context))
    results = result.audit.results
    written = {"Model": results["repair"]["file"], "Weights": "weights.csv", "Report": "report.html"}
    shared.summarise(result.verdict, results, *(f"{what}: {out / name}" for what, name in written.items() if name))
