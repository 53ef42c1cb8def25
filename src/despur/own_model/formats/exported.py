"""A `torch.export` archive, read without torch's loader.

That loader unpickles the sample inputs and some weights, loads compiled libraries, and evaluates the archive's shape
expressions and guards as Python. Here the graph is read as JSON and the weights as raw bytes, and only tensor operators
are called.
"""

import json
import math
import operator
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._export.serde import serialize

from despur.errors import DespurError
from despur.own_model.formats.module import ModuleModel

Json = dict[str, Any]
_REMEDY = "Save it again with torch.export.save(torch.export.export(model.eval(), (images,)), FILE), or as ONNX."
_ON_SIZES = ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")
_PLAIN: dict[str, Callable[..., Any]] = {f"_operator.{name}": getattr(operator, name) for name in _ON_SIZES} | {
    "math.trunc": math.trunc,
    "torch.sym_float": float,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.ops.aten.sym_size.int": lambda tensor, dim: tensor.shape[dim],
    "torch.ops.aten.sym_numel.default": torch.numel,
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda _, graph, *inputs: graph(*inputs),
}
_CHECKS = ("torch.ops.aten._assert_", "torch.ops.aten.sym_constrain_range")
_ENUMS: dict[str, Any] = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}


class ExportedModel(ModuleModel):
    file_name = "model.pt2"

    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                program = Program(archive)
        except (zipfile.BadZipFile, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            cause = error if isinstance(error, DespurError) else "is no archive of this version of torch.export"
            raise DespurError(f"{path} {cause}. {_REMEDY}") from None
        super().__init__(program, path.name, device)
        self._path, self.batch_size = path, program.batch_size

    def save(self, path: Path) -> None:
        """Everything but the weights' bytes stays as it was."""
        with zipfile.ZipFile(self._path) as old, zipfile.ZipFile(path, "w") as new:
            contents = {name: bytearray(old.read(name)) for name in old.namelist()}
            for tensor, (record, meta) in zip(self.native.weights, self.native.records, strict=True):
                _tensor_in(contents[record], meta).copy_(tensor.detach())
            for name, content in contents.items():
                new.writestr(name, content)


class Program(nn.Module):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        root = archive.namelist()[0].partition("/")[0]
        module = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
        stored = {}
        for kind in ("weights", "constants"):
            folder = f"{root}/data/{kind}"
            for name, entry in json.loads(archive.read(f"{folder}/model_{kind}_config.json"))["config"].items():
                if entry["use_pickle"]:
                    raise DespurError(f"holds {name!r} as a pickle, which could run code")
                stored[name] = f"{folder}/{entry['path_name']}", entry["tensor_meta"]

        self.graph, signature = module["graph"], module["signature"]
        specs = list(map(_only, signature["input_specs"]))
        given = [place for place, (kind, _) in enumerate(specs) if kind in ("user_input", "constant_input")]
        if len(given) != 1:
            raise DespurError(f"takes {len(given)} inputs, and not only images")
        self.input_place = given[0]
        self.output_place = [_only(each)[0] for each in signature["output_specs"]].index("user_output")
        self.records = [stored[spec[f"{kind}_name"]] for kind, spec in specs if kind != "user_input"]
        tensors = (_tensor_in(bytearray(archive.read(record)), meta).clone() for record, meta in self.records)
        self.weights = nn.ParameterList(nn.Parameter(tensor, requires_grad=False) for tensor in tensors)
        images = self.graph["tensor_values"][specs[given[0]][1]["arg"]["as_tensor"]["name"]]
        self.batch_size: int | None = images["sizes"][0].get("as_int")
        _check(self.graph)

    def forward(self, images: Tensor) -> Tensor:
        inputs = list(self.weights)
        inputs.insert(self.input_place, images)
        return _evaluate(self.graph, inputs, images.device)[self.output_place]


def _tensor_in(content: bytearray, meta: Json) -> Tensor:
    """It shares the memory of `content`."""
    dtype, sizes, strides = _ENUMS["as_scalar_type"][meta["dtype"]], meta["sizes"], meta["strides"]
    sizes, strides = ([each["as_int"] for each in own] for own in (sizes, strides))
    if not content:
        return torch.zeros(sizes, dtype=dtype)
    return torch.frombuffer(content, dtype=dtype).as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _check(graph: Json) -> None:
    for node in graph["nodes"]:
        _function(node["target"])
        given = {each["name"]: each["arg"] for each in node["inputs"]}
        if any(given.get(name, {}).get("as_bool") for name in ("training", "train")):
            raise DespurError("was exported in training mode, where its answers are random or depend on the batch")
        for each in node["inputs"]:
            if inner := each["arg"].get("as_graph"):
                _check(inner["graph"])


def _function(target: str) -> Callable[..., Any]:
    if target in _PLAIN:
        return _PLAIN[target]
    if target.startswith(_CHECKS):
        return lambda *args, **kwargs: None
    prefix, name, overload = target.rsplit(".", 2) if target.count(".") == 4 else ("", "", "")
    # The dispatcher knows only operators on tensors, and but one of those opens a file.
    known = f"aten::{name}.{overload}".removesuffix(".default")
    if prefix != "torch.ops.aten" or name == "from_file" or not torch._C._dispatch_has_kernel(known):
        raise DespurError(f"calls {target[:80]!r}, which is no plain tensor operator")
    return getattr(getattr(torch.ops.aten, name), overload)


def _evaluate(graph: Json, inputs: Sequence[Any], device: torch.device) -> list[Any]:
    values: dict[str, Any] = {}

    def read(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(read, argument))
        if not isinstance(argument, dict):
            return argument
        if name := _name_in(argument):
            return values[name]
        kind, content = _only(argument)
        if kind == "as_graph":
            return lambda *given: _evaluate(content["graph"], given, device)
        if kind in ("as_none", "as_device"):
            return device if kind == "as_device" else None
        if kind == "as_float":
            return float(content)  # infinity is stored as text
        return _ENUMS[kind][content] if kind in _ENUMS else read(content)

    def write(argument: Json, value: Any) -> None:
        if isinstance(listed := _only(argument)[1], list):
            values.update(zip((each["name"] for each in listed), value, strict=True))
        elif names := _names_in(argument):
            values[names[0]] = value

    for argument, value in zip(graph["inputs"], inputs, strict=True):
        write(argument, value)
    last_use = {name: place for place, node in enumerate(graph["nodes"]) for name in _names_in(node["inputs"])}
    last_use |= dict.fromkeys(_names_in(graph["outputs"]), -1)
    for place, node in enumerate(graph["nodes"]):
        given, function = node["inputs"], _function(node["target"])
        result = function(
            *(read(each["arg"]) for each in given if each["kind"] != 2),
            **{each["name"]: read(each["arg"]) for each in given if each["kind"] == 2},
        )
        is_spread = len(node["outputs"]) > 1 or node["target"].startswith("torch.ops.higher_order")
        for argument, value in zip(node["outputs"], result if is_spread else [result], strict=False):
            write(argument, value)
        for name in _names_in(given):
            if last_use[name] == place:
                values.pop(name, None)
    return read(graph["outputs"])


def _only(union: Json) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


def _name_in(argument: Json) -> str | None:
    return argument.get("as_name") or (argument.get("name") if len(argument) == 1 else None)


def _names_in(arguments: Any) -> list[str]:
    """The values that these arguments stand for."""
    if isinstance(arguments, dict):
        if name := _name_in(arguments):
            return [name]
        arguments = [] if "as_graph" in arguments else list(arguments.values())
    return [name for each in arguments for name in _names_in(each)] if isinstance(arguments, list) else []
