"""Blur-flip (arXiv 2608.05419): an image whose predicted class changes under blur is likely a minority one."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision.transforms.v2 import functional

from despur.data.tables import write_table
from despur.errors import DespurError
from despur.training.sampling import balanced_weights

# At 224 px. The kernel is the paper's. It gives no sigma: docs/blur-flip.md has the sweep behind ours.
_SIDE, _KERNEL, _SIGMA = 224, 21, 7.0
_REPEATED_READS = 8


def blur(images: Tensor, sigma: float = _SIGMA, kernel: int = _KERNEL) -> Tensor:
    """A Gaussian blur of [..., channels, height, width]. Pixels may be normalised.

    `sigma` and `kernel` are in pixels at 224 px, and scale with the shorter side.
    """
    if not 0 < sigma < math.inf:
        raise DespurError(f"sigma is {sigma}. Use a number above 0, such as {_SIGMA:g}.")
    scale = min(images.shape[-2:]) / _SIDE
    width, sigmas = max(int(kernel * scale) | 1, 3), [sigma * scale] * 2
    # Rows, then columns: the same result as the square kernel, for a tenth of the work.
    return functional.gaussian_blur(functional.gaussian_blur(images, [width, 1], sigmas), [1, width], sigmas)


@dataclass(frozen=True)
class Blurred:
    """The view for the second pass: the centre square, blurred."""

    sigma: float = _SIGMA  # a field, so that it is in the key of cached features

    def render(self, image: Image.Image, size: int) -> Image.Image:
        pixels = functional.pil_to_tensor(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))
        return functional.to_pil_image(blur(pixels.float(), self.sigma).round().byte())


@dataclass(frozen=True)
class Agreement:
    """How the flags relate to true groups. The minority is every image outside its class's commonest context."""

    flagged: dict[tuple[int, Hashable], tuple[int, int]]  # (label, context) -> images flagged, images
    recall: float
    precision: float
    majority_share: float  # flagged, of the majority's images


