"""The SAS loss for a trainer of one's own, such as MaPLe or PromptSRC."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from yacs.config import CfgNode

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.views import Centre
from despur.compat.coop.config import flatten, to_settings
from despur.compat.coop.shield import build_shield
from despur.compat.dassl.datasets import from_dassl
from despur.data.images import open_image
from despur.shortcuts.pseudo.categories import PseudoCategories
from despur.terminal import say
from despur.training.sampling import balanced_weights

_READ_KEYS = ("TRAINER.SAS.", "DATASET.NAME", "DATASET.ROOT", "MODEL.BACKBONE.NAME", "OUTPUT_DIR", "SEED", "USE_CUDA")


class Shielding:
    """Reads the TRAINER.SAS keys of `cfg`, and probes `dataset` (Dassl's) and mines crops unless they name files."""

    def __init__(self, cfg: CfgNode, dataset: Any) -> None:
        self.settings = to_settings({key: value for key, value in flatten(cfg).items() if key.startswith(_READ_KEYS)})
        self._dataset = dataset
        self._generator = torch.Generator().manual_seed(self.settings.seed)

    @cached_property
    def _prepared(self) -> tuple[PseudoCategories | None, Callable[[Image.Image], Tensor]]:
        """On the first step, so that testing probes nothing. Of this second CLIP only the preprocessing is kept."""
        settings = self.settings
        backbone = load_backbone(settings.backbone, None if settings.use_cuda else "cpu")
        dataset = from_dassl(self._dataset, settings.dataset, settings.root)
        folder = Path(settings.output_dir, "sas")
        return build_shield(settings, Encoder(backbone), dataset, folder, say), backbone.pixels

    def __call__(
        self, features: Tensor, labels: Tensor, class_vectors: Tensor, encode_images: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """λ × L_pse. `encode_images` is the trainer's own image tower, from normalised pixels to features."""
        (shield, preprocess), settings, device = self._prepared, self.settings.shield, features.device
        if shield is None:
            return features.new_zeros(())
        count = min(settings.pseudo_batch_size, len(shield.paths))
        rows = balanced_weights(shield.labels).multinomial(count, generator=self._generator)
        pixels = torch.stack([preprocess(Centre().render(open_image(shield.paths[row]), 0)) for row in rows.tolist()])
        real, classes, pseudo = (
            functional.normalize(vectors.float(), dim=-1)
            for vectors in (features, class_vectors, encode_images(pixels.to(device)))
        )
        return settings.weight * shield.loss.to(device)(real, labels, classes, pseudo, shield.labels[rows].to(device))
