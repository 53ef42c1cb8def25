"""The optional packages, and the models that they load."""

import hashlib
import importlib
import json
import shlex
from pathlib import Path
from types import ModuleType

from despur.errors import DespurError

_CHECKOUT = Path(__file__).parents[2]


def import_extra(package: str, extra: str | None = None) -> ModuleType:
    """`extra` is its name in pyproject.toml, if that is not the package's."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise DespurError(f"The {error.name} package is not installed. {_remedy(extra or package)}") from None


def model_cache_key(model: str, *inputs: object) -> str:
    """A name for what `model` makes of `inputs`. It changes when a model that is a folder is saved anew."""
    files = Path(model).rglob("*.safetensors") if Path(model).is_dir() else ()
    versions = sorted((file.name, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(json.dumps([model, versions, inputs], sort_keys=True).encode()).hexdigest()


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _remedy(extra: str) -> str:
    # despur is not on PyPI, so `despur[extra]` would fetch nothing, or a stranger's package.
    if (_CHECKOUT / "pyproject.toml").is_file():
        return f"Install it with: pip install -e {shlex.quote(f'{_CHECKOUT}[{extra}]')}"
    return f"In despur's checkout, run: pip install '.[{extra}]'"
