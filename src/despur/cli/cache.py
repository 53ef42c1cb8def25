"""`despur cache`."""

from typing import Annotated

import typer

from despur.terminal import printable


def cache(
    prune_to: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Drop what was used longest ago, down to a size such as 500MB or 20GB."),
    ] = None,
) -> None:
    """Say what the cache holds, or make it smaller."""
    from despur.cache.contents import FOLDERS, list_entries
    from despur.cache.pruning import prune, total_size
    from despur.cache.sizes import LIMIT_VARIABLE, cache_limit, format_size, parse_size
    from despur.files import cache_root

    root, limit = cache_root(), cache_limit()
    target = None if prune_to is None else parse_size(prune_to, "--prune-to")
    if target is not None:
        print(f"Dropped {format_size(total_size(prune(root, target)))}.")
    entries = list_entries(root)
    print(f"{printable(str(root))} holds {format_size(total_size(entries))}.")
    for name, folder in FOLDERS.items():
        if size := total_size(entry for entry in entries if entry.folder == name):
            print(f"  {name + '/':<10} {format_size(size):>9}  {folder.holds}")
    if target is not None and total_size(entries) > target:
        print("That is more than you asked for: the rest is in use by a run, or cannot be deleted. Try again later.")
    print(f"The limit is {format_size(limit)}. Set {LIMIT_VARIABLE} to change it.")
