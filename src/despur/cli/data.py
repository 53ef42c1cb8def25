"""`despur data check`."""

from pathlib import Path
from typing import Annotated

import typer

from despur.terminal import printable

_MAX_LINES = 20


def check(
    data: Annotated[
        Path, typer.Argument(help="Class folders, a CSV file, a benchmark's folder or CoOp's data folder.")
    ],
    dataset: Annotated[str | None, typer.Option(help="The benchmark to look for in DATA, such as eurosat.")] = None,
    words: Annotated[Path | None, typer.Option(help="A file that gives words for the classes.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Look for each image without decoding it.")] = False,
) -> None:
    """Say what a dataset holds, what is missing or damaged, and where to get it."""
    from despur.data.check import check_data

    if quick:
        checks = check_data(data, dataset, words, decode=False)
    else:
        from despur.copies.search import near_copies

        checks = check_data(data, dataset, words, copies=near_copies)
    for each in checks:
        print(printable(each.title))
        for lines in (each.facts, [f"problem: {problem}" for problem in each.problems]):
            for line in lines[:_MAX_LINES]:
                print(f"  {printable(line)}")
            if len(lines) > _MAX_LINES:
                print(f"  and {len(lines) - _MAX_LINES:,} more")
    problems = sum(len(each.problems) for each in checks)
    print(f"{problems:,} problem{'s' * (problems > 1)} to put right." if problems else "No problems.")
    raise typer.Exit(1 if problems else 0)
