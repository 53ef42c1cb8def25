"""The base / new / harmonic mean table, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean, pstdev

from despur.data.tables import table_text
from despur.names import latex_text

SeedResults = Sequence[tuple[float, float]]  # base and new accuracy, for each seed

_HEADINGS = ("Dataset", "Trainer", "Base", "New", "HM")


@dataclass(frozen=True)
class Row:
    dataset: str
    trainer: str
    seeds: SeedResults

    @property
    def cells(self) -> list[tuple[float, float]]:
        """Means and standard deviations over the seeds. As in the papers, HM is that of the two means."""
        base, new = zip(*self.seeds, strict=True)
        harmonic = harmonic_mean([fmean(base), fmean(new)]), pstdev(map(harmonic_mean, self.seeds))
        return [(fmean(base), pstdev(base)), (fmean(new), pstdev(new)), harmonic]


def table_rows(results: Mapping[tuple[str, str], SeedResults]) -> list[Row]:
    """`results` is keyed by dataset and trainer. Several datasets get an average, taken seed by seed."""
    rows = [Row(dataset, trainer, seeds) for (dataset, trainer), seeds in results.items()]
    for trainer in dict.fromkeys(trainer for _, trainer in results):
        own = [seeds for (_, name), seeds in results.items() if name == trainer]
        if len(own) > 1:
            by_seed = zip(*own, strict=True)
            means = [(fmean(base for base, _ in pairs), fmean(new for _, new in pairs)) for pairs in by_seed]
            rows.append(Row("Average", trainer, means))
    return rows


def as_markdown(rows: Sequence[Row]) -> str:
    lines = [_HEADINGS, ("---", "---", "---:", "---:", "---:")]
    body = [(_markdown_text(row.dataset), row.trainer, *_figures(row, " ± ")) for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in (*lines, *body))


def as_csv(rows: Sequence[Row]) -> str:
    header = ["dataset", "trainer", "seeds", "base", "base_std", "new", "new_std", "hm", "hm_std"]
    figures = [[round(number, 2) for cell in row.cells for number in cell] for row in rows]
    return table_text(header, ([r.dataset, r.trainer, len(r.seeds), *f] for r, f in zip(rows, figures, strict=True)))


def as_latex(rows: Sequence[Row]) -> str:
    body = [(latex_text(row.dataset), row.trainer, *_figures(row, r" $\pm$ ")) for row in rows]
    heading, *lines = (" & ".join(line) + r" \\" for line in (_HEADINGS, *body))
    return "\n".join(
        [r"\begin{tabular}{llrrr}", r"\hline", heading, r"\hline", *lines, r"\hline", r"\end{tabular}", ""]
    )


def _figures(row: Row, sign: str) -> list[str]:
    return [f"{mean:.2f}{sign}{spread:.2f}" if len(row.seeds) > 1 else f"{mean:.2f}" for mean, spread in row.cells]


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
