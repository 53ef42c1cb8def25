"""How stored values become an 8-bit picture: which are black and white, and what lies behind transparent pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from despur.data.decoding import Deep

Range = tuple[float, float]

WHITE = 255
BACKDROPS = (WHITE, 0, 128)
_USUAL_WHITES = (1, 255, 4095, 65535)
_STRAY_SHARE = 0.002
_MOST_PIXELS_MEASURED = 1 << 18
_FEW_LEVELS = 16


@dataclass(frozen=True)
class Scale:
    """What is not given here, each image chooses for itself."""

    ranges: Mapping[str, Range] = field(default_factory=dict)  # for each kind of deep image
    backdrop: int | None = None
    as_format_1: bool = False  # as models of that format were trained: each image by its own brightest value

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: Mapping[str, Any] | None) -> Scale:
        """`saved` is None for a model of format 1."""
        if saved is None:
            return Scale(backdrop=WHITE, as_format_1=True)
        ranges = {kind: (float(black), float(white)) for kind, (black, white) in saved["ranges"].items()}
        return Scale(ranges, saved["backdrop"], saved["as_format_1"])

    def show(self, decoded: Image.Image | Deep) -> Image.Image:
        image = self.as_8_bit(decoded)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            image = _on(image, best_backdrop([contrasts(image)]) if self.backdrop is None else self.backdrop)
        return image.convert("RGB")

    def as_8_bit(self, decoded: Image.Image | Deep) -> Image.Image:
        if not isinstance(decoded, Deep):
            return decoded
        if self.as_format_1 and decoded.kind != "dicom":
            values = np.nan_to_num(decoded.values.astype(np.float32), copy=False, posinf=0, neginf=0)
            values -= values.min(initial=0)
            whites = _USUAL_WHITES if decoded.kind == "float" else _USUAL_WHITES[1:]
            values *= 255 / next((white for white in whites if values.max() <= white), values.max())
        else:
            black, white = self.ranges.get(decoded.kind) or common_range([own_range(decoded.values)])
            values = (decoded.values.astype(float).clip(black, white) - black) * (255 / (white - black))
        levels = np.nan_to_num(values, copy=False).round().astype(np.uint8)
        image = Image.fromarray(255 - levels if decoded.inverted else levels)
        if decoded.alpha:
            image.putalpha(decoded.alpha)
        return image


def own_range(values: NDArray) -> Range:
    """Of one image's content, without hot pixels, saturated marks and the value that stands for no data."""
    step = math.ceil(math.sqrt(values.size / _MOST_PIXELS_MEASURED))
    levels, counts = np.unique(values[::step, ::step], return_counts=True)
    levels, counts = levels[np.isfinite(levels)].astype(float), counts[np.isfinite(levels)]
    if not len(levels):
        return 0, 0
    if len(levels) <= _FEW_LEVELS:  # a mask or a drawing, in which the extremes are the content
        low, high = np.quantile(np.repeat(levels, counts), [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
        return (low, high) if low < high else (levels[0], levels[-1])
    low, high = np.quantile(np.repeat(levels[1:-1], counts[1:-1]), [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    return (low, high) if low < high else (levels[1], levels[-2])


def common_range(ranges: Sequence[Range]) -> Range:
    """Round numbers around the images' ranges, so that a few more images seldom change it."""
    lows, highs = np.array(ranges, float).T
    low, high = float(np.quantile(lows, 0.1, method="higher")), float(np.quantile(highs, 0.9, method="lower"))
    if low < high:  # an image far outside the others is clipped, or it would leave them black
        reach = 3 * (high - low)
        lows, highs = lows[lows >= low - reach], highs[highs <= high + reach]
    low, high = float(lows.min()), float(highs.max())
    if low == high:
        low, high = min(low, 0), next((white for white in _USUAL_WHITES if high <= white), high)
    if 0 <= low <= high / 2:
        low = 0
        if usual := [white for white in _USUAL_WHITES if white / 2 < high <= white]:
            return 0.0, float(usual[0])
    step = 2.0 ** math.floor(math.log2(high - low) - 2)
    return math.floor(low / step) * step, math.ceil(high / step) * step


def contrasts(image: Image.Image) -> list[float]:
    """How much an RGBA image shows on each of BACKDROPS."""
    small = image.reduce([math.ceil(side / 256) for side in image.size])  # type: ignore[arg-type]
    return [float(np.asarray(_on(small, level))[..., :3].std((0, 1)).max()) for level in BACKDROPS]


def best_backdrop(contrasts: Sequence[Sequence[float]]) -> int:
    """The first of BACKDROPS, white being what viewers show, on which the fewest images fade away."""
    table = np.array(contrasts)
    return BACKDROPS[(table < table.max(1, keepdims=True) / 4).sum(0).argmin()]


def _on(image: Image.Image, backdrop: int) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, (backdrop,) * 3), image)
