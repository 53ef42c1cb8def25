"""A timm or transformers model, from a folder or the hub. Both read a pickled checkpoint as weights only."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._hub import save_for_hf
from torch import nn

from despur.errors import DespurError
from despur.extras import import_extra
from despur.files import read_json
from despur.own_model.formats.base import Preprocess
from despur.own_model.formats.module import ModuleModel


class TimmModel(ModuleModel):
    file_name = "model"

    def __init__(self, source: str, name: str, device: torch.device) -> None:
        super().__init__(timm.create_model(source, pretrained=True).eval(), name, device)
        self.preprocess, self.labels = timm_preprocess(self.native), _timm_labels(self.native)

    def save(self, path: Path) -> None:
        config = self.native.pretrained_cfg
        labels = {key: config[key] for key in ("label_names", "label_descriptions") if config.get(key)}
        save_for_hf(self.native, path, model_config=labels, safe_serialization=True)


class TransformersModel(ModuleModel):
    file_name = "model"

    def __init__(self, source: str, name: str, device: torch.device) -> None:
        transformers = import_extra("transformers")
        module, loading = transformers.AutoModelForImageClassification.from_pretrained(
            source, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise DespurError(f"{name} has no weights for {missing[0]}. Give a trained image classifier.")
        super().__init__(module.eval(), name, device)
        self.labels = [module.config.id2label[number] for number in sorted(module.config.id2label)]
        with suppress(OSError):  # it carries no preprocessing
            self.preprocess = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)

    def save(self, path: Path) -> None:
        parts: list[Any] = [self.native, self.preprocess]
        for part in filter(None, parts):
            part.save_pretrained(path)


def load_pretrained(name: str, device: torch.device) -> ModuleModel:
    """`name` is a folder, a repository on the hub, or one of timm's own names."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file():
            raise DespurError(f"{name} has no config.json. Give a folder that timm or transformers saved.")
        source, prefix, config = str(folder), "local-dir:", read_json(folder / "config.json")
        name = folder.absolute().name
    elif "/" in name:
        from huggingface_hub import hf_hub_download

        source, prefix = name.removeprefix("hf-hub:"), "hf-hub:"
        config = read_json(Path(hf_hub_download(source, "config.json")))
    else:
        return TimmModel(name, name, device)
    if "model_type" in config or "architecture" not in config:
        return TransformersModel(source, name, device)
    return TimmModel(prefix + source, name, device)


def timm_preprocess(module: nn.Module) -> Preprocess | None:
    if not getattr(module, "pretrained_cfg", {}).get("input_size"):
        return None
    config = timm.data.resolve_data_config(model=module)
    transform = timm.data.create_transform(**config)
    return (lambda image: transform(image.convert("L"))) if config["input_size"][0] == 1 else transform


def _timm_labels(module: Any) -> list[str]:
    if names := module.pretrained_cfg.get("label_names"):
        return [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else list(names)
    subset = timm.data.infer_imagenet_subset(module)
    return list(timm.data.ImageNetInfo(subset).label_names()) if subset else []
