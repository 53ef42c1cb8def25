"""Reading the values of yacs keys from files and command lines. Nothing past `compat` sees a CfgNode."""

import difflib
from ast import literal_eval
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from yacs.config import CfgNode

from despur.compat.coop.keys import UNUSED, all_keys, other_spellings
from despur.errors import DespurError
from despur.files import read_yaml, shipped
from despur.options import checked


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def find_config(name: str | None, trainer: str = "SAS") -> Path:
    """A file, a path under `configs/` that comes with despur, or the name of one of the trainers' files there.

    With no name, the trainer's published settings, or else those of the recipe.
    """
    configs = shipped("configs")
    name = name or ("vit_b16" if (configs / "trainers" / trainer / "vit_b16.yaml").is_file() else "vit_b16_ep25")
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
    keys, spellings = all_keys(), other_spellings()
    values = {spellings.get(key, key): value for key, value in values.items()}
    for key in values:
        if key not in keys and key not in UNUSED:
            near = difflib.get_close_matches(key.upper(), keys, n=1, cutoff=0.75)
            remedy = f"Did you mean {near[0]}?" if near else "Remove it; --list-keys shows the keys that there are."
            raise DespurError(f"Unknown key {key} in {source}. {remedy}")
    return values


def typed_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Every key's value: the one given, checked, or else its default."""
    return {
        name: checked(_as_yacs_reads(given[name], key.kind), key.kind, name) if name in given else key.default
        for name, key in all_keys().items()
    }


def extend_cfg(cfg: CfgNode) -> CfgNode:
    """Add despur's keys to a Dassl configuration, with their defaults. Keys that it has are left alone."""
    return set_values(cfg, typed_values({}) | flatten(cfg))


def set_values(cfg: CfgNode, values: Mapping[str, Any]) -> CfgNode:
    for key, value in values.items():
        *parents, name = key.split(".")
        node = cfg
        for parent in parents:
            node = node.setdefault(parent, CfgNode())
        node[name] = value
    return cfg


def _as_yacs_reads(value: Any, kind: Any) -> Any:
    """Text may spell any Python literal: `(224, 224)`, `1e-5`, `False`. A choice may be in any letter case."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _as_yacs_reads(value, parts[0])
    if origin is Literal:
        return next((part for part in parts if part.lower() == str(value).lower()), value)
    if kind is str:
        return "" if value is None else value
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = literal_eval(value)
    if origin is tuple:
        return [_as_yacs_reads(item, parts[0]) for item in (value if isinstance(value, list | tuple) else [value])]
    return value
