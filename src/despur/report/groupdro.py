"""The results of the detector for embeddings, as text and as a page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from despur.report.page import write_page
from despur.terminal import printable

_COLUMNS = "Group", "Held-out rows", "Plain head", "GroupDRO head", "Weight q"
_MAX_LISTED_GROUPS = 40


def _worst_groups(report: dict[str, Any]) -> dict[Any, int]:
    """`group_id_map`, cut to the groups that the plain head does worst on if there are too many to list."""
    groups = report["group_id_map"]
    plain = report["plain"]
    ranked = sorted(groups.values(), key=lambda i: plain[f"avg_acc_group:{i}"] if plain[f"count_group:{i}"] else 2)
    listed = set(ranked[:_MAX_LISTED_GROUPS])
    return {group: number for group, number in groups.items() if number in listed}


def _table_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    """The cells under `_COLUMNS`."""
    plain, final, listed = report["plain"], report["final"], _worst_groups(report)
    rows: list[tuple[str, ...]] = []
    for group, number in listed.items():
        count = final[f"count_group:{number}"]
        accuracies = (f"{head[f'avg_acc_group:{number}']:.1%}" if count else "-" for head in (plain, final))
        rows.append((printable(str(group)), f"{count:,}", *accuracies, f"{report['final_adv_probs'][number]:.3f}"))
    if unlisted := report["n_groups"] - len(listed):
        rows.append((f"and {unlisted:,} more", "", "", "", ""))
    for name, key in ("Average", "avg_acc"), ("Worst group", "worst_group_acc"):
        rows.append((name, "", f"{plain[key]:.1%}", f"{final[key]:.1%}", ""))
    return rows


def summarise(results: dict[str, Any]) -> str:
    rows = [_COLUMNS, *_table_rows(results["report"])]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others, strict=True)]).rstrip() for row in rows]
    return "\n".join(
        [f"GroupDRO shortcut risk: {results['risk_level'].upper()}", printable(results["notes"]), "", *table]
    )


def write_report(path: str | Path, results: dict[str, Any], settings: Mapping[str, Any]) -> None:
    report = results["report"]
    heads = {"GroupDRO head": "val_worst_group_acc", "Plain head": "plain_worst_group_acc"}
    write_page(
        path,
        "groupdro.html",
        results=results,
        columns=_COLUMNS,
        rows=_table_rows(report),
        curves={head: [100 * epoch[key] for epoch in report["history"]] for head, key in heads.items()},
        weights={group: float(report["final_adv_probs"][number]) for group, number in _worst_groups(report).items()},
        settings={name.replace("_", " "): value for name, value in settings.items() if "loader" not in name},
    )
