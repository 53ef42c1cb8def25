"""A benchmark's last column against the number of shots, as a figure with a panel for each dataset."""

import io
import math
from collections.abc import Sequence

from matplotlib import style
from matplotlib.figure import Figure

from despur.compat.coop.tables import TableRow

_PANELS_IN_A_ROW = 4


def shot_curves_svg(rows: Sequence[TableRow]) -> str:
    """A learner has one colour. Its line is solid with SAS, and dashed without."""
    datasets = list(dict.fromkeys(row.variant.dataset for row in rows))
    learners = list(dict.fromkeys(row.variant.learner for row in rows))
    curves: dict[tuple[str, str, bool], list[tuple[int, float, float]]] = {}
    for row in sorted(rows, key=lambda row: row.variant.shots):
        own = row.variant
        curves.setdefault((own.dataset, own.learner, own.sas), []).append((own.shots, *row.cells[-1]))
    columns, lines = min(len(datasets), _PANELS_IN_A_ROW), math.ceil(len(datasets) / _PANELS_IN_A_ROW)
    with style.context(["default", {"text.parse_math": False, "svg.hashsalt": "despur"}]), io.StringIO() as file:
        figure = Figure((3.6 * columns + 1.6, 3.2 * lines), layout="constrained")
        panels = {
            name: figure.add_subplot(lines, columns, number, title=name) for number, name in enumerate(datasets, 1)
        }
        for (dataset, learner, sas), points in curves.items():
            shots, means, spreads = zip(*points, strict=True)
            look = f"C{learners.index(learner) % 10}o{'-' if sas else '--'}"
            panels[dataset].errorbar(shots, means, spreads, fmt=look, markersize=4, label=learner + " + SAS" * sas)
            measure = "Harmonic mean (%)" if len(rows[0].cells) > 1 else "Accuracy (%)"
            panels[dataset].set(xticks=shots, xlabel="Images a class", ylabel=measure)
        figure.legend(*panels[datasets[0]].get_legend_handles_labels(), loc="outside right upper", frameon=False)
        figure.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()
