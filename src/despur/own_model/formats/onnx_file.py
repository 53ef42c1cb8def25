"""An ONNX file, run by ONNX Runtime on the CPU."""

import json
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from despur.errors import DespurError
from despur.extras import first_line, import_extra
from despur.own_model.formats.base import OwnModel
from despur.own_model.preprocessing import Preprocessing
from despur.training.logistic import Linear


class OnnxModel(OwnModel):
    file_name = "model.onnx"

    def __init__(self, path: Path) -> None:
        self._onnx, self.name = import_extra("onnx"), path.name
        try:
            self.native = self._onnx.load(path, format="protobuf")
        except Exception as error:  # protobuf's own, or a missing file of weights
            raise DespurError(f"{path} did not load as ONNX ({first_line(error)}). Export it again.") from error
        self._features, self._weight, self._bias, self._is_transposed = self._last_product()
        self.has_bias = bool(self._bias)
        self._start()
        if len(inputs := self._session.get_inputs()) != 1:
            raise DespurError(f"{path} takes {len(inputs)} inputs. Export it with only the images as its input.")
        self._input = inputs[0]
        self.batch_size = next((size for size in self._input.shape[:1] if isinstance(size, int)), None)
        # As `despur export` writes them. Another tool's entries may have these names and any content.
        metadata = {each.key: each.value for each in self.native.metadata_props}
        with suppress(LookupError, ValueError, TypeError):
            self.labels = list(map(str, json.loads(metadata["class_names"])))
        with suppress(LookupError, ValueError, TypeError):
            rule = json.loads(metadata["resize"])
            short_side = {"squash": None, "centre crop": rule["size"]}[rule["mode"]]
            self.preprocess = Preprocessing(size=rule["size"], resize=short_side, interpolation=rule["filter"])

    def find_last_layer(self, pixels: Tensor) -> Linear | None:
        if not self._weight:
            return None
        weight = self._read(self._weight)
        weight = weight.T if self._is_transposed else weight.flatten(1)
        return Linear(weight, self._read(self._bias).flatten() if self._bias else 0 * weight[:, 0])

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._input.shape[-1] in (1, 3) and pixels.shape[-1] not in (1, 3):  # as Keras has it
            pixels = pixels.permute(0, 2, 3, 1)
        kind = self._input.type.removeprefix("tensor(").removesuffix(")")
        array = pixels.numpy().round() if "int" in kind else pixels.numpy()
        results = self._session.run(None, {self._input.name: array.astype("float32" if kind == "float" else kind)})
        named = dict(zip((each.name for each in self._session.get_outputs()), results, strict=True))
        scores = [name for name, each in named.items() if name != self._features and np.asarray(each).dtype.kind == "f"]
        if not scores:
            raise DespurError(f"{self.name} has no output of scores. Export it with its logits as an output.")
        chosen = next((name for name in scores if name in ("logits", "probabilities")), scores[0])
        outputs, *features = (
            torch.tensor(named[name]).float().reshape(len(pixels), -1) for name in (chosen, self._features) if name
        )
        return outputs, features[0] if features else None

    def copy(self, last_layer: Linear | None = None) -> Self:
        twin = copy(self)
        twin.native = deepcopy(self.native)
        if last_layer:
            weight = last_layer.weight.T if self._is_transposed else last_layer.weight
            new = {self._weight: weight, self._bias: last_layer.bias}
            for stored in (each for each in twin.native.graph.initializer if each.name in new):
                old = self._onnx.numpy_helper.to_array(stored)
                array = new[stored.name].numpy().astype(old.dtype).reshape(old.shape)
                stored.CopyFrom(self._onnx.numpy_helper.from_array(array, stored.name))
            twin._start()
        return twin

    def save(self, path: Path) -> None:
        self._onnx.save(self.native, path)

    def _start(self) -> None:
        runtime, outputs = import_extra("onnxruntime", "onnx"), self.native.graph.output
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        is_added = self._features and self._features not in [each.name for each in outputs]
        if is_added:
            outputs.add(name=self._features)
        try:
            self._session = runtime.InferenceSession(self.native.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's own, or protobuf's on a model above 2 GB
            raise DespurError(
                f"ONNX Runtime cannot run {self.name} ({first_line(error)}). Export it again, in under 2 GB."
            ) from error
        if is_added:
            outputs.pop()

    def _last_product(self) -> tuple[str, str, str, bool]:
        """The names of its input, weights and bias, and whether the weights are stored as [dim, classes]."""
        shapes = {each.name: list(each.dims) for each in self.native.graph.initializer}
        nodes = self.native.graph.node
        last = next((node for node in reversed(nodes) if node.op_type in ("Gemm", "MatMul", "Conv")), None)
        if last is None or len(shape := shapes.get(last.input[1], [])) < 2 or np.prod(shape[2:]) != 1:
            return "", "", "", False
        is_transposed = last.op_type != "Conv" and not any(each.name == "transB" and each.i for each in last.attribute)
        added = [
            name for node in nodes if node.op_type == "Add" and last.output[0] in node.input for name in node.input
        ]
        biases = [name for name in [*last.input[2:], *added] if np.prod(shapes.get(name, 0)) == shape[is_transposed]]
        return last.input[0], last.input[1], biases[0] if biases else "", is_transposed

    def _read(self, name: str) -> Tensor:
        stored = next(each for each in self.native.graph.initializer if each.name == name)
        return torch.tensor(self._onnx.numpy_helper.to_array(stored).astype("float32"))
