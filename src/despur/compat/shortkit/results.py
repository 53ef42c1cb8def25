"""What a fit found: as the dictionary that programs read, as text and as a page."""

from pathlib import Path
from typing import Any

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.feeds import Feed
from despur.compat.shortkit.fitting import Fitted
from despur.compat.shortkit.scores import MODERATE_GAP, Gap, Scores, find_gap
from despur.report.page import write_page
from despur.terminal import printable

COLUMNS = "Group", "Held-out rows", "Plain head", "GroupDRO head", "Weight q"
_FEW_ROWS = 20
_MAX_LISTED_GROUPS = 40


def build_results(feed: Feed, fitted: Fitted, config: GroupDROConfig) -> dict[str, Any]:
    schema, final, last = feed.schema, fitted.final, fitted.epochs[-1]
    gap = find_gap(last.plain)
    history = [
        {"epoch": number}
        | epoch.train.as_dict("train_")
        | epoch.robust.as_dict("val_")
        | {"plain_avg_acc": epoch.plain.average, "plain_worst_group_acc": epoch.plain.worst}
        | {f"adv_prob_group:{group}": weight for group, weight in enumerate(epoch.q.tolist())}
        for number, epoch in enumerate(fitted.epochs)
    ]
    return {
        "method": "groupdro",
        "success": True,
        "shortcut_detected": gap.risk_level != "low",
        "risk_level": gap.risk_level,
        "notes": " ".join([_verdict(gap), *_cautions(final)]),
        "metrics": {"avg_acc": final.average, "worst_group_acc": final.worst, "plain_gap": gap.size},
        "metadata": {
            "n_features": len(schema.scale),
            "n_classes": len(schema.classes),
            "n_groups": len(schema.groups),
            "n_folds": len(feed.group_counts),
            "n_epochs": config.n_epochs,
            "batch_size": config.batch_size,
            "robust": config.robust,
        },
        "report": {
            "success": True,
            "method": "groupdro",
            "n_groups": len(schema.groups),
            "group_id_map": {group: number for number, group in enumerate(schema.groups)},
            "history": history,
            "best_epoch": fitted.kept,
            "final": final.as_dict(),
            "plain": last.plain.as_dict(),
            "final_adv_probs": last.q.numpy(),
        },
    }


def worst_groups(report: dict[str, Any]) -> dict[Any, int]:
    """`group_id_map`, cut to the groups that the plain head does worst on if there are too many to list."""
    groups = report["group_id_map"]
    plain = report["plain"]
    ranked = sorted(groups.values(), key=lambda i: plain[f"avg_acc_group:{i}"] if plain[f"count_group:{i}"] else 2)
    listed = set(ranked[:_MAX_LISTED_GROUPS])
    return {group: number for group, number in groups.items() if number in listed}


def table_rows(report: dict[str, Any]) -> list[tuple[str, ...]]:
    """The cells under `COLUMNS`."""
    plain, final, listed = report["plain"], report["final"], worst_groups(report)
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
    rows = [COLUMNS, *table_rows(results["report"])]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows]
    return "\n".join(
        [f"GroupDRO shortcut risk: {results['risk_level'].upper()}", printable(results["notes"]), "", *table]
    )


def write_report(path: str | Path, results: dict[str, Any], config: GroupDROConfig) -> None:
    report = results["report"]
    heads = {"GroupDRO head": "val_worst_group_acc", "Plain head": "plain_worst_group_acc"}
    write_page(
        path,
        "groupdro.html",
        results=results,
        columns=COLUMNS,
        rows=table_rows(report),
        curves={head: [100 * epoch[key] for epoch in report["history"]] for head, key in heads.items()},
        weights={group: float(report["final_adv_probs"][number]) for group, number in worst_groups(report).items()},
        settings={name.replace("_", " "): value for name, value in vars(config).items() if "loader" not in name},
    )


def _verdict(gap: Gap) -> str:
    if gap.size <= MODERATE_GAP:
        return f"A plain head is within {100 * MODERATE_GAP:.0f} points of its average in every group."
    figures = (
        f"A plain head scores {gap.accuracy:.1%} on {gap.where}, "
        f"{100 * gap.size:.1f} points below its average for the same classes"
    )
    return f"{figures}." if gap.beyond_chance else f"{figures}, but on {gap.rows:,} held-out rows that could be chance."


def _cautions(final: Scores) -> list[str]:
    counts, schema = final.group_counts, final.schema
    cautions = []
    if absent := int((counts == 0).sum()):
        cautions.append(f"Groups with no held-out row, and so no score: {absent}.")
    if small := int(((counts > 0) & (counts < _FEW_ROWS)).sum()):
        cautions.append(f"Groups with under {_FEW_ROWS} held-out rows, and so a rough score: {small}.")
    if len(schema.groups) == 1:
        cautions.append("All rows are in one group, so there is nothing to compare.")
    return cautions
