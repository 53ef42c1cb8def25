"""Results that show themselves in Jupyter, and give DataFrames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from despur.errors import DespurError
from despur.report.page import render
from despur.report.verdict import Verdict

_FINDING_COLUMNS = ("suspect", "grade", "strength", "words")
_MOST_FINDINGS_SHOWN = 20


class NotebookResult:
    """Give it `findings` and `verdict`, and a property `scores` if it has any. A dataclass needs `repr=False`."""

    if TYPE_CHECKING:  # so that each may be a field or a property

        @property
        def findings(self) -> Sequence[Mapping[str, Any]]: ...
        @property
        def verdict(self) -> Verdict: ...

    @property
    def scores(self) -> Mapping[str, Mapping[str, Any]]:
        """Each model's `mean`, `worst_group` and `groups`, as under `models` in results.json."""
        return {}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each finding, gravest first."""
        columns = dict.fromkeys([*_FINDING_COLUMNS, *(key for finding in self.findings for key in finding)])
        return _pandas().DataFrame(list(self.findings), columns=list(columns))

    def scores_frame(self) -> Any:
        """A pandas DataFrame with a row for each model on all images, on its worst group and on each group."""
        if not self.scores:
            raise DespurError("No model was scored here. to_frame() gives the findings, and despur.run gives scores.")
        rows = []
        for model, scores in self.scores.items():
            parts = [("all", scores["mean"]), ("worst group", scores["worst_group"])]
            parts += [("group", group) for group in scores["groups"]]
            rows += [{"model": model, "images": images, "class": "", "context": "", **own} for images, own in parts]
        return _pandas().DataFrame(rows)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.findings):,} finding(s). {self.verdict.headline}>"

    def _repr_html_(self) -> str:
        return render("notebook.html", result=self, most=_MOST_FINDINGS_SHOWN)


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        raise DespurError("A DataFrame needs pandas. Install it with: pip install pandas") from None
    return pandas
