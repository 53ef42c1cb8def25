"""A benchmark's table, as Markdown, CSV and LaTeX. Each row says what ran."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, harmonic_mean, pstdev, stdev

import scipy

from despur.data.tables import table_text
from despur.names import latex_text

SeedResults = Sequence[tuple[float, ...]]  # for each seed: base and new accuracy, or the one on all classes


@dataclass(frozen=True)
class Variant:
    dataset: str
    trainer: str
    learner: str
    sas: bool
    descriptions: str  # yes, no, or some of an average's datasets
    shots: int


@dataclass(frozen=True)
class TableRow:
    variant: Variant
    seeds: SeedResults
    without_sas: SeedResults | None = None  # the same seeds

    @property
    def cells(self) -> list[tuple[float, float]]:
        """Means and standard deviations over the seeds. As in the papers, HM is that of the two means."""
        cells = [(fmean(column), pstdev(column)) for column in zip(*self.seeds, strict=True)]
        harmonic = harmonic_mean([mean for mean, _ in cells]), pstdev(map(harmonic_mean, self.seeds))
        return [*cells, harmonic] if len(cells) > 1 else cells

    @property
    def gain(self) -> tuple[float, ...]:
        """The mean paired gain from SAS in the last column, then the ends of its 95% t interval, as far as known."""
        if self.without_sas is None:
            return ()
        gains = [harmonic_mean(on) - harmonic_mean(off) for on, off in zip(self.seeds, self.without_sas, strict=True)]
        if len(gains) < 2:
            return (gains[0],)
        half = scipy.stats.t.ppf(0.975, len(gains) - 1) * stdev(gains) / len(gains) ** 0.5
        return fmean(gains), fmean(gains) - half, fmean(gains) + half


def table_rows(results: Mapping[Variant, SeedResults]) -> list[TableRow]:
    """Several datasets get an average, taken seed by seed."""
    alike: dict[Variant, list[Variant]] = {}
    for variant in results:
        alike.setdefault(replace(variant, dataset="Average", descriptions=""), []).append(variant)
    every = dict(results)
    for average, variants in alike.items():
        if len(variants) > 1:
            kinds, by_seed = {each.descriptions for each in variants}, zip(*map(results.get, variants), strict=True)
            means = [tuple(map(fmean, zip(*own, strict=True))) for own in by_seed]
            every[replace(average, descriptions=kinds.pop() if len(kinds) == 1 else "some")] = means
    return [
        TableRow(each, own, every.get(replace(each, sas=False)) if each.sas else None) for each, own in every.items()
    ]


def as_markdown(rows: Sequence[TableRow]) -> str:
    heading, *body = _lines(rows, " ± ")
    lines = [heading, ["---"] * 4 + ["---:"] * (len(heading) - 4)]
    lines += [[*map(_markdown_text, line[:2]), *line[2:]] for line in body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_csv(rows: Sequence[TableRow]) -> str:
    names = [name.lower() + suffix for name in _figure_names(rows) for suffix in ("", "_std")]
    header = ["dataset", "trainer", "seeds", *names, "learner", "sas", "descriptions", "shots"]
    lines = []
    for row in rows:
        own, figures = row.variant, [round(number, 2) for cell in row.cells for number in cell]
        gain = [*(round(number, 2) for number in row.gain), "", "", ""][:3]
        what = own.learner, _yes_or_no(own.sas), own.descriptions, own.shots
        lines.append([own.dataset, own.trainer, len(row.seeds), *figures, *what, *gain])
    return table_text([*header, "sas_gain", "sas_gain_low", "sas_gain_high"], lines)


def as_latex(rows: Sequence[TableRow]) -> str:
    cells = [[*map(latex_text, line[:2]), *line[2:]] for line in _lines(rows, r" $\pm$ ")]
    heading, *lines = (" & ".join(line).replace("95%", r"95\%") + r" \\" for line in cells)
    begin = r"\begin{tabular}{llll" + "r" * (len(cells[0]) - 4) + "}"
    return "\n".join([begin, r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}", ""])


def _lines(rows: Sequence[TableRow], sign: str) -> list[list[str]]:
    """The heading, then the rows. Columns that would say nothing are left out."""
    has_shots, has_gains = len({row.variant.shots for row in rows}) > 1, any(row.gain for row in rows)
    heading = ["Dataset", "Learner", "SAS", "Descriptions", *["Shots"] * has_shots, *_figure_names(rows)]
    lines = [heading + ["Gain from SAS (95% interval)"] * has_gains]
    for row in rows:
        own, gain = row.variant, [f"{number:+.2f}" for number in row.gain]
        figures = [
            f"{mean:.2f}{sign}{spread:.2f}" if len(row.seeds) > 1 else f"{mean:.2f}" for mean, spread in row.cells
        ]
        what = [own.dataset, own.learner, _yes_or_no(own.sas), own.descriptions, *[str(own.shots)] * has_shots]
        lines.append(what + figures + ["{} ({} to {})".format(*gain) if len(gain) > 1 else "".join(gain)] * has_gains)
    return lines


def _figure_names(rows: Sequence[TableRow]) -> list[str]:
    return ["Base", "New", "HM"] if len(rows[0].cells) > 1 else ["Accuracy"]


def _yes_or_no(flag: bool) -> str:
    return "yes" if flag else "no"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
