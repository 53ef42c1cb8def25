"""From what the user gave as a model to one that despur can run."""

import os
from pathlib import Path

from torch import nn

from despur.backbone.hardware import choose_device
from despur.errors import DespurError
from despur.extras import first_line
from despur.own_model.formats.base import OwnModel
from despur.own_model.formats.module import ModuleModel
from despur.own_model.formats.pretrained import load_pretrained, timm_preprocess

_FORMS = "an .onnx file, a .pt2 file from torch.export, a timm or transformers folder or hub name"
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".safetensors", ".h5", ".keras")


def load_model(model: object, device: str | None = None) -> OwnModel:
    if isinstance(model, nn.Module):
        loaded = ModuleModel(model, type(model).__name__, choose_device(device) if device else None)
        loaded.preprocess = timm_preprocess(model)
        return loaded
    if not isinstance(model, str | os.PathLike):
        raise DespurError(f"The model is of type {type(model).__name__}. Give a torch.nn.Module, {_FORMS}.")
    name = os.fspath(model)
    path = Path(name).expanduser()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if not path.exists() and (suffix in (".onnx", ".pt2", *_CHECKPOINTS) or name.startswith((".", "/", "~"))):
        raise DespurError(f"{name} does not exist. Give {_FORMS}.")
    if suffix == ".onnx":
        from despur.own_model.formats.onnx_file import OnnxModel

        return OnnxModel(path)
    if suffix == ".pt2":
        from despur.own_model.formats.exported import ExportedModel

        return ExportedModel(path, choose_device(device))
    if path.is_file():
        raise DespurError(
            f"{name} is not a form that can be run safely: a checkpoint needs your code, or is a pickle. "
            f"Give {_FORMS}; or load it yourself and pass the module in Python."
        )
    try:
        return load_pretrained(name, choose_device(device))
    except DespurError:
        raise
    except Exception as error:  # timm and transformers pass on whatever the hub or a file format raises
        raise DespurError(f"The model '{name}' did not load ({first_line(error)}). Give {_FORMS}.") from error