@dataclass(frozen=True, eq=False)
class BlurFlips:
    labels: Tensor  # [images]
    flags: Tensor  # [images], bool

    @classmethod
    def from_predictions(cls, labels: Tensor, sharp: Tensor, blurred: Tensor) -> BlurFlips:
        return cls(labels.cpu(), (sharp != blurred).cpu())

    @property
    def groups(self) -> Tensor:
        return 2 * self.labels + self.flags

    @property
    def weights(self) -> Tensor:
        """For a weighted sampler: 1 / |the image's pseudo-group|."""
        return balanced_weights(self.groups)

    @property
    def contexts(self) -> list[str]:
        return ["flipped" if flag else "steady" for flag in self.flags.tolist()]

    @property
    def columns(self) -> dict[str, list[int] | list[float]]:
        """What `groups.csv` holds beside `contexts`."""
        return {
            "flag": self.flags.long().tolist(),
            "pseudo_group": self.groups.tolist(),
            "weight": self.weights.tolist(),
        }

    @property
    def notice(self) -> str | None:
        """Why the flags carry no signal, if they carry none."""
        if not self.flags.any():
            return "The flags carry no signal: blur changed no prediction. Use groups from attributes or a column."
        if 2 * self.flags.sum() > len(self.flags):
            return (
                "The flags carry no signal: blur changed most predictions, so they mark no minority. "
                "Train for longer, or use groups from attributes or a column."
            )
        return None

    def compare(self, true_contexts: Sequence[Hashable]) -> Agreement:
        """Images whose context is None are left out. A share of no images is NaN."""
        if len(true_contexts) != len(self.flags):
            raise DespurError(f"{len(true_contexts)} groups were given for {len(self.flags)} images. Give one each.")
        contexts = true_contexts.tolist() if hasattr(true_contexts, "tolist") else true_contexts
        cells = list(zip(self.labels.tolist(), contexts, strict=True))
        sizes = Counter(cell for cell in cells if cell[1] is not None)
        hits = Counter(cell for cell, flag in zip(cells, self.flags.tolist(), strict=True) if flag and cell in sizes)
        majority = {cell[0]: cell for cell, _ in reversed(sizes.most_common())}.values()
        majority_hits, majority_size = (sum(counts[cell] for cell in majority) for counts in (hits, sizes))
        minority_hits = hits.total() - majority_hits
        return Agreement(
            flagged={cell: (hits[cell], sizes[cell]) for cell in sorted(sizes, key=lambda c: (c[0], str(c[1])))},
            recall=_share(minority_hits, sizes.total() - majority_size),
            precision=_share(minority_hits, hits.total()),
            majority_share=_share(majority_hits, majority_size),
        )

    def summary(self, true_contexts: Sequence[Hashable] = (), class_names: Sequence[str] = ()) -> list[str]:
        """Lines to print. With true contexts: the flagged share of each group, recall and precision."""
        count = int(self.flags.sum())
        lines = [f"Blur changed the prediction of {count:,} of {len(self.flags):,} images."]
        if any(context is not None for context in true_contexts):
            agreement = self.compare(true_contexts)
            for (label, context), (hits, size) in agreement.flagged.items():
                name = class_names[label] if class_names else f"class {label}"
                lines.append(f"  {name} / {context}: {hits / size:.1%} flagged ({hits:,} of {size:,})")
            lines.append(
                f"Of minority images: recall {_percent(agreement.recall)}, precision {_percent(agreement.precision)}."
            )
        return [*lines, self.notice] if self.notice else lines

    def save(self, path: str | Path, image_paths: Sequence[str] | None = None) -> None:
        """Write a `groups.csv` for a dataset of your own. Without `image_paths`, rows are named by their index."""
        names = range(len(self.flags)) if image_paths is None else image_paths
        if len(names) != len(self.flags):
            raise DespurError(f"{len(names)} paths were given for {len(self.flags)} images. Give one each.")
        rows = zip(names, self.labels.tolist(), self.contexts, *self.columns.values(), strict=True)
        write_table(Path(path), ["index" if image_paths is None else "path", "label", "group", *self.columns], rows)


def detect_blur_flips(
    model: nn.Module, dataset: Dataset[Any], batch_size: int = 64, num_workers: int = 0, sigma: float = _SIGMA
) -> BlurFlips:
    """Run a trained classifier over `dataset`, sharp and blurred. Samples start with an image tensor and a label."""
    _refuse_augmentation(dataset)
    device = next(model.parameters(), torch.empty(0)).device
    labels, sharp, blurred = [], [], []
    with torch.no_grad(), _evaluating(model):
        for images, batch_labels, *_ in DataLoader(dataset, batch_size, num_workers=num_workers):
            images = images.to(device)
            labels.append(batch_labels.long().flatten())
            sharp.append(_predicted(model(images)))
            blurred.append(_predicted(model(blur(images, sigma))))
    if not labels:
        raise DespurError("The dataset is empty. Pass the images that the classifier was trained on.")
    return BlurFlips.from_predictions(torch.cat(labels), torch.cat(sharp), torch.cat(blurred))


def _predicted(output: Any) -> Tensor:
    logits = getattr(output, "logits", output)
    logits = logits.reshape(len(logits), -1)
    return logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()


def _refuse_augmentation(dataset: Any) -> None:
    if isinstance(dataset, IterableDataset):
        return
    for index in range(min(len(dataset), _REPEATED_READS)):
        sample = dataset[index]
        if not isinstance(sample, tuple | list) or len(sample) < 2 or getattr(sample[0], "ndim", 0) != 3:
            raise DespurError(
                "Samples must be (image [channels, height, width], label). End the transform with a tensor."
            )
        if not torch.equal(torch.as_tensor(sample[0]), torch.as_tensor(dataset[index][0])):
            raise DespurError("The dataset's images change between reads. Pass it with the test-time transform.")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def _percent(share: float) -> str:
    return "undefined" if math.isnan(share) else f"{share:.1%}"
