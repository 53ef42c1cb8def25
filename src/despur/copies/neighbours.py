"""Which pairs of images are worth comparing, found without looking at every pair."""

import numpy as np
from numpy.typing import NDArray

_BLOCK = 2048
_ORDERINGS = 4
_HASH_BITS = 24
_ROWS_AT_ONCE = 1 << 16


def nearest_spots(patches: NDArray, groups: NDArray, asked: NDArray, seed: int) -> tuple[NDArray, NDArray]:
    """For each `asked` patch, the most alike one in another group, and their cosine; 0 where there is none.

    Sorting by a locality-sensitive hash brings alike patches together, and each is compared only within its block.
    """
    nearest, likeness = np.zeros(len(patches), np.int64), np.zeros(len(patches), np.float32)
    draw = np.random.default_rng(seed)
    for _ in range(_ORDERINGS if len(patches) > _BLOCK else 1):
        order = _hash_order(patches, draw)
        for block in np.array_split(order, -(-len(order) // _BLOCK)):
            rows = block[asked[block]]
            cosines = patches[rows].astype(np.float32) @ patches[block].astype(np.float32).T
            cosines[groups[rows, None] == groups[block]] = 0
            best = cosines.argmax(1)
            found = cosines[np.arange(len(rows)), best] / 127**2
            better = found > likeness[rows]
            nearest[rows[better]], likeness[rows[better]] = block[best[better]], found[better]
    return nearest, likeness


def _hash_order(patches: NDArray, draw: np.random.Generator) -> NDArray:
    planes = draw.standard_normal((patches.shape[1], _HASH_BITS), np.float32)
    parts = (patches[start : start + _ROWS_AT_ONCE] for start in range(0, len(patches), _ROWS_AT_ONCE))
    return np.concatenate([(part @ planes > 0) @ (1 << np.arange(_HASH_BITS)) for part in parts]).argsort(kind="stable")
