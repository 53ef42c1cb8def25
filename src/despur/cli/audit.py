"""`despur audit`."""

from pathlib import Path
from typing import Annotated

import typer

from despur.terminal import printable


def audit(
    data: Annotated[Path, typer.Argument(help="The images and their true classes, in any layout that `run` reads.")],
    predictions: Annotated[Path, typer.Option(help="A CSV file with the columns path and label (or prediction).")],
    out: Annotated[Path, typer.Option(help="The folder for report.html and audit.json.")],
    backbone: Annotated[str | None, typer.Option(help="The CLIP model that scores the attributes.")] = None,
    words: Annotated[Path | None, typer.Option(help="A file that gives words for the classes.")] = None,
    attribute: Annotated[list[str] | None, typer.Option(help="A suspect to try beside the built-in ones.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or mps. The default is the fastest there is.")] = None,
    subject: Annotated[str | None, typer.Option(help="The column whose images count as one.")] = None,
) -> None:
    """Name the attributes on which any classifier's errors gather."""
    from despur.experiment.audit import audit
    from despur.report.audit import audit_verdict

    result = audit(
        data,
        predictions,
        out,
        backbone=backbone,
        words=words,
        attributes=attribute or (),
        device=device,
        subject=subject,
    )
    verdict = audit_verdict(result)
    for line in (verdict.headline, *verdict.sentences, f"Report: {out / 'report.html'}"):
        print(printable(line))
