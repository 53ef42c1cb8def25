"""What is kept of an image to recognise its copies: a thumbnail, and a few spots that survive a crop or a turn."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from PIL import Image

SIDE = 64
SPOTS = 20
WHOLE_SPOTS = 2  # the first ones
_BLURS = 1.2 * 1.26 ** np.arange(-1, 9)  # in pixels of the thumbnail
_SPACING = 1.6  # between a patch's points, in blurs
_PATCH = np.array([(x, y, 1) for y in range(-3, 4) for x in range(-3, 4) if x * x + y * y <= 10], float).T

# Places run from -1 to 1 across an image. A spot's frame takes the points of _PATCH to places.
SIGNATURE = np.dtype(
    [
        ("thumbnail", np.uint8, (SIDE, SIDE)),
        ("colours", np.uint8, (4, 4, 3)),
        ("resolution", np.float32),  # the image's pixels to one of the thumbnail's, along its shorter side
        ("frames", np.float16, (SPOTS, 2, 3)),
        ("patches", np.int8, (SPOTS, _PATCH.shape[1])),  # of length 127, or 0 where there is no spot
    ]
)


def signature(image: Image.Image) -> NDArray:
    thumbnail = np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    stretch = (image.height / image.width) ** np.array([0.5, -0.5])
    spots = [*_whole(thumbnail), *_blobs(thumbnail, stretch)][:SPOTS]
    record = np.zeros((), SIGNATURE)
    record["thumbnail"], record["colours"] = thumbnail, image.resize((4, 4), Image.Resampling.BOX)
    record["resolution"] = min(image.size) / SIDE
    record["frames"][: len(spots)], record["patches"][: len(spots)] = zip(*spots, strict=True)
    return record


def blur_matrices(blurs: ArrayLike, side: int = SIDE) -> NDArray:
    """[blurs, side, side]: `matrix @ image` is a Gaussian blur down the columns."""
    distances = np.subtract.outer(np.arange(side), np.arange(side)) / np.reshape(blurs, (-1, 1, 1))
    weights = np.exp(-0.5 * np.minimum(distances**2, 60), dtype=np.float32)  # smaller numbers are slow to multiply
    return weights / weights.sum(2, keepdims=True)


_COARSE = blur_matrices([3.5, 7])


def _whole(thumbnail: NDArray) -> list[tuple[NDArray, NDArray]]:
    """The whole image as two spots, turned and as it is. They survive a stretch, and need no detail."""
    fine, coarse = _COARSE @ thumbnail @ _COARSE.mT
    frames, levels = np.eye(2, 3)[None] / 4, np.zeros(WHOLE_SPOTS, int)
    frames = np.concatenate([_turned(frames, coarse[None], levels[:1]), frames])
    return list(zip(frames, _patches(frames, (fine - coarse)[None], levels), strict=True))


def _blobs(thumbnail: NDArray, stretch: NDArray) -> list[tuple[NDArray, NDArray]]:
    """The strongest peaks of a difference of Gaussians over place and size, as in SIFT."""
    blurred = blur_matrices(_BLURS * stretch[1]) @ thumbnail @ blur_matrices(_BLURS * stretch[0]).mT
    detail = blurred[:-1] - blurred[1:]
    strength = np.abs(detail)
    around = strength
    for _ in range(3):
        around = np.moveaxis(np.maximum(np.maximum(around[:-2], around[2:]), around[1:-1]), 0, 2)
    peaks = np.argwhere((strength[1:-1, 1:-1, 1:-1] == around) & (around > 0.01)) + 1  # level, y, x
    middle = strength[*peaks.T][:, None]
    before, after = (
        np.stack([strength[*(peaks + step).T] for step in way * np.eye(3, dtype=int)], 1) for way in (-1, 1)
    )
    level, y, x = (peaks + (after - before) / (2 * (2 * middle - before - after) + 1e-6)).T
    frames = np.zeros((len(peaks), 2, 3))
    steps = np.interp(level, range(len(_BLURS)), _BLURS)[:, None] * stretch * _SPACING * 2 / SIDE
    frames[:, [0, 1], [0, 1]], frames[:, :, 2] = steps, (np.stack([x, y], 1) + 0.5) * 2 / SIDE - 1
    inside = np.flatnonzero((np.abs(frames[:, :, 2]) + 2 * steps < 1).all(1))
    kept = inside[np.argsort(-middle[inside, 0], kind="stable")[:SPOTS]]
    frames = _turned(frames[kept], blurred, peaks[kept, 0] + 1)
    return list(zip(frames, _patches(frames, detail, peaks[kept, 0] - 1), strict=True))


def _turned(frames: NDArray, blurred: NDArray, levels: NDArray) -> NDArray:
    """Frames that turn and flip with the picture: x points to the brighter side, and y to the brighter diagonal."""
    values, points = _sample(frames, blurred, levels), _PATCH[0] + 1j * _PATCH[1]
    along = np.exp(1j * np.angle(values @ points))
    across = along * np.where((values @ points**2 / along**2).imag < 0, -1j, 1j)
    turns = np.array([[along.real, across.real], [along.imag, across.imag]]).transpose(2, 0, 1)
    return np.concatenate([frames[:, :, :2] @ turns, frames[:, :, 2:]], 2)


def _patches(frames: NDArray, detail: NDArray, levels: NDArray) -> NDArray:
    values = _sample(frames, detail, levels)
    values = np.sign(values) * np.sqrt(np.abs(values))  # or the blob itself, which all spots have, would dominate
    return (127 * values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6)).round()


def _sample(frames: NDArray, stack: NDArray, levels: NDArray) -> NDArray:
    x, y = ((frames @ _PATCH + 1) * SIDE / 2 - 0.5).transpose(1, 0, 2)
    return scipy.ndimage.map_coordinates(
        stack, [np.broadcast_to(levels[:, None], x.shape), y, x], order=1, mode="nearest"
    )
