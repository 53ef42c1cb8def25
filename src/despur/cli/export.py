"""`despur export`."""

from pathlib import Path
from typing import Annotated

import typer

from despur.cli.predict import MovedBackbone, MovedObjectBackbone, RunArgument
from despur.terminal import say


def export(
    folder: RunArgument,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    backbone: MovedBackbone = None,
    object_backbone: MovedObjectBackbone = None,
) -> None:
    """Write a run's model as one ONNX file, which needs neither despur nor torch."""
    from despur.experiment.export import export as export_model

    written = export_model(folder, onnx, backbone, object_backbone)
    say(f"Wrote {onnx} ({written.stat().st_size / 1e6:,.0f} MB), and checked it against despur's own predictions.")
