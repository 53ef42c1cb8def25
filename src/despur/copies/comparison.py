"""Whether two images are one picture: lay one on the other, and see if their fine detail agrees all over.

Images that merely look alike share their layout, but not their detail.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from despur.copies.signature import SIDE, blur_matrices

_TILE = 8
_NOISE = 0.6  # grey levels of fine detail that compression adds or removes
_SMALL_IMAGE_NOISE = 1.5  # where the thumbnail is too little smaller than the image to average it away
_BLANK = 1e-5  # more than rounding leaves in a picture of one colour
_ROUGH_AGREEMENT = 0.7
_TILE_AGREEMENT = 0.8
_AGREEING_SHARE = 0.8
_FILLED_SHARE = 0.8
_OUTLINE_AGREEMENT = 0.95
_LEAST_DETAILED_TILES = 3  # a drawn polygon's corners fill up to 2.5
_LEAST_OVERLAP = 0.25
_PLAIN_AGREEMENT = 0.98
_PLAIN_COLOUR_GAP = 6


def same_picture(first: NDArray, second: NDArray, spots: NDArray) -> NDArray:
    """For pairs of signatures, and [pairs, 2] the spot of each that suggests how they lie on each other."""
    rows = np.arange(len(spots))
    frames = [_square(each["frames"][rows, spot]) for each, spot in zip((first, second), spots.T, strict=True)]
    warps = frames[1] @ frames[0].inverse()
    # The closer view is laid on the wider one, which lacks its finest detail.
    swap = warps.det().abs() < 1
    warps[swap] = warps[swap].inverse()
    first, second = np.where(swap, second, first), np.where(swap, first, second)
    wide, close, wide_resolution, close_resolution = (
        torch.from_numpy(each[field].astype(np.float32))
        for field in ("thumbnail", "resolution")
        for each in (first, second)
    )
    warps, agreement = _align(functional.avg_pool2d(wide, 2), functional.avg_pool2d(close, 2), warps, steps=5)
    same, likely = np.zeros(len(spots), bool), (agreement > _ROUGH_AGREEMENT).numpy()
    if likely.any():
        warps = _align(wide[likely], close[likely], warps[likely], steps=3)[0]
        resolution = torch.minimum(wide_resolution[likely], close_resolution[likely] * warps.det().abs().sqrt())
        detailed, equal = _agree(wide[likely], close[likely], warps, resolution)
        # Any circle is a crop of any other, so a picture with little detail has to match in place and in colour.
        same[likely] = detailed.numpy() | (equal.numpy() & _same_colours(first[likely], second[likely]))
    return same


def _same_colours(first: NDArray, second: NDArray) -> NDArray:
    one, other = (np.sort(each["colours"].reshape(-1, 16, 3).astype(int), 1) for each in (first, second))
    return np.abs(one - other).max((1, 2)) <= _PLAIN_COLOUR_GAP


def _square(frames: NDArray) -> Tensor:
    matrices = torch.eye(3).repeat(len(frames), 1, 1)
    matrices[:, :2] = torch.from_numpy(frames.astype(np.float32))
    return matrices


def _align(fixed: Tensor, moving: Tensor, warps: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Lucas and Kanade's method for an affine warp. Also returns the correlation that it reaches."""
    side = fixed.shape[1]
    fixed, moving = _evened(fixed), _evened(moving)
    slopes = torch.stack(torch.gradient(fixed, spacing=2 / side, dim=(2, 1)), 1).flatten(2)
    jacobian = (slopes[:, :, None] * _places(side)).flatten(1, 2)  # [pairs, 6, pixels]
    for _ in range(steps):
        laid, inside = _laid(moving, warps)
        seen = jacobian * inside.flatten(1)[:, None]
        step = torch.linalg.solve_ex(seen @ seen.mT + torch.eye(6), seen @ (fixed - laid).flatten(1)[..., None])[0]
        warps = warps @ (torch.eye(3) + functional.pad(1.5 * step.view(-1, 2, 3), (0, 0, 0, 1)))
    laid, inside = _laid(moving, warps)
    return warps, functional.cosine_similarity((fixed * inside).flatten(1), (laid * inside).flatten(1))


