import sys
from dataclasses import dataclass, field

import pytest

from despur.errors import DespurError
from despur.evaluation.accuracy import Accuracy
from despur.report.notebook import NotebookResult
from despur.report.verdict import Verdict

MARKUP = "<img src=x onerror=alert(1)>"
FINDING = {"suspect": MARKUP, "grade": "harmful", "strength": 0.875, "words": {MARKUP: [MARKUP]}, "against": 4}
GROUPS = [{"class": "cat", "context": "sofa", **Accuracy(1, 4).as_json()}]
SCORES = {MARKUP: {"mean": Accuracy(7, 10).as_json(), "worst_group": Accuracy(1, 4).as_json(), "groups": GROUPS}}


@dataclass(frozen=True, repr=False)
class Result(NotebookResult):
    findings: list = field(default_factory=list)
    models: dict = field(default_factory=dict)
    verdict: Verdict = Verdict(f"Found {MARKUP}.", [f"Not checked: {MARKUP}."], "bad")

    @property
    def scores(self):
        return self.models


def test_a_users_text_stays_text():
    html = Result([FINDING] * 30, SCORES)._repr_html_()
    assert "<img" not in html
    assert html.count("<td>harmful</td>") == 20
    assert all(text in html for text in ("Not checked: &lt;img", "0.88", "70.0%", "25.0%", "first 20"))


def test_repr_is_one_line():
    assert repr(Result([FINDING] * 30, SCORES)) == f"<Result: 30 finding(s). Found {MARKUP}.>"


def test_frames():
    result = Result([FINDING], SCORES)
    assert result.to_frame().to_dict("records") == [FINDING]
    assert list(Result().to_frame().columns) == ["suspect", "grade", "strength", "words"]
    assert result.scores_frame()[["images", "class", "context", "accuracy"]].to_numpy().tolist() == [
        ["all", "", "", 0.7],
        ["worst group", "", "", 0.25],
        ["group", "cat", "sofa", 0.25],
    ]
    with pytest.raises(DespurError, match="No model was scored"):
        Result().scores_frame()


def test_without_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(DespurError, match="pip install pandas"):
        Result().to_frame()
