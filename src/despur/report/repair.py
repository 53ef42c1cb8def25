"""A repair's outcome in plain words."""

from collections.abc import Mapping
from typing import Any

from despur.report.page import percent
from despur.report.verdict import Verdict, confounded_warning, in_words, quoted


def repair_verdict(results: Mapping[str, Any]) -> Verdict:
    repair, warning = results["repair"], list(filter(None, [confounded_warning(results)]))
    if not repair["repaired"]:
        is_flawed = any(each["grade"] != "linked" for each in results["findings"])
        return Verdict("The model is unchanged.", [repair["reason"], *warning], "bad" if is_flawed else "neutral")
    treated = [each for each in results["findings"] if each["treated"]]
    sentences = [*map(in_words, treated), repair["reason"]]
    if models := repair["models"]:
        worst, mean = (
            " to ".join(percent(models[name][score]["accuracy"]) for name in ("given", "repaired"))
            for score in ("worst_group", "mean")
        )
        scored, group = results["scored"], "group" if repair["groups"] == "given" else "inferred group"
        sentences.append(
            f"On {scored['images']:,} {scored['split']} images, the worst {group} goes from {worst}, and all images "
            f"from {mean}."
        )
    sentences.append("Images that go with a shortcut lose its help, so accuracy on those may fall a little.")
    headline = f"Refitted the last layer against {quoted([each['suspect'] for each in treated])}."
    return Verdict(headline, [*sentences, *warning], "good")
