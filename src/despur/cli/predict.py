"""`despur predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand

from despur.terminal import printable, say

RunArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run` or sas_train.py wrote.")]
MovedBackbone = Annotated[str | None, typer.Option(help="Where the backbone's weights are, if they moved.")]
MovedObjectBackbone = Annotated[str | None, typer.Option(help="Likewise, for the object backbone.")]


class ManyClasses(TyperCommand):
    """Lets `--classes A B` stand for `--classes A --classes B`."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spelled_out, option = list[str](), ""
        for argument in args:
            if argument.startswith("--"):
                option = argument
            elif option == "--classes" and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(argument)
        return super().parse_args(ctx, spelled_out)


def predict(
    folder: RunArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    out: Annotated[Path | None, typer.Option(help="A CSV file to write. Without it, the table is printed.")] = None,
    top_k: Annotated[int, typer.Option(min=1, help="Rows for each image, likeliest label first.")] = 1,
    classes: Annotated[list[str] | None, typer.Option(help="Choose among these classes, trained or new.")] = None,
    backbone: MovedBackbone = None,
    object_backbone: MovedObjectBackbone = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or mps. The default is the fastest there is.")] = None,
    precision: Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16. An ONNX file computes in fp32.")] = "auto",
) -> None:
    """Classify images with a run's model."""
    from despur.data.tables import table_text, write_table
    from despur.experiment.classifier import Prediction
    from despur.experiment.ownership import Outputs
    from despur.experiment.saved_model import load

    if out:
        outputs = Outputs(out.parent, "despur predict")
        outputs.check(out.name)
    predictions = load(folder, backbone, device, precision, object_backbone).predict(images, top_k, classes)
    rows = [(path, label, round(confidence, 4)) for path, label, confidence in predictions]
    if out:
        with outputs.writing() as into:
            write_table(into / out.name, Prediction._fields, rows)
        say(f"Wrote {len(rows):,} rows to {out}.")
    elif sys.stdout.isatty():
        print("\n".join(map(printable, table_text(Prediction._fields, rows).splitlines())))
    else:  # a table in a pipe is data, so it is UTF-8 like the file, whatever the code page
        typer.echo(table_text(Prediction._fields, rows).encode(errors="backslashreplace"), nl=False)
