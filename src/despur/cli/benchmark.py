"""`despur benchmark`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from despur.errors import DespurError


def benchmark(
    datasets: Annotated[list[str], Argument(help="Such as eurosat caltech101, or folders of your own under the root.")],
    root: Annotated[Path, Option(envvar="DATA", help="The folder that holds the datasets.")],
    out: Annotated[Path, Option(help="Runs and tables go to base2new/ in here.")] = Path("output"),
    trainers: Annotated[str, Option("--trainers", "--trainer", help="One or more, separated by commas.")] = "SAS",
    config: Annotated[str, Option(help="A name under configs/trainers/, or a YAML file.")] = "vit_b16_ep25",
    seeds: Annotated[str, Option(help="Separated by commas.")] = "1,2,3",
    shots: Annotated[int, Option(min=1, help="Training images a class.")] = 16,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A key of sas_train.py. May be repeated.")
    ] = None,
) -> None:
    """Train on base classes and test on new ones, over datasets and seeds, and write the table."""
    seed_words, trainer_names = (text.replace(",", " ").split() for text in (seeds, trainers))
    if not seed_words or not all(word.isdecimal() for word in seed_words):
        raise DespurError(f"--seeds is {seeds!r}. Write whole numbers, such as 1,2,3.")
    if malformed := [pair for pair in overrides or () if "=" not in pair]:
        raise DespurError(f"--set {malformed[0]} has no value. Write it as KEY=VALUE.")
    from despur.compat.coop.benchmark import run_benchmark
    from despur.compat.coop.config import read_pairs

    values = {"DATASET.ROOT": str(root), "DATASET.NUM_SHOTS": shots}
    values |= read_pairs([word for pair in overrides or () for word in pair.split("=", 1)])
    print(run_benchmark(datasets, trainer_names or ["SAS"], list(map(int, seed_words)), config, values, out), end="")
