"""Line charts as SVG for a page. Their colours are the page's CSS variables, so they follow its dark and light."""

import io
import math
from collections.abc import Iterable, Sequence

# Matplotlib takes only real colours, so these stand in for the variables until it has drawn.
_TINT, _MUTED, _RULE = "#000001", "#000002", "#000003"
_IN_PAGE = {_TINT: "var(--tint)", _MUTED: "var(--muted)", _RULE: "var(--rule)", "<g id=": "<g class="}
_STYLE = {"svg.fonttype": "none", "font.size": 8, "axes.formatter.useoffset": False, "lines.solid_capstyle": "round"}
_MOST_POINTS = 400


def line_svg(lines: Iterable[Sequence[float | None]]) -> str:
    """Values are at steps 1, 2, and so on. Those that are not finite are left out. It holds no text but numbers."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), io.StringIO() as file:  # whatever the user's matplotlibrc says
        figure = Figure((4.2, 2.2), frameon=False)
        axes = figure.add_axes((0.14, 0.11, 0.82, 0.82), frameon=False)
        for number, values in enumerate(lines):
            points = [(step, y) for step, y in enumerate(values, 1) if y is not None and math.isfinite(y)]
            points = points[:: len(points) // _MOST_POINTS + 1] + points[-1:]  # a lone point shows if it is there twice
            axes.plot(*zip(*points, strict=True), color=_TINT, gid=f"line c{number % 8}", clip_on=False)
        axes.locator_params("x", nbins=5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
        axes.tick_params(length=0, colors=_MUTED)
        axes.grid(axis="y", color=_RULE, clip_on=False)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        svg = file.getvalue()
    for drawn, in_page in _IN_PAGE.items():
        svg = svg.replace(drawn, in_page)
    return svg[svg.index("<svg") :]
