import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_trees import save_images
from PIL import Image
from report_browser import browser, visit  # noqa: F401

from despur.evaluation.accuracy import Accuracy
from despur.report.charts import lay_out_lines
from despur.report.content import Change, ClassFindings, Evaluation, ModelScores, RunContent, Shortcut
from despur.report.run import write_report
from despur.report.verdict import run_verdict

MARKUP = '"><b id="leak">{{ 7 * 7 }}</b>&amp;'


def model(name, correct, names=("landbird",), count=100):
    groups = {
        (each, context): Accuracy(hits, count) for each in names for context, hits in (("a", count), ("b", correct))
    }
    return ModelScores(name, Accuracy(count + correct, 2 * count), Accuracy(correct, count), groups)


def content_of(paths, names=("landbird", "waterbird"), attributes=("forest", "ocean"), worst=(40, 50, 85)):
    def some(start):
        return [paths[(start * 6 + step) % len(paths)] for step in range(6)]

    classes = [
        ClassFindings(
            name,
            [
                Shortcut(each, 1 / rank, some(4 * n), some(4 * n + 1), some(4 * n + 2))
                for rank, each in enumerate(attributes, 1)
            ],
            against=some(4 * n + 3),
            shielded=n == 1,
        )
        for n, name in enumerate(names)
    ]
    models = [model(*each, names) for each in zip(("Zero-shot", "Plain", "Shielded"), worst, strict=True)]
    changes = [Change(paths[0], name, names[0], names[1]) for name in names]
    return RunContent(
        names[0],
        "2 classes",
        classes,
        Evaluation(models, "200 test images", groups_inferred=True),
        choices=[(attributes[0], "it helped")],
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
        ((40, 50, 55), "neutral", "may be chance"),
        ((40, 50, 50), "neutral", "stays near 50.0%"),
        ((40, 80, 30), "bad", "falls from 80.0% to 30.0%"),
        ((95, 50, 85), "good", "Zero-shot does better on its worst inferred group, with 95.0%"),
    ],
)
def test_the_verdict_claims_no_more_than_the_figures(paths, worst, tone, words):
    verdict = run_verdict(content_of(paths, worst=worst))
    assert verdict.tone == tone
    assert words in " ".join([verdict.headline, *verdict.sentences])


def test_a_run_that_found_nothing(tmp_path):
    write_report(tmp_path / "report.html", RunContent("pets", "2 classes", [ClassFindings("a"), ClassFindings("b")]))
    page = (tmp_path / "report.html").read_text()
    assert "<h1>Found no shortcut.</h1>" in page
    assert "Synthetic" not in page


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
        "Shielded",
        "saved",
        "85.0%",
        "76.7–90.7",
    ]
    assert "inferred" in page.locator("#groups h2").inner_text()
    assert page.locator(".class h3").all_inner_texts() == ["waterbird", "landbird"]
    assert page.locator(".class").first.locator("img:visible").count() == 24
    page.locator(".shortcut summary", has_text="ocean").first.click()
    assert page.locator(".class").first.locator("img:visible").count() == 42
    assert page.locator("#mistakes h3").all_inner_texts() == ["2 fixed", "1 introduced"]
    assert page.locator("polyline").count() == 1
    assert "torch" in page.locator("#settings").inner_text()


def test_names_stay_text(visit, paths, tmp_path):  # noqa: F811
    write_report(tmp_path / "report.html", content_of(paths, (MARKUP, "W" * 1000), (MARKUP, "猫" * 1000)))
    page = visit(tmp_path / "report.html", 360)
    assert page.locator("#leak").count() == 0
    assert MARKUP in page.locator(".class h3").all_inner_texts()


def test_a_thousand_classes_of_the_least_compressible_images(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 2, (112, 112, 3), np.uint8) * 255).save(tmp_path / "noise.png")
    names = [f"{number} {'long ' * 40}" for number in range(1000)]
    write_report(tmp_path / "report.html", content_of([str(tmp_path / "noise.png")], names, names[:10]))
    page = (tmp_path / "report.html").read_text()
    assert (tmp_path / "report.html").stat().st_size < 20_000_000
    assert len(re.findall('class="card class"', page)) == 1000
    assert len(re.findall('class="card class" open', page)) == 3
    assert "<img" in page.split('id="mistakes"')[1]


@given(st.lists(st.none() | st.floats(width=32), max_size=30))
def test_lines_stay_inside_their_chart(values):
    chart = lay_out_lines({"loss": values})
    points = [tuple(map(float, point.split(","))) for point in chart.lines["loss"].split()]
    assert all(48 <= x <= 388 and 10 <= y <= 190 for x, y in points)
    assert 2 <= len(chart.y_ticks) <= 8


def test_a_line_meets_its_ticks():
    chart = lay_out_lines({"accuracy": [0.0, 0.6, 1.0]})
    heights = {text: y for y, text in chart.y_ticks}
    assert chart.lines["accuracy"].split()[:3] == [
        f"48.0,{heights['0']}",
        f"218.0,{heights['0.6']}",
        f"388.0,{heights['1']}",
    ]
