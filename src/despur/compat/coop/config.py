"""Between yacs keys and `Settings`. Nothing past this module sees a CfgNode."""

import difflib
import math
from ast import literal_eval
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from yacs.config import CfgNode

from despur.compat.coop.settings import COOP_FIELDS, Settings
from despur.errors import DespurError
from despur.files import read_yaml, shipped
from despur.learners.settings import LearnerSettings


@dataclass(frozen=True)
class _Key:
    section: str | None
    field: Field[Any]


def _keys() -> Iterator[tuple[str, _Key]]:
    for outer in fields(Settings):
        if "key" in outer.metadata:
            yield outer.metadata["key"], _Key(None, outer)
            continue
        for inner in fields(getattr(Settings(), outer.name)):
            prefix = "TRAINER.COOP" if inner.name in COOP_FIELDS else outer.metadata["prefix"]
            yield inner.metadata.get("key", f"{prefix}.{inner.name.upper()}"), _Key(outer.name, inner)


KEYS = dict(_keys())
# CoOp's files and flags set these, and its own CoOp trainer does not read them either.
UNUSED_KEYS = (
    "VERBOSE",
    "MODEL.HEAD.NAME",
    "DATASET.SOURCE_DOMAINS",
    "DATASET.TARGET_DOMAINS",
    "TRAINER.COCOOP.N_CTX",
    "TRAINER.COCOOP.CTX_INIT",
    "TRAINER.COCOOP.PREC",
)
_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", type(None): "None"}


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def find_config(name: str, trainer: str = "SAS") -> Path:
    """A file, a path under `configs/` that comes with despur, or the name of one of the trainers' files there."""
    configs = shipped("configs")
    named = [configs / "trainers" / folder / f"{name}.yaml" for folder in (trainer, "SAS", "CoOp")]
    for path in (Path(name).expanduser(), configs.parent / name, *named):
        if path.is_file():
            return path
    stems = sorted({path.stem for path in configs.glob("trainers/*/*.yaml")})
    raise DespurError(f"There is no config file {name}. Check the path, or name one of: {', '.join(stems)}.")


def read_config_file(path: Path) -> dict[str, Any]:
    tree = read_yaml(path) or {}
    if not isinstance(tree, dict):
        raise DespurError(f"{path} holds no keys. Write it like configs/trainers/SAS/vit_b16_ep25.yaml.")
    return known(flatten(tree), str(path))


def read_pairs(words: Sequence[str]) -> dict[str, Any]:
    if flags := [word for word in words[::2] if word.startswith("-")]:
        raise DespurError(f"{flags[0]} comes after the KEY VALUE pairs. Put every flag before them.")
    if len(words) % 2:
        raise DespurError(f"'{' '.join(words)}' is not a list of KEY VALUE pairs. Give each key one value.")
    return known(dict(zip(words[::2], words[1::2], strict=True)), "the command line")


def known(values: dict[str, Any], source: str) -> dict[str, Any]:
    for key in values:
        if key not in KEYS and key not in UNUSED_KEYS:
            near = difflib.get_close_matches(key.upper(), KEYS, n=1, cutoff=0.75)
            remedy = f"Did you mean {near[0]}?" if near else "Remove it; --list-keys shows the keys that there are."
            raise DespurError(f"Unknown key {key} in {source}. {remedy}")
    return values


def to_settings(values: Mapping[str, Any]) -> Settings:
    """Keys that are absent keep their defaults."""
    given: dict[str | None, dict[str, Any]] = {}
    for name, key in KEYS.items():
        if name in values:
            given.setdefault(key.section, {})[key.field.name] = _checked(name, key.field, values[name])
    outer = given.pop(None, {})
    for section, inner in given.items():
        try:
            outer[str(section)] = replace(getattr(Settings(), str(section)), **inner)
        except DespurError as error:
            first, _, rest = str(error).partition(" ")
            names = {key.field.name: name for name, key in KEYS.items() if key.section == section}
            raise DespurError(f"{names.get(first, first)} {rest}") from None
    settings = Settings(**outer)
    if settings.trainer == "CoOp":
        prompts = LearnerSettings(**{name: getattr(settings.learner, name) for name in COOP_FIELDS})
        settings = replace(settings, learner=prompts)
    return replace(settings, seed=max(settings.seed, 0))


def to_values(settings: Settings, recorded_only: bool = False) -> dict[str, Any]:
    return {
        name: getattr(getattr(settings, key.section) if key.section else settings, key.field.name)
        for name, key in KEYS.items()
        if key.field.metadata.get("recorded", True) or not recorded_only
    }


def extend_cfg(cfg: CfgNode) -> CfgNode:
    """Add despur's keys to a Dassl configuration, with their defaults. Keys that it has are left alone."""
    return set_values(cfg, to_values(Settings()) | flatten(cfg))


def set_values(cfg: CfgNode, values: Mapping[str, Any]) -> CfgNode:
    for key, value in values.items():
        *parents, name = key.split(".")
        node = cfg
        for parent in parents:
            node = node.setdefault(parent, CfgNode())
        node[name] = value
    return cfg


def _checked(name: str, field: Field[Any], value: Any) -> Any:
    try:
        typed = _convert(value, field.type)
    except ValueError:
        raise DespurError(f"{name} is {value!r}. Use {_describe(field.type)}.") from None
    if isinstance(typed, int | float) and typed < field.metadata.get("least", -math.inf):
        raise DespurError(f"{name} is {typed}. Use {field.metadata['least']} or more.")
    return typed


def _convert(value: Any, kind: Any) -> Any:
    """As in yacs, text may spell any Python literal: `(224, 224)`, `1e-5`, `False`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return parts[[part.lower() for part in parts].index(str(value).lower())]
    if kind is str and isinstance(value, str | int | None):
        return "" if value is None else str(value)
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = literal_eval(value.title() if value.lower() in ("true", "false") else value)
    if origin is UnionType:
        for part in parts:
            with suppress(ValueError):
                return _convert(value, part)
    elif origin in (tuple, Sequence):
        return tuple(_convert(item, parts[0]) for item in (value if isinstance(value, list | tuple) else [value]))
    elif kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    elif kind is not float and type(value) is kind:
        return value
    raise ValueError(value)


def _describe(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"one of {', '.join(parts)}"
    if origin is UnionType:
        return ", or ".join(map(_describe, parts))
    return f"a list, each item {_describe(parts[0])}" if origin else _WORDS[kind]