def _agree(wide: Tensor, close: Tensor, warps: Tensor, resolution: Tensor) -> tuple[Tensor, Tensor]:
    """Whether much detail agrees; and whether the two are all but equal as they lie, however little they show."""
    laid, inside = _laid(close, warps)
    pixel = 1 / resolution.clamp(0.3, 1)
    noise = (_SMALL_IMAGE_NOISE / resolution).clamp(_NOISE, _SMALL_IMAGE_NOISE)[:, None, None]
    one, other = (_detail(each, inside, pixel) for each in (wide, laid))
    energies, shared = (_tiles(one * one), _tiles(other * other)), _tiles(one * other)
    seen = _tiles(inside) > 0.5
    textured = seen & (torch.maximum(*energies) > (_NOISE / 2) ** 2)
    correlation = shared / (energies[0] * energies[1]).sqrt()
    agreeing = textured & (correlation > _TILE_AGREEMENT)
    # Compression wipes out faint detail, but does not put other detail in its place.
    unrelated = (torch.minimum(*energies) > (_NOISE / 2) ** 2) & (correlation < _TILE_AGREEMENT / 2)
    differing = textured & ~agreeing & (unrelated | (_tiles((one - other) ** 2) > noise**2))
    consistent = agreeing.sum((1, 2)) >= _AGREEING_SHARE * (agreeing | differing).sum((1, 2))
    evidence = (_tiles(_corners(one * pixel[:, None, None])) * agreeing).sum((1, 2)) / pixel**2
    overall = shared.mean((1, 2)) / ((energies[0].mean((1, 2)) * energies[1].mean((1, 2))).sqrt() + _BLANK)
    in_place = ((warps - warps.round()).abs().amax((1, 2)) < 1 / SIDE) & (inside.mean((1, 2)) > 0.9)
    # On a blank ground only outlines are left to compare, and two products of one kind nearly share those.
    needed = torch.where(textured.sum((1, 2)) < _FILLED_SHARE * seen.sum((1, 2)), _OUTLINE_AGREEMENT, _ROUGH_AGREEMENT)
    alike = consistent & (overall > needed) & (inside.mean((1, 2)) > _LEAST_OVERLAP)
    return alike & (evidence >= _LEAST_DETAILED_TILES), consistent & in_place & (overall > _PLAIN_AGREEMENT)


def _places(side: int) -> Tensor:
    """[3, pixels]: x, y and 1."""
    line = (torch.arange(side) + 0.5) * 2 / side - 1
    return torch.stack([line.repeat(side), line.repeat_interleave(side), torch.ones(side * side)])


def _laid(images: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """The warped images, and 1 where they have pixels."""
    side = images.shape[1]
    places = (warps[:, :2] @ _places(side)).view(-1, 2, side, side)
    laid = functional.grid_sample(images[:, None], places.permute(0, 2, 3, 1), "bilinear", "border", False)
    return laid[:, 0], (places.abs().amax(1) < 1).float()


def _blurred(images: Tensor, blur: float | Tensor) -> Tensor:
    matrix = torch.from_numpy(blur_matrices(np.asarray(blur), images.shape[1]))
    return matrix @ images @ matrix.mT


def _evened(images: Tensor) -> Tensor:
    """Detail at one contrast everywhere, so that faint texture counts as much as a bold outline."""
    detail = _blurred(images, 0.8) - _blurred(images, 2.5)
    return detail / (_blurred(detail**2, 3) + 4 * _NOISE**2).sqrt()


def _detail(images: Tensor, inside: Tensor, pixel: Tensor) -> Tensor:
    """The finest detail that both images hold. `pixel` is the size of the coarser one's pixels."""
    blurs = 0.8 * pixel, 1.8 * pixel
    fine, coarse = (_blurred(images * inside, blur) / (_blurred(inside, blur) + 1e-6) for blur in blurs)
    return (fine - coarse) * inside


def _tiles(values: Tensor) -> Tensor:
    return functional.avg_pool2d(values, _TILE)


def _corners(detail: Tensor) -> Tensor:
    """1 where the picture varies in both directions, by Harris's measure. A lone edge matches any other edge."""
    down, across = torch.gradient(detail, dim=(1, 2))
    xx, yy, xy = (_blurred(each, 1.5) for each in (across**2, down**2, across * down))
    return (xx * yy - xy**2 > 0.17 * (xx + yy) ** 2 + (_NOISE / 4) ** 4).float()
