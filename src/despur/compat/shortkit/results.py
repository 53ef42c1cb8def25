"""What a fit found, as the dictionary that ShortKit-ML's users read."""

from typing import Any

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.schema import Schema
from despur.evaluation.cells import CellScores
from despur.evaluation.risk import MODERATE_GAP, Gap, find_gap
from despur.training.cross_fit import CrossFit, fair_scores

_FEW_ROWS = 20


def build_results(fitted: CrossFit, schema: Schema, config: GroupDROConfig) -> dict[str, Any]:
    final, last = fair_scores(fitted.epochs), fitted.epochs[-1]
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
            **schema.sizes,
            "n_folds": fitted.folds,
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
            "best_epoch": fitted.best_epoch,
            "final": final.as_dict(),
            "plain": last.plain.as_dict(),
            "final_adv_probs": last.q.numpy(),
        },
    }


def _verdict(gap: Gap) -> str:
    if gap.size <= MODERATE_GAP:
        return f"A plain head is within {100 * MODERATE_GAP:.0f} points of its average in every group."
    figures = (
        f"A plain head scores {gap.accuracy:.1%} on {gap.where}, "
        f"{100 * gap.size:.1f} points below its average for the same classes"
    )
    return f"{figures}." if gap.beyond_chance else f"{figures}, but on {gap.rows:,} held-out rows that could be chance."


def _cautions(final: CellScores) -> list[str]:
    counts, cautions = final.group_counts, []
    if absent := int((counts == 0).sum()):
        cautions.append(f"Groups with no held-out row, and so no score: {absent}.")
    if small := int(((counts > 0) & (counts < _FEW_ROWS)).sum()):
        cautions.append(f"Groups with under {_FEW_ROWS} held-out rows, and so a rough score: {small}.")
    if len(counts) == 1:
        cautions.append("All rows are in one group, so there is nothing to compare.")
    return cautions
