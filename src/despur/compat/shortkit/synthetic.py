"""Embeddings with a planted shortcut, for examples and tests."""

import numpy as np

from despur.errors import DespurError

_CORE_DIMS = 5
# Half the distance between the two means, in standard deviations. The class alone can be told 93% of the time.
_CORE_DISTANCE, _SHORTCUT_DISTANCE = 1.5, 3.0


def generate_linear_shortcut(
    n_samples: int = 1000, embedding_dim: int = 128, shortcut_dims: int = 5, seed: int = 42, correlation: float = 0.95
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Embeddings, binary labels, and groups numbered 2 × label + context.

    The first `shortcut_dims` features show the context clearly, and the next few show the label faintly. The context
    equals the label in a share `correlation` of the rows; with 0.5, or with no shortcut features, the data is clean.
    """
    if not 0 <= shortcut_dims < embedding_dim:
        raise DespurError(f"shortcut_dims is {shortcut_dims}. It must be 0 or more, and below embedding_dim.")
    if not 0 <= correlation <= 1:
        raise DespurError(f"correlation is {correlation}. It must be from 0 to 1.")
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=n_samples)
    contexts = np.where(random.random(n_samples) < correlation, labels, 1 - labels)
    embeddings = random.standard_normal((n_samples, embedding_dim), dtype=np.float32)
    embeddings[:, :shortcut_dims] += _SHORTCUT_DISTANCE * (2 * contexts[:, None] - 1)
    core = embeddings[:, shortcut_dims : shortcut_dims + _CORE_DIMS]
    core += _CORE_DISTANCE / np.sqrt(core.shape[1]) * (2 * labels[:, None] - 1)
    return embeddings, labels, 2 * labels + contexts
