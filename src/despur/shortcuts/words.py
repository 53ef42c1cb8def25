"""Whether a word is seen in images. Scores are in standard deviations of the vocabulary's, to hold for any backbone."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.rows import Rows, spans
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary
from despur.shortcuts.images import Images

GLIMPSED = 1.5
# The least prominence, lead over the images without the word, gain over the class's name alone, and sum of those two.
_LIKELY, _CLEAR = (1.0, 0.0, 0.0, 0.0), (2.5, 1.0, 0.5, 2.5)
_EASED = 0.8
_FORMS = ("{} with {}.", "{}, {}.")
_MOST_DIRECTIONS, _MOST_IMAGES, _ROWS_AT_ONCE = 16, 200, 2**14
_VOCABULARIES: WeakKeyDictionary[Backbone, Tensor] = WeakKeyDictionary()


def cells_seen(
    images: Images, values: Tensor, words: Sequence[str], clearly: bool, cells: Sequence[tuple[int, int]]
) -> list[bool]:
    """For each class and value: do those training images show the value's word?

    They do if it is prominent, more so than in other images, and if "a bird with a ball" describes them better than
    "a bird" does. One word among hundreds must be seen `clearly`. One with few rivals needs less.
    """
    backbone, labels, names = images.backbone, images.labels, images.class_vectors
    least = torch.tensor(_CLEAR if clearly else _LIKELY)
    least[1] *= 1 + images.is_scenery  # a texture resembles many things
    vectors, values, signs = attribute_vectors(backbone, words), values[: len(labels)], {}
    for label, value in cells:
        own, others = (each.nonzero()[:, 0] for each in ((values == value) & (labels == label), values != value))
        features, others = (images.whole[rows[:: len(rows) // _MOST_IMAGES + 1]] for rows in (own, others))
        level, elsewhere = (
            prominence(backbone, each, vectors[value, None], names[label, None]).mean() for each in (features, others)
        )
        if level >= _EASED * least[0] and level - elsewhere >= _EASED * least[1]:
            signs[label, value] = (
                level,
                level - elsewhere,
                features.mean(0) / (features @ _vocabulary(backbone).T).std(1).mean(),
            )
    prompts = [prompt.rstrip(".") for prompt in images.dataset.class_prompts]
    texts = backbone.encode_texts(
        [form.format(prompts[label], words[value]) for label, value in signs for form in _FORMS]
    )
    scores = {}
    for (cell, (level, lead, mean)), text in zip(
        signs.items(), texts.view(len(signs), len(_FORMS), backbone.dim).mean(1), strict=True
    ):
        gain = (text - names[cell[0]]) @ mean
        scores[cell] = torch.stack([level, lead, gain, lead + gain])
    # Once it is clearly in one class, the others need a little less proof.
    if clearly and any((each > least).all() for each in scores.values()):
        least *= _EASED
    return [cell in scores and bool((scores[cell] > least).all()) for cell in cells]


def prominence(backbone: Backbone, features: Rows, vectors: Tensor, beyond: Tensor | None = None) -> Tensor:
    """[images, words]. Bland words are near every image, so what a word shares with all texts is left out.

    So is what it shares with the texts `beyond`: a boat scores high on "sea" with or without one.
    """
    vocabulary = _vocabulary(backbone)
    shared = torch.cat([backbone.encode_texts(["a photo."]), vocabulary.mean(0, keepdim=True)])
    if beyond is not None:
        most = min(_MOST_DIRECTIONS, backbone.dim // 4)
        shared = torch.cat([shared, torch.linalg.svd(beyond, full_matrices=False).Vh[:most]])
    axes = torch.linalg.qr(shared.T).Q
    own, reference = (functional.normalize(each - each @ axes @ axes.T, dim=1) for each in (vectors, vocabulary))
    centre = reference.mean(0)
    own, reference, scores = own - centre, reference - centre, torch.empty(len(features), len(own))
    for span in spans(features, _ROWS_AT_ONCE):
        rows = features[span]
        scores[span] = rows @ own.T / (rows @ reference.T).std(1, keepdim=True).clamp(min=1e-9)
    return scores


def _vocabulary(backbone: Backbone) -> Tensor:
    if backbone not in _VOCABULARIES:
        _VOCABULARIES[backbone] = attribute_vectors(backbone, list(load_vocabulary()))
    return _VOCABULARIES[backbone]
