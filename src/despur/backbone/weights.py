"""From a backbone's name to open_clip's model, with the activation that its weights were trained with."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from open_clip.tokenizer import canonicalize_text
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from despur.backbone.own_weights import load_checkpoint, lone_checkpoint, restore_quick_gelu
from despur.errors import DespurError
from despur.extras import first_line


class SkipRandomInit(TorchFunctionMode):
    """Drawing weights that the checkpoint then overwrites would take most of the loading time."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def resolve_name(name: str) -> tuple[str, str | Path | None]:
    """open_clip's model name, and its weights' tag or file. `MODEL` alone means OpenAI's, or else the first listed."""
    if (path := Path(name).expanduser()).is_dir():
        return f"local-dir:{path}", lone_checkpoint(path)
    if path.is_file():
        if not path.with_name("open_clip_config.json").is_file():
            raise DespurError(
                f"{name} does not say which model it is. Write MODEL:FILE, such as ViT-B/16:{name} if it was tuned "
                f"from OpenAI's weights with QuickGELU, or ViT-B-16:{name} without."
            )
        return f"local-dir:{path.parent}", path
    if name.startswith("hf-hub:"):
        return name, None
    typed, _, tag = name.partition(":")
    models = {model.lower(): model for model in open_clip.list_models()}
    model = models.get(typed.replace("/", "-").replace("@336px", "-336").lower(), "")
    if model and tag and (file := Path(tag).expanduser()).is_file():
        return f"{model}-quickgelu" if "/" in typed and f"{model}-quickgelu".lower() in models else model, file
    tags = open_clip.list_pretrained_tags_by_model(model)
    if not tags or (tag and tag not in tags):
        known = f"one of {model}'s weights ({', '.join(tags)})" if tags else "ViT-B/16, ViT-B/32, ViT-L/14, RN50, RN101"
        raise DespurError(f"Unknown backbone '{name}'. Use {known}, MODEL:TAG, MODEL:FILE, or a folder of weights.")
    tag = tag or ("openai" if "openai" in tags else tags[0])
    if open_clip.get_pretrained_cfg(model, tag).get("quick_gelu") and not model.endswith("-quickgelu"):
        model += "-quickgelu"
    return model, tag


def load_weights(name: str) -> tuple[nn.Module, Any]:
    """The frozen fp32 model on the CPU, and its tokenizer."""
    model_name, tag = resolve_name(name)
    try:
        with SkipRandomInit():
            if isinstance(tag, Path):
                model = load_checkpoint(model_name, tag)
            else:
                model = open_clip.create_model(model_name, tag, require_pretrained=True)
        if not isinstance(tag, str) and "quick_gelu" not in open_clip.get_model_config(model_name):
            restore_quick_gelu(model)
    except DespurError:
        raise
    except Exception as error:  # open_clip passes on whatever the hub or a file format raises
        raise DespurError(
            f"The backbone '{name}' did not load ({first_line(error)}). "
            "Check the network, or name a folder with open_clip_config.json and the weights."
        ) from error
    try:
        return model.eval().requires_grad_(False), _tokenizer(model_name)
    except Exception as error:  # as above, and transformers may be missing
        raise DespurError(
            f"The weights of '{name}' loaded, but its tokenizer did not ({first_line(error)}). "
            "Install the transformers extra, or name a folder that holds the tokenizer's files too."
        ) from error


def fingerprint_of(recipe: object, weights: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(repr(recipe).encode())
    for tensor in weights:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:24]


def _tokenizer(model_name: str) -> Any:
    text = (open_clip.get_model_config(model_name) or {}).get("text_cfg", {})
    if "siglip2" not in text.get("hf_tokenizer_name", "").lower():
        return open_clip.get_tokenizer(model_name)
    # open_clip's own needs transformers, which looks for a config.json that these repositories lack.
    folder = model_name.removeprefix("local-dir:")
    file = (
        f"{folder}/tokenizer.json"
        if folder != model_name
        else hf_hub_download(text["hf_tokenizer_name"], "tokenizer.json")
    )
    return _SigLIP2Tokenizer(file, text["context_length"])


class _SigLIP2Tokenizer:
    def __init__(self, file: str, context_length: int) -> None:
        self._file, self.context_length = file, context_length

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(self._file)
        tokenizer.enable_truncation(self.context_length)
        tokenizer.enable_padding(length=self.context_length, pad_id=0)
        return tokenizer

    def __call__(self, texts: Sequence[str]) -> Tensor:
        return torch.tensor([self._tokenizer.encode(canonicalize_text(text)).ids for text in texts])
