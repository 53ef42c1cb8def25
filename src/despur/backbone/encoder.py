"""Image files to features, each view of each image encoded once."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor, distributed

from despur.backbone.cache import KEY_BYTES, CachedRows, RowCache
from despur.backbone.clip import Backbone
from despur.backbone.kept_view import KeptView
from despur.backbone.views import Centre, Crop, View
from despur.data.images import open_image, picture_digests
from despur.files import cache_root
from despur.rows import Rows, held_if_small
from despur.threads import in_threads, reader_count

Item = tuple[str, View]

CENTRE = Centre()
WHOLE = Crop(0.0, 0.0, 1.0, 1.0)  # squashed, so that nothing at the edges is lost
_CACHE_FORMAT = 1
# On a CPU, a batch of about this many tokens keeps the activations in the core's cache.
_CPU_TOKENS_PER_BATCH = 800
_GPU_BATCH_SIZE = 64
# Large JPEGs are decoded at reduced size, with enough left over for crops and a clean resize.
_DECODE_MARGIN = 2


class ImageModel(Protocol):
    """Anything that turns a picture into a row of numbers."""

    device: torch.device
    dtype: torch.dtype
    dim: int
    image_size: int
    tokens_per_image: int

    @property
    def fingerprint(self) -> str: ...

    @property
    def pixels(self) -> Callable[[Image.Image], Tensor]: ...

    def image_encoder(self, tuned_blocks: int = 0) -> Callable[[Tensor], Tensor]: ...


class Encoder[Model: ImageModel = Backbone]:
    def __init__(self, backbone: Model) -> None:
        self.backbone = backbone
        self.encoded_count = 0
        self._caches: dict[int, RowCache] = {}

    def features(self, paths: Sequence[str], view: View = CENTRE) -> Tensor:
        """[images, dim]: unit fp32 features on the CPU."""
        return self.rows([(path, view) for path in paths])[:] if paths else torch.empty(0, self.backbone.dim)

    def many_features(self, paths: Sequence[str], view: View = CENTRE) -> Rows:
        """As `features`, but those that are too many for memory stay in the cache, if it has room for them."""
        if not paths:
            return self.features(paths)
        rows = self.rows([(path, view) for path in paths])
        return held_if_small(rows.__getitem__, len(rows), self.backbone.dim) if rows.are_stored else rows[:]

    def rows(self, items: Sequence[Item], tuned_blocks: int = 0) -> CachedRows:
        """Features, or activations before the last `tuned_blocks`. Under torch.distributed every rank must call it."""
        paths = list(dict.fromkeys(path for path, _ in items))
        digests = dict(zip(paths, picture_digests(paths), strict=True))
        names = {view: repr(view).encode() for view in {view for _, view in items}}
        keys = [hashlib.sha256(digests[path] + names[view]).digest()[:KEY_BYTES] for path, view in items]
        wanted, stored = dict(zip(keys, items, strict=True)), self._cache(tuned_blocks)

        def make(missing: list[bytes]) -> Iterator[Tensor]:
            return self.encode([wanted[key] for key in missing], tuned_blocks)

        if distributed.is_available() and distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            stored.fill([key for key in wanted if int.from_bytes(key) % ranks == rank], make, "Encoding images")
            distributed.barrier()
        return stored.get(keys, make, "Encoding images")

    def pictures(self, items: Sequence[Item]) -> list[Image.Image]:
        size = self.backbone.image_size
        opened = cache(partial(open_image, min_side=_DECODE_MARGIN * size))
        return [
            view.picture(path, size, opened) if isinstance(view, KeptView) else view.render(opened(path), size)
            for path, view in items
        ]

    def pixels(self, items: Sequence[Item]) -> Tensor:
        return torch.stack([self.backbone.pixels(picture) for picture in self.pictures(items)])

    def encode(self, items: Sequence[Item], tuned_blocks: int = 0) -> Iterator[Tensor]:
        """Batches of rows on the CPU, in order, without the cache."""
        encode = torch.no_grad()(self.backbone.image_encoder(tuned_blocks))
        device = self.backbone.device
        size = self._batch_size()
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        if device.type == "cpu":
            results = _on_each_core(lambda batch: encode(self.pixels(batch)), batches, torch.get_num_threads())
        else:
            results = self._on_device(encode, batches)
        for rows in results:
            self.encoded_count += len(rows)
            yield rows

    def _on_device(self, encode: Callable[[Tensor], Tensor], batches: list[Sequence[Item]]) -> Iterator[Tensor]:
        device = self.backbone.device
        pinned = device.type == "cuda"

        def load(batch: Sequence[Item]) -> Tensor:
            return self.pixels(batch).pin_memory() if pinned else self.pixels(batch)

        running = None
        # torchrun gives torch one thread, which could not decode as fast as a GPU encodes.
        for pixels in _on_each_core(load, batches, max(torch.get_num_threads(), reader_count())):
            previous, running = running, encode(pixels.to(device, non_blocking=pinned))
            if previous is not None:
                yield previous.cpu()
        if running is not None:
            yield running.cpu()

    def _batch_size(self) -> int:
        if self.backbone.device.type != "cpu":
            return _GPU_BATCH_SIZE
        return max(_CPU_TOKENS_PER_BATCH // self.backbone.tokens_per_image, 1)

    def _cache(self, tuned_blocks: int) -> RowCache:
        if tuned_blocks not in self._caches:
            precision = str(self.backbone.dtype).removeprefix("torch.")
            name = f"v{_CACHE_FORMAT}-{self.backbone.fingerprint}-{precision}-{tuned_blocks}"
            self._caches[tuned_blocks] = RowCache(cache_root() / "features" / name)
        return self._caches[tuned_blocks]


def _on_each_core[Job](work: Callable[[Job], Tensor], jobs: Sequence[Job], cores: int) -> Iterator[Tensor]:
    """Results in order. A job a core beats all cores on each job: none waits while an image is decoded."""
    if len(jobs) == 1 or cores == 1:
        yield from map(work, jobs)
        return
    before = torch.get_num_threads()
    try:
        yield from in_threads(work, jobs, cores, partial(torch.set_num_threads, 1))
    finally:
        torch.set_num_threads(before)
