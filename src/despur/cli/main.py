"""The `despur` command. Nothing here imports torch: each command does that when it runs."""

import typer

from despur.cli.audit import audit
from despur.cli.benchmark import benchmark
from despur.cli.cache import cache
from despur.cli.data import check
from despur.cli.embeddings import embeddings
from despur.cli.export import export
from despur.cli.predict import ManyClasses, predict
from despur.cli.repair import repair
from despur.cli.run import demo, run, scan, stage_command
from despur.errors import plain_errors
from despur.experiment.settings import STAGES

app = typer.Typer(
    help="Find the shortcuts an image classifier learns, name them in words, and train them out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command("scan")(scan)
app.command("run")(run)
for command_with_classes in (audit, repair, predict):
    app.command(cls=ManyClasses)(command_with_classes)
for command in (export, embeddings, benchmark, cache):
    app.command()(command)
for stage in STAGES:
    app.command(stage, rich_help_panel="One stage of a run, after any earlier ones that are out of date")(
        stage_command(stage)
    )
data = typer.Typer(help="Look at a dataset.", no_args_is_help=True)
data.command()(check)
app.add_typer(data, name="data")


def main() -> None:
    with plain_errors():
        app()
