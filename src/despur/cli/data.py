"""`despur data check`."""

from pathlib import Path
from typing import Annotated

import typer

from despur.terminal import printable


def check(
    data: Annotated[Path, typer.Argument(help="Class folders, a table, a benchmark's folder or CoOp's data folder.")],
    dataset: Annotated[str | None, typer.Option(help="The benchmark to look for in DATA, such as eurosat.")] = None,
    words: Annotated[Path | None, typer.Option(help="A file that gives words for the classes.")] = None,
    subject: Annotated[str | None, typer.Option(help="The column that says whose image each is.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Look for each image without decoding it.")] = False,
) -> None:
    """Say what a dataset holds, what is missing or damaged, and where to get it."""
    from despur.data.check import check_data

    if quick:
        checks = check_data(data, dataset, words, decode=False, subject=subject)
    else:
        from despur.copies.search import near_copies

        checks = check_data(data, dataset, words, copies=near_copies, subject=subject)
    for each in checks:
        print(printable(each.title))
        for kind, lines in (("", each.facts), ("note: ", each.notices), ("problem: ", each.problems)):
            for line in lines:
                print(f"  {kind}{printable(line)}")
    problems = sum(len(each.problems) for each in checks)
    if problems:
        print(f"{problems:,} problem{'s' * (problems > 1)} to put right.")
    else:
        print("Usable, if the notes above are right." if any(each.notices for each in checks) else "No problems.")
    raise typer.Exit(1 if problems else 0)
