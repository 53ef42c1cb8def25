import math
import re
from xml.etree import ElementTree

import matplotlib
import pytest

from despur.report.charts import line_svg


def points_of(group):
    return [tuple(map(float, pair)) for pair in re.findall(r"[ML] (\S+) (\S+)", group.find(".//{*}path").get("d"))]


def groups_of(svg, kind):
    return [each for each in ElementTree.fromstring(svg).iterfind(".//{*}g") if each.get("class", "").startswith(kind)]


def test_a_line_meets_its_ticks_and_passes_over_what_is_not_finite():
    svg = line_svg([[0.0, None, 0.5, math.inf, 1.0]])
    heights = {float(tick.find(".//{*}text").text): points_of(tick)[0][1] for tick in groups_of(svg, "ytick")}
    places = {
        int(text.text): float(text.get("x")) for tick in groups_of(svg, "xtick") for text in tick.iterfind(".//{*}text")
    }
    expected = [pytest.approx((places[step], heights[value])) for step, value in ((1, 0), (3, 0.5), (5, 1))]
    assert points_of(groups_of(svg, "line c0")[0])[:3] == expected


@pytest.mark.parametrize("values", [[], [math.nan], [2.0], [5.0, 5.0], [-3e38, 3e38], [1e-30, 0.0]], ids=str)
def test_lines_stay_inside_their_chart(values):
    svg = line_svg([values, [1.0]])
    width, height = map(float, ElementTree.fromstring(svg).get("viewBox").split()[2:])
    points = [point for line in groups_of(svg, "line c") for point in points_of(line)]
    assert points
    assert all(0 <= x <= width and 0 <= y <= height for x, y in points)


def test_a_chart_repeats_itself_whatever_the_users_style_and_takes_the_pages_colours():
    svg = line_svg([[1, 2], [2, 1]])
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.facecolor": "red", "text.usetex": True}):
        assert line_svg([[1, 2], [2, 1]]) == svg
    assert set(re.findall(r"(?:fill|stroke): ([^;\"]+)", svg)) == {"none", "var(--tint)", "var(--muted)", "var(--rule)"}
    assert " id=" not in svg
