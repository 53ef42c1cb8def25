"""`despur benchmark`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from despur.errors import DespurError


def benchmark(
    datasets: Annotated[list[str], Argument(help="Such as eurosat caltech101, or folders of your own under the root.")],
    root: Annotated[Path, Option(envvar="DATA", help="The folder that holds the datasets.")],
    out: Annotated[Path, Option(help="Runs and tables go to base2new/ or fewshot/ in here.")] = Path("output"),
    trainers: Annotated[str, Option("--trainers", "--trainer", help="One or more, separated by commas.")] = "SAS",
    config: Annotated[
        str | None, Option(help="A name under configs/trainers/, or a YAML file. The default is each trainer's own.")
    ] = None,
    seeds: Annotated[str, Option(help="Separated by commas.")] = "1,2,3",
    shots: Annotated[
        str | None,
        Option(help="Training images a class. Several, separated by commas, also give curves.", show_default="16"),
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A key of sas_train.py. May be repeated.")
    ] = None,
    backbone: Annotated[str | None, Option(help="In place of the config's.")] = None,
    compare_sas: Annotated[
        bool, Option("--compare-sas", help="Run each trainer with and without SAS, in pairs.")
    ] = False,
    few_shot: Annotated[bool, Option("--few-shot", help="Train and test on all classes, at 1 to 16 shots.")] = False,
) -> None:
    """Train on base classes and test on new ones, over datasets and seeds, and write the table."""
    seed_list = _numbers(seeds, "--seeds", least=0)
    shot_list = _numbers(shots or ("1,2,4,8,16" if few_shot else "16"), "--shots", least=1)
    if malformed := [pair for pair in overrides or () if "=" not in pair]:
        raise DespurError(f"--set {malformed[0]} has no value. Write it as KEY=VALUE.")
    from despur.compat.coop.benchmark import Grid, run_benchmark
    from despur.compat.coop.config import read_pairs

    values = {"DATASET.ROOT": str(root)} | read_pairs([word for pair in overrides or () for word in pair.split("=", 1)])
    if "DATASET.NUM_SHOTS" in values and len(shot_list) > 1:
        raise DespurError("--set DATASET.NUM_SHOTS would make every point of the curve the same. Use --shots.")
    names = trainers.replace(",", " ").split() or ["SAS"]
    grid = Grid(datasets, names, shot_list, seed_list, values, config, backbone, compare_sas, few_shot)
    print(run_benchmark(grid, out), end="")


def _numbers(text: str, option: str, least: int) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) >= least for word in words):
        raise DespurError(f"{option} is {text!r}. Write whole numbers from {least}, such as 1,2,4.")
    return list(map(int, words))
