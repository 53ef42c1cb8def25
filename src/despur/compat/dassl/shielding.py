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

from despur.backbone.views import Centre
from despur.compat.coop.config import flatten
from despur.compat.coop.data import experiment_on
from despur.compat.coop.translation import translate
from despur.compat.dassl.datasets import from_dassl
from despur.data.images import open_image
from despur.experiment.folder import RunFolder
from despur.experiment.host import Host
from despur.experiment.stages import run_stages
from despur.experiment.treatments import Treatments
from despur.shortcuts.pseudo.categories import PseudoCategories
from despur.training.sampling import balanced_weights

_READ_KEYS = ("TRAINER.SAS.", "DATASET.NAME", "DATASET.ROOT", "MODEL.BACKBONE.NAME", "OUTPUT_DIR", "SEED", "USE_CUDA")


class Shielding:
    """Reads the TRAINER.SAS keys of `cfg`, and probes `dataset` (Dassl's) and mines crops unless they name files."""

    def __init__(self, cfg: CfgNode, dataset: Any) -> None:
        config = translate({key: value for key, value in flatten(cfg).items() if key.startswith(_READ_KEYS)})
        self.settings, self._job, self._dataset = config.settings, config.job, dataset
        self._generator = torch.Generator().manual_seed(self.settings.seed)

    @cached_property
    def _prepared(self) -> tuple[PseudoCategories | None, Callable[[Image.Image], Tensor]]:
        """On the first step, so that testing probes nothing. Of this second CLIP only the preprocessing is kept."""
        job = self._job
        dataset, out = from_dassl(self._dataset, job.dataset, job.root), Path(job.output_dir, "sas").expanduser()
        experiment = experiment_on(dataset, job.dataset, out, self.settings, Host())
        run_stages(experiment, RunFolder(out), "pseudo")
        return Treatments(experiment).pseudo, experiment.encoder.backbone.pixels

    def __call__(
        self, features: Tensor, labels: Tensor, class_vectors: Tensor, encode_images: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """λ × L_pse. `encode_images` is the trainer's own image tower, from normalised pixels to features."""
        (shield, preprocess), settings, device = self._prepared, self.settings, features.device
        if shield is None:
            return features.new_zeros(())
        count = min(settings.pseudo_batch_size, len(shield.paths))
        rows = balanced_weights(shield.labels).multinomial(count, generator=self._generator)
        pixels = torch.stack([preprocess(Centre().render(open_image(shield.paths[row]), 0)) for row in rows.tolist()])
        real, classes, pseudo = (
            functional.normalize(vectors.float(), dim=-1)
            for vectors in (features, class_vectors, encode_images(pixels.to(device)))
        )
        return settings.sas_weight * shield.loss.to(device)(
            real, labels, classes, pseudo, shield.labels[rows].to(device)
        )
