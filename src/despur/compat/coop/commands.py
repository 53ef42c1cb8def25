"""Entry points. Their arguments are read before anything heavy is imported."""

from collections.abc import Sequence

from despur.compat.coop.arguments import sap_parser, train_parser
from despur.errors import plain_errors


def sas_train(argv: Sequence[str] | None = None) -> None:
    with plain_errors():
        arguments = train_parser().parse_args(argv)
        from despur.compat.coop.train import run_command

        run_command(arguments)


def sap(argv: Sequence[str] | None = None) -> None:
    with plain_errors():
        arguments = sap_parser().parse_args(argv)
        from despur.compat.coop.probing import run_command

        run_command(arguments)
