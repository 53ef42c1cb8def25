import re
from dataclasses import replace

import numpy as np
import pytest
from image_trees import save_images
from PIL import Image
from report_browser import browser, visit  # noqa: F401

from despur.report.content import Change, RunContent
from despur.report.run import write_report
from despur.report.verdict import run_verdict

MARKUP = '"><b id="leak">{{ 7 * 7 }}</b>&amp;'


def model(correct, names, count=100):
    groups = [
        {"class": name, "context": context, "correct": hits, "count": count}
        for name in names
        for context, hits in (("a", count), ("b", correct))
    ]
    return {"mean": {"correct": count + correct, "count": 2 * count}, "worst_group": groups[1], "groups": groups}


def content_of(
    paths, names=("landbird", "waterbird"), suspects=("surroundings", "sex"), worst=(40, 50, 85), grade="harmful"
):
    effect = {side: {"count": 10, "plain": 5, "shielded": 9} for side in ("with", "against")}
    finding = {"source": "surroundings", "grade": grade, "strength": 0.8, "classes": names, "images": 90, "against": 3}
    finding |= {"harm": {"before": 0.7, "after": 0.9}, "treated": True, "twin_of": None, "effect": effect}
    evidence = {
        "values": suspects[:2],
        "rows": [{"class": name, "counts": [40, 2], "other": 1, "linked": [True, False]} for name in names[:12]],
        "examples": [
            {"class": name, "value": suspects[0], "with": paths * 3, "against": paths, "maps": [[0, 1, 1, 0]]}
            for name in names[:4]
        ],
    }
    results = {
        "findings": [finding | {"suspect": each, "words": {name: [each] for name in names}} for each in suspects],
        "checked": suspects,
        "not_checked": names[:1],
        "why_not_checked": {names[0]: suspects[0]},
        "part_of_class": names[:1],
        "group_gaps": [],
        "choices": [{"what": suspects[0], "why": "it helped"}],
        "scored": {"split": "test", "images": 200, "groups": "inferred"},
        "models": {
            name: model(each, names) for name, each in zip(("zero-shot", "plain", "shielded"), worst, strict=True)
        },
    }
    changes = [Change(paths[0], name, names[0], names[1]) for name in names]
    return RunContent(
        names[0],
        "2 classes",
        results,
        [evidence] * len(suspects),
        [{"what": suspects[0], "accuracy": 0.9, "saved": True}],
        fixed=changes,
        introduced=changes[:1],
        curves={"Loss": {names[0]: [1.0, float("nan"), 0.2]}},
        command=f"despur run {names[0]}",
        settings={"data": names[0]},
    )


@pytest.fixture
def paths(tmp_path):
    names = ["a.png", '"><b id="leak">.png']
    return [str(save_images(tmp_path, *names) / name) for name in names]


@pytest.mark.parametrize(
    ("worst", "tone", "words"),
    [
        ((40, 50, 85), "good", "worst inferred group rises from 50.0% to 85.0%"),
        ((40, 50, 55), "bad", "may be chance"),
        ((40, 50, 50), "bad", "stays near 50.0%"),
        ((40, 80, 30), "bad", "falls from 80.0% to 30.0%"),
        ((95, 50, 85), "good", "Zero-shot does better on its worst inferred group, with 95.0%"),
    ],
)
def test_the_verdict_claims_no_more_than_the_figures(paths, worst, tone, words):
    verdict = run_verdict(content_of(paths, worst=worst))
    assert verdict.tone == tone
    assert words in " ".join([verdict.headline, *verdict.sentences])


def test_finding_nothing_is_no_all_clear(tmp_path):
    results = {
        "findings": [],
        "checked": ["a", "b"],
        "not_checked": ["surroundings"],
        "why_not_checked": {},
        "part_of_class": ["colour"],
        "group_gaps": [],
        "scored": None,
    }
    write_report(tmp_path / "report.html", RunContent("pets", "2 classes", results))
    page = (tmp_path / "report.html").read_text()
    assert "<h1>No finding among the 2 suspects that were checked.</h1>" in page
    assert "<p>Judged to be part of the class: colour.</p><p>Not checked: surroundings.</p>" in page
    assert "Synthetic" not in page


def test_no_accuracy_on_a_confounded_set_comes_before_the_warning(paths, tmp_path):
    write_report(tmp_path / "report.html", content_of(paths, grade="confounded"))
    sections = re.split("<section", (tmp_path / "report.html").read_text())[1:]
    with_figures = [each for each in sections if re.search(r"\d%", each) and 'id="findings"' not in each]
    assert len(with_figures) == 4
    assert all("cannot be trusted" in each for each in with_figures)
    assert "%" not in sections[0].split("cannot be trusted")[0]


def test_an_image_that_has_gone_does_not_cost_the_report(tmp_path):
    write_report(tmp_path / "report.html", content_of([str(tmp_path / "gone.png")]))
    assert "<img" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_in_a_browser(visit, paths, tmp_path, width):  # noqa: F811
    write_report(tmp_path / "report.html", replace(content_of(paths), synthetic=True))
    page = visit(tmp_path / "report.html", width)
    assert page.locator("h1").bounding_box()["y"] < 250
    assert page.locator(".notice").inner_text().startswith("Synthetic data")
    assert page.locator("#accuracy tbody tr").last.inner_text().split()[:4] == [
        "shielded",
        "saved",
        "85.0%",
        "76.7–90.7",
    ]
    assert "inferred" in page.locator("#groups h2").inner_text()
    assert page.locator(".finding h3").all_inner_texts() == ["surroundings", "sex"]
    assert page.locator(".finding").first.locator("img:visible").count() == 18
    assert page.locator(".cells").first.locator("tbody tr").first.inner_text().split() == ["landbird", "40", "2", "1"]
    page.locator(".finding summary").first.click()
    assert page.locator(".finding").first.locator("img:visible").count() == 0
    assert page.locator("#mistakes h3").all_inner_texts() == ["2 fixed", "1 introduced"]
    assert page.locator(".chart .line").count() == 1
    assert "torch" in page.locator("#settings").inner_text()


def test_names_stay_text(visit, paths, tmp_path):  # noqa: F811
    write_report(tmp_path / "report.html", content_of(paths, (MARKUP, "W" * 1000), (MARKUP, "猫" * 1000)))
    page = visit(tmp_path / "report.html", 360)
    assert page.locator("#leak").count() == 0
    assert MARKUP in page.locator(".finding h3").all_inner_texts()


def test_a_thousand_classes_of_the_least_compressible_images(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 2, (112, 112, 3), np.uint8) * 255).save(tmp_path / "noise.png")
    names = [f"{number} {'long ' * 40}" for number in range(1000)]
    write_report(tmp_path / "report.html", content_of([str(tmp_path / "noise.png")], names, names[:10]))
    page = (tmp_path / "report.html").read_text()
    assert (tmp_path / "report.html").stat().st_size < 20_000_000
    assert len(re.findall('class="card finding harmful"', page)) == 10
    assert len(re.findall('class="card finding harmful" open', page)) == 3
    assert "<img" in page.split('id="mistakes"')[1]
