"""Importing the packages that only some features need."""

import importlib
import shlex
from pathlib import Path
from types import ModuleType

from despur.errors import DespurError

_CHECKOUT = Path(__file__).parents[2]


def import_extra(package: str) -> ModuleType:
    """Each extra in pyproject.toml is named after its package."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise DespurError(f"The {error.name} package is not installed. {_remedy(package)}") from None


def _remedy(extra: str) -> str:
    # despur is not on PyPI, so `despur[extra]` would fetch nothing, or a stranger's package.
    if (_CHECKOUT / "pyproject.toml").is_file():
        return f"Install it with: pip install -e {shlex.quote(f'{_CHECKOUT}[{extra}]')}"
    return f"In despur's checkout, run: pip install '.[{extra}]'"
