"""The geometry of line charts. `templates/parts.html` draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 388, 10, 190  # the plot's edges, in a picture of 400 by 226
_MAX_POINTS = 400


@dataclass(frozen=True)
class LineChart:
    lines: dict[str, str]  # each line's SVG points
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def lay_out_lines(series: Mapping[str, Sequence[float | None]]) -> LineChart:
    """Values are at steps 1, 2, and so on. Those that are not finite are left out."""
    points = {
        name: [(step, value) for step, value in enumerate(values, 1) if value is not None and math.isfinite(value)]
        for name, values in series.items()
    }
    heights = [value for line in points.values() for _, value in line] or [0.0]
    levels = _round_ticks(min(heights), max(heights))
    last = max(2, *map(len, series.values()), 0)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (step - 1) / (last - 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    stride = math.ceil(last / _MAX_POINTS)
    lines = {
        name: " ".join(f"{x(step)},{y(value)}" for step, value in line[::stride] + line[-1:])
        for name, line in points.items()
    }
    steps = sorted({1} | {int(step) for step in _round_ticks(0, last) if 1 <= step <= last})
    return LineChart(
        lines, [(x(step), f"{step:,}") for step in steps], [(y(level), f"{level:.4g}") for level in levels]
    )


def _round_ticks(low: float, high: float) -> list[float]:
    """A few round numbers that enclose the range."""
    if math.isclose(low, high, rel_tol=1e-3, abs_tol=1e-9):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    magnitude = 10 ** math.floor(math.log10((high - low) / 5))
    gap = next(gap for factor in (1, 2, 5, 10, 20) if (high - low) / (gap := factor * magnitude) <= 5)
    return [index * gap for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
