"""A saved model as one ONNX file, which needs neither despur nor torch."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from despur.data.folders import absolute
from despur.errors import DespurError
from despur.experiment.classifier import Classifier
from despur.experiment.classifier_module import ClassifierModule
from despur.experiment.ownership import Outputs
from despur.experiment.saved_model import load
from despur.extras import first_line, import_extra
from despur.terminal import activity

_SIZE = 224
_OPSET = 20
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_CHECKED_IMAGES = 5
_LEAST_PROBABILITY, _MOST_LOG_ERROR = 1e-12, 0.05
_INSTEAD = "Use despur.load(DIR).module() in torch instead"


def export(
    folder: str | Path, onnx: str | Path, backbone: str | None = None, object_backbone: str | None = None
) -> Path:
    """Write the model that `folder` holds to the file `onnx`, in fp32. The backbones are as in `load`."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(package, "onnx")
    path = absolute(onnx)
    outputs = Outputs(path.parent, "despur export")
    outputs.check(path.name)
    classifier = load(folder, backbone, "cpu", "fp32", object_backbone)
    module, pixels = classifier.module(probabilities=True), _made_up_images()
    with activity("Exporting"):
        expected = _predicted(classifier, pixels)
        model = _converted(module, pixels[:2])
        if (size := sum(each.const_value.nbytes for each in model.graph.initializers.values())) > _MOST_BYTES:
            raise DespurError(
                f"The model takes {size / 2**30:.1f} GB, and one ONNX file holds 2. "
                f"{_INSTEAD}, or train on a smaller backbone."
            )
        model.metadata_props.update(_metadata(classifier, module))
        with outputs.writing() as into:
            import_extra("onnxscript", "onnx").ir.save(model, into / path.name, format="protobuf")
            _check(into / path.name, pixels, expected)
    return path


def _converted(module: ClassifierModule, pixels: Tensor) -> Any:
    from onnxscript.ir.passes import common

    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                (pixels,),
                input_names=["image"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: torch.export.Dim("N")}],
                opset_version=_OPSET,
                optimize=False,  # runtimes do that as they load it
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise DespurError(f"torch cannot export this model to ONNX ({cause}). {_INSTEAD}.") from error
    assert program is not None
    # Unused weights go, such as a text tower's, and so do the notes that name this machine's source files.
    for tidy in (common.RemoveUnusedNodesPass(), common.ClearMetadataAndDocStringPass()):
        tidy(program.model)
    return program.model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of torch's own internals. What it makes is checked instead."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _metadata(classifier: Classifier, module: ClassifierModule) -> dict[str, str]:
    resizing = module.resizing
    values = {
        "class_names": classifier.class_names,
        "resize": {"size": _SIZE, "mode": "centre crop" if resizing.crops else "squash", "filter": resizing.filter},
        "scale": classifier.learner.task.dataset.scale.as_json(),
        "temperature": classifier.temperature,
    }
    return {name: json.dumps(value) for name, value in values.items()}


def _made_up_images() -> Tensor:
    """Patches of colour, in 8-bit levels. A saved model comes without its data."""
    colours = torch.rand(_CHECKED_IMAGES, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return (255 * functional.interpolate(colours, _SIZE, mode="bilinear")).round() / 255


def _predicted(classifier: Classifier, pixels: Tensor) -> Tensor:
    """[images, classes]"""
    names = classifier.class_names
    found = {(image, label): chance for image, label, chance in classifier.predict(pixels, len(names))}
    return torch.tensor([[found[image, name] for name in names] for image in dict.fromkeys(each for each, _ in found)])


def _check(path: Path, pixels: Tensor, expected: Tensor) -> None:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    try:
        session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        # Other batch sizes than the traced one.
        parts = [session.run(["probabilities"], {"image": part.numpy()})[0] for part in pixels.tensor_split([1])]
    except Exception as error:  # ONNX Runtime's own types
        raise DespurError(f"ONNX Runtime cannot run the exported model ({first_line(error)}). {_INSTEAD}.") from error
    # Logarithms differ even where one class takes nearly all.
    both = torch.cat([torch.tensor(part) for part in parts]), expected
    actual, wanted = (each.clamp(min=_LEAST_PROBABILITY).log() for each in both)
    # One image may differ: a near tie in attention can give the object view another patch.
    if ((actual - wanted).abs().amax(1) <= _MOST_LOG_ERROR).sum() < len(pixels) - 1:
        raise DespurError(f"The exported model predicts otherwise than despur, so it was not saved. {_INSTEAD}.")
