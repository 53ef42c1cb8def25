"""Image files to features, each view of each image encoded once."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Protocol

import torch
from PIL import Image
from torch import Tensor, distributed
from typing_extensions import TypeVar

from despur.backbone.cache import KEY_BYTES, CachedRows, RowCache
from despur.backbone.clip import Backbone
from despur.backbone.views import Centre, Crop, View
from despur.data.images import open_image, picture_digest
from despur.files import cache_root
from despur.terminal import progress

Item = tuple[str, View]
Job = TypeVar("Job")

CENTRE = Centre()
WHOLE = Crop(0.0, 0.0, 1.0, 1.0)  # squashed, so that nothing at the edges is lost
_CACHE_FORMAT = 1
_SECONDS_BETWEEN_SAVES = 15
_MAX_SHARD_BYTES = 128 * 2**20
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


Model = TypeVar("Model", bound=ImageModel, default=Backbone)


class Encoder(Generic[Model]):
    def __init__(self, backbone: Model) -> None:
        self.backbone = backbone
        self.encoded_count = 0
        self._caches: dict[int, RowCache] = {}

    def features(self, paths: Sequence[str], view: View = CENTRE) -> Tensor:
        """[images, dim]: unit fp32 features on the CPU."""
        return self.rows([(path, view) for path in paths])[:] if paths else torch.empty(0, self.backbone.dim)

    def rows(self, items: Sequence[Item], tuned_blocks: int = 0) -> CachedRows:
        """Features, or activations before the last `tuned_blocks`. Under torch.distributed every rank must call it."""
        digests = {path: picture_digest(path) for path in dict.fromkeys(path for path, _ in items)}
        names = {view: repr(view).encode() for view in {view for _, view in items}}
        keys = [hashlib.sha256(digests[path] + names[view]).digest()[:KEY_BYTES] for path, view in items]
        wanted = dict(zip(keys, items, strict=True))
        if distributed.is_available() and distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            self._fill({key: item for key, item in wanted.items() if int.from_bytes(key) % ranks == rank}, tuned_blocks)
            distributed.barrier()
        self._fill(wanted, tuned_blocks)
        return self._cache(tuned_blocks).rows(keys)

    def pictures(self, items: Sequence[Item]) -> list[Image.Image]:
        size = self.backbone.image_size
        images = {path: open_image(path, _DECODE_MARGIN * size) for path in {path for path, _ in items}}
        return [view.render(images[path], size) for path, view in items]

    def pixels(self, items: Sequence[Item]) -> Tensor:
        return torch.stack([self.backbone.pixels(picture) for picture in self.pictures(items)])

    def encode(self, items: Sequence[Item], tuned_blocks: int = 0) -> Iterator[Tensor]:
        """Batches of rows on the CPU, in order, without the cache."""
        encode = torch.no_grad()(self.backbone.image_encoder(tuned_blocks))
        device = self.backbone.device
        size = self._batch_size()
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        self.encoded_count += len(items)
        if device.type == "cpu":
            yield from _on_each_core(lambda batch: encode(self.pixels(batch)), batches)
            return
        pinned = device.type == "cuda"
        running = None
        for pixels in _on_each_core(lambda b: self.pixels(b).pin_memory() if pinned else self.pixels(b), batches):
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

    def _fill(self, wanted: dict[bytes, Item], tuned_blocks: int) -> None:
        cache = self._cache(tuned_blocks)
        cache.refresh()
        keys = [key for key in wanted if key not in cache]
        if not keys:
            return
        unsaved: list[Tensor] = []
        saved, saved_at = 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            rows = torch.cat(unsaved)
            unsaved.clear()
            cache.add(keys[saved : saved + len(rows)], rows)
            saved, saved_at = saved + len(rows), time.monotonic()

        try:
            with progress("Encoding images", len(keys)) as advance:
                for rows in self.encode([wanted[key] for key in keys], tuned_blocks):
                    unsaved.append(rows)
                    advance(len(rows))
                    due = time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES
                    if due or len(unsaved) * rows.nbytes > _MAX_SHARD_BYTES:
                        save()
        finally:
            if unsaved:
                save()
        cache.refresh()


def _on_each_core(work: Callable[[Job], Tensor], jobs: Sequence[Job]) -> Iterator[Tensor]:
    """Results in order. A job a core beats all cores on each job: none waits while an image is decoded."""
    cores = torch.get_num_threads()
    if len(jobs) == 1 or cores == 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        running: deque[Future[Tensor]] = deque()
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * cores:
                yield running.popleft().result()
        for future in running:
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
