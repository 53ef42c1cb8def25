"""The SAS loss for a trainer of one's own, such as MaPLe or PromptSRC."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from yacs.config import CfgNode

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import CENTRE, Encoder
from despur.coop.config import flatten, to_settings
from despur.coop.record import claim_folder, run_record
from despur.coop.shield import build_shield
from despur.dassl.datasets import from_dassl
from despur.terminal import say
from despur.training.sampling import balanced_weights

_READ_KEYS = ("TRAINER.SAS.", "DATASET.NAME", "DATASET.ROOT", "MODEL.BACKBONE.NAME", "OUTPUT_DIR", "SEED", "USE_CUDA")


class Shielding:
    """Reads the TRAINER.SAS keys of `cfg`, and probes `dataset` (Dassl's) and mines crops unless they name files."""

    def __init__(self, cfg: CfgNode, dataset: Any) -> None:
        settings = to_settings({key: value for key, value in flatten(cfg).items() if key.startswith(_READ_KEYS)})
        encoder = Encoder(load_backbone(settings.backbone, None if settings.use_cuda else "cpu"))
        own_dataset = from_dassl(dataset, settings.dataset, settings.root)
        folder = Path(settings.output_dir, "sas")
        claim_folder(folder, run_record(settings, own_dataset))
        self.shield = build_shield(settings, encoder, own_dataset, folder, say)
        self.settings = settings.shield
        self._generator = torch.Generator().manual_seed(settings.seed)
        if self.shield:
            # Rendered now, so that this second copy of CLIP need not be kept.
            self._pixels = encoder.pixels([(path, CENTRE) for path in self.shield.paths]).half()

    def __call__(
        self, features: Tensor, labels: Tensor, class_vectors: Tensor, encode_images: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """λ × L_pse. `encode_images` is the trainer's own image tower, from normalised pixels to features."""
        if self.shield is None:
            return features.new_zeros(())
        weights = balanced_weights(self.shield.labels)
        rows = weights.multinomial(min(self.settings.pseudo_batch_size, len(weights)), generator=self._generator)
        pseudo_features = encode_images(self._pixels[rows].to(features.device).float())
        real, classes, pseudo = (
            functional.normalize(vectors.float(), dim=-1) for vectors in (features, class_vectors, pseudo_features)
        )
        loss = self.shield.loss.to(features.device)
        return self.settings.weight * loss(real, labels, classes, pseudo, self.shield.labels[rows].to(features.device))
