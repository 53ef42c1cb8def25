"""A frozen network that computes each input's features once, so that many heads can be tried on it."""

import hashlib

import timm
import torch
from torch import nn

from despur.backbone.cache import KEY_BYTES, RowCache


class Remembered(nn.Module):
    """timm's model `name` up to its last layer, in bf16. Features are kept in `folder`, under their input's digest."""

    def __init__(self, name, folder):
        super().__init__()
        network = timm.create_model(name, pretrained=True).eval()
        self.preprocess = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
        own_head = network.get_classifier()
        network.reset_classifier(0)
        network.to(torch.bfloat16, memory_format=torch.channels_last)
        cache, rows = RowCache(folder), {}
        cache.refresh()

        @torch.no_grad()
        def features(pixels):
            keys = [hashlib.sha256(each.contiguous().numpy()).digest()[:KEY_BYTES] for each in pixels]
            if stored := [key for key in keys if key not in rows and key in cache]:
                rows.update(zip(stored, cache.rows(stored)[:], strict=True))
            if new := [row for row, key in enumerate(keys) if key not in rows]:
                parts = pixels[new].to(torch.bfloat16, memory_format=torch.channels_last).split(4)
                made = torch.cat([network(part) for part in parts]).float()
                cache.add([keys[row] for row in new], made)
                rows.update(zip((keys[row] for row in new), made, strict=True))
            return torch.stack([rows[key] for key in keys])

        # Closures, so that a copy of the module shares them.
        self.forward, self.own_head = features, lambda: own_head
