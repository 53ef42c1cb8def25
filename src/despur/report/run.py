"""The report of `despur run` and `despur scan`."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from despur.report.content import Change, Evaluation, RunContent
from despur.report.page import write_page
from despur.report.verdict import confounded_warning, in_words, run_verdict

_MAX_CHANGES = 16


def write_report(path: str | Path, content: RunContent) -> None:
    write_page(
        path,
        "run.html",
        content=content,
        verdict=run_verdict(content),
        warning=confounded_warning(content.results),
        in_words=in_words,
        groups=_worst_first(content.evaluation) if content.evaluation else [],
        fixed=_from_each_class(content.fixed),
        introduced=_from_each_class(content.introduced),
    )


def _worst_first(evaluation: Evaluation) -> list[tuple[str, str]]:
    compared = evaluation.models[-2:]
    return sorted(compared[-1].groups, key=lambda group: min(model.groups[group].value for model in compared))


def _from_each_class(changes: Sequence[Change]) -> list[Change]:
    by_class: dict[str, list[Change]] = {}
    for change in changes:
        by_class.setdefault(change.label, []).append(change)
    largest = sorted(by_class.values(), key=len, reverse=True)[:_MAX_CHANGES]
    return list(filter(None, chain.from_iterable(zip_longest(*largest))))[:_MAX_CHANGES]
