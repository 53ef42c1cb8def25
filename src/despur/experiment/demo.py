"""The whole pipeline on drawn images."""

from pathlib import Path

from despur.data.folders import absolute
from despur.experiment.changes import changing
from despur.experiment.demo_data import draw_demo_data
from despur.experiment.ownership import Outputs
from despur.experiment.run import RunResult, run
from despur.terminal import say


def demo(out: str | Path = "despur-demo", backbone: str = "ViT-B/32") -> RunResult:
    """The images go to `out/data`, and the run to `out/run`."""
    say("Drawing a synthetic dataset: pentagons mostly on grass, hexagons mostly on water.")
    folder = absolute(out)
    with changing(folder):
        with Outputs(folder, "despur demo").writing() as into:
            table = draw_demo_data(into / "data").relative_to(into)
        return run(folder / table, folder / "run", backbone=backbone)
