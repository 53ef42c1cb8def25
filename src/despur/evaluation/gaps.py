"""The gap in accuracy between the user's own groups."""

from typing import Any

from despur.evaluation.accuracy import Scores


def widest_gap(scores: Scores[tuple[str, str]]) -> dict[str, Any] | None:
    """The two groups that are most surely apart. A group is a class and a context."""
    groups = scores.groups
    if len({context for _, context in groups}) < 2:
        return None
    # By their intervals, so that one wrong image in a group of one does not hide a real gap.
    worst = min(groups, key=lambda group: (groups[group].high, groups[group].value))
    others = [group for group in groups if group[1] != worst[1]]
    best = max([group for group in others if group[0] == worst[0]] or others, key=lambda group: groups[group].low)
    worst, best = sorted((worst, best), key=lambda group: groups[group].value)
    ends = {
        end: {"class": group[0], "group": group[1], **groups[group].as_json()}
        for end, group in (("worst", worst), ("best", best))
    }
    return ends | {"is_clear": groups[worst].high < groups[best].low}
