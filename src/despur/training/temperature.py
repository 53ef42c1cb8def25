"""Temperature scaling (Guo et al., 2017): one number that makes confidences mean what they say."""

import math

import scipy
from torch import Tensor
from torch.nn import functional

FEWEST_IMAGES = 10
_COLDEST, _HOTTEST = 0.02, 50.0


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """What to divide held-out `logits` [images, classes] by for the best likelihood. With too few images, 1."""
    count, classes = logits.shape
    if count < FEWEST_IMAGES or classes < 2 or not logits.isfinite().all():
        return 1.0
    # As in Platt's scaling, each label is taken to be wrong once in count + 2 times. Without that, a sample with no
    # errors would ask for certainty.
    smoothing, logits = classes / (classes - 1) / (count + 2), logits.double()

    def loss(log_temperature: float) -> float:
        return float(functional.cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=smoothing))

    best = scipy.optimize.minimize_scalar(loss, bounds=(math.log(_COLDEST), math.log(_HOTTEST)), method="bounded")
    return round(math.exp(best.x), 4)
