"""Rendering a self-contained HTML page. Templates extend `base.html` and use the macros of `parts.html`."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from despur.files import write_text
from despur.report.charts import line_svg
from despur.report.thumbnails import Thumbnails

_LIBRARIES = ("despur", "torch", "open_clip_torch", "pillow", "numpy")
_MAX_NAME_LENGTH = 100


def write_page(path: str | Path, template: str, thumbnail_side: int = 160, **values: Any) -> None:
    """Every value is escaped, and the page's policy forbids scripts and the network."""
    write_text(Path(path), render(template, thumbnail=Thumbnails(thumbnail_side), **values))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def percent(share: float) -> str:
    return f"{share:.1%}"


def short(name: object) -> str:
    """A name that may be long, cut to fit a line."""
    text = str(name)
    return text if len(text) <= _MAX_NAME_LENGTH else text[: _MAX_NAME_LENGTH - 1] + "…"


def _versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"Python": platform.python_version()}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("despur.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "short": short, "thousands": "{:,}".format}
    environment.filters["file_name"] = lambda path: short(Path(path).name)
    environment.globals.update(line_svg=line_svg, versions=_versions)
    return environment
