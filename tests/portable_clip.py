"""A tiny CLIP whose weights are the same, bit for bit, on every machine and with every version of torch."""

import json
import zlib

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

# The files in format1/ were trained on these weights, so nothing here may change.
CONFIG = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def save_portable_clip(folder):
    weights = {}
    for name, tensor in open_clip.CLIP(**CONFIG).state_dict().items():
        bytes_drawn = np.random.PCG64(zlib.crc32(name.encode())).random_raw(tensor.numel()) >> 56
        weights[name] = torch.from_numpy((bytes_drawn.astype(np.float32) - 128) / 512).reshape(tensor.shape)
        if "ln_" in name and name.endswith("weight"):
            weights[name] += 1
    weights["logit_scale"] = torch.tensor(3.0)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    return folder
