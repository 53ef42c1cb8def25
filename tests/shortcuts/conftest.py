from types import SimpleNamespace

import pytest
import torch

from despur.data.dataset import Dataset, Sample
from despur.shortcuts.images import Images


@pytest.fixture
def images_of(tmp_path):
    """Images that have labels and, if given, made-up features."""

    def make(labels, features=None, units=None):
        names = tuple(map(str, range(int(labels.max()) + 1)))
        samples = tuple(Sample(str(row), label) for row, label in enumerate(labels.tolist()))
        backbone = SimpleNamespace(
            device=torch.device("cpu"),
            logit_scale=1.0,
            encode_texts=lambda texts: torch.zeros(len(texts), features.shape[1]),
        )
        encoder = SimpleNamespace(backbone=backbone, many_features=lambda paths, view: features)
        return Images(Dataset(tmp_path, names, names, samples), encoder, units=units)

    return make
