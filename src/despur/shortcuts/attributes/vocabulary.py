"""The built-in source of attributes: a vocabulary, scored by CLIP."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from despur.backbone.clip import Backbone
from despur.data.dataset import Dataset
from despur.files import read_yaml
from despur.rows import Rows, spans
from despur.shortcuts.attributes.spurious import Attributes

STYLINGS = ("style", "appearance")  # the kinds that change the whole picture
_PROPOSALS = {"scene": 12, "object": 5, "artefact": 5, "style": 4, "appearance": 5}
_TEMPLATES = ("a photo of {}.", "a photo with {}.")
_ASPECTS = ("{}", "the shape of a {}", "the colours of a {}", "the texture of a {}")
# A word this many standard deviations nearer to a class's name than the vocabulary's average is part of the class.
PART_OF_CLASS = 2.5


@cache
def load_vocabulary() -> dict[str, str]:
    """Each word, and its kind."""
    kinds = read_yaml(Path(__file__).with_name("vocabulary.yaml"))
    return {word.strip(): kind for kind, words in kinds.items() for word in words.split(",")}


def attribute_vectors(backbone: Backbone, attributes: Sequence[str]) -> Tensor:
    """[attributes, dim], unit length."""
    prompts = [template.replace("{}", attribute) for attribute in attributes for template in _TEMPLATES]
    vectors = backbone.encode_texts(prompts).view(len(attributes), len(_TEMPLATES), backbone.dim)
    return functional.normalize(vectors.sum(1), dim=1)


def is_of_kind(backbone: Backbone, attributes: Sequence[str], kinds: Sequence[str]) -> Tensor:
    """[attributes], bool. An attribute takes the kind of the nearest word in the vocabulary."""
    vocabulary = load_vocabulary()
    nearest = (attribute_vectors(backbone, attributes) @ attribute_vectors(backbone, list(vocabulary)).T).argmax(1)
    return torch.tensor([kind in kinds for kind in vocabulary.values()])[nearest]


def standard_scores(backbone: Backbone, features: Tensor, vectors: Tensor) -> Tensor:
    """[rows, vectors]: similarities in standard deviations of the vocabulary's, so that limits hold for any CLIP."""
    reference = features @ attribute_vectors(backbone, list(load_vocabulary())).T
    return (features @ vectors.T - reference.mean(1, keepdim=True)) / reference.std(1).mean()


def class_means(rows: Rows, labels: Tensor, classes: int) -> Tensor:
    sums = rows[:0].new_zeros(classes, rows.shape[1])
    for span in spans(rows, len(rows) + 1):
        sums.index_add_(0, labels[span], rows[span])
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def excess(by_class: Tensor) -> Tensor:
    """[classes, attributes]: above the lower half of the classes, since many classes may share an attribute."""
    return by_class - by_class.topk(max(len(by_class) // 2, 1), dim=0, largest=False).values.mean(0)


def propose_attributes(backbone: Backbone, dataset: Dataset, features: Rows) -> tuple[Attributes, Attributes]:
    """Core and non-core attributes of each class. `features` are those of `dataset.train`."""
    vocabulary = load_vocabulary()
    words = list(vocabulary)
    vectors = attribute_vectors(backbone, words)
    labels = torch.tensor([sample.label for sample in dataset.train])
    by_name = standard_scores(backbone, backbone.encode_texts(dataset.class_prompts), vectors)
    by_images = standard_scores(backbone, class_means(features, labels, len(by_name)), vectors)
    # Images score high on words that go with their class's name, shown or not. So does a real context: discount half.
    prominence = excess(by_images) - excess(by_name) / 2

    core: Attributes = {}
    noncore: Attributes = {}
    terms = [_terms(word) for word in words]
    for label, (name, class_words) in enumerate(zip(dataset.class_names, dataset.class_words, strict=True)):
        named, nearness = _terms(class_words), by_name[label].tolist()
        parts = {index for index, near in enumerate(nearness) if near >= PART_OF_CLASS or terms[index] <= named}
        nearest = [words[index] for index in sorted(parts, key=nearness.__getitem__, reverse=True)[:2]]
        core[name] = list(dict.fromkeys([*(aspect.replace("{}", class_words) for aspect in _ASPECTS), *nearest]))
        noncore[name], room = [], dict(_PROPOSALS)
        for index in prominence[label].argsort(descending=True).tolist():
            if index not in parts and room[vocabulary[words[index]]]:
                room[vocabulary[words[index]]] -= 1
                noncore[name].append(words[index])
    return core, noncore


def _terms(text: str) -> set[str]:
    return {term.removesuffix("s") for term in re.findall(r"\w+", text.casefold())}
