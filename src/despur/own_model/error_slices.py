"""The words on which a model's errors gather, whether or not they go with a class."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from despur.data.dataset import Dataset
from despur.evaluation.audit import ErrorSlice, find_error_slices
from despur.limits import MAX_ATTRIBUTES, check_count, check_text
from despur.names import loose
from despur.own_model.study import Study
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary, standard_scores


def attributes_to_try(dataset: Dataset, own: Sequence[str]) -> list[str]:
    """Without the classes' own names: that the cats taken for dogs look like dogs explains nothing."""
    check_count(len(own), MAX_ATTRIBUTES, "attributes", "The audit")
    for attribute in own:
        check_text(attribute, "An attribute")
    classes = {loose(words).removesuffix("s") for words in dataset.class_words}
    built_in = [word for word in load_vocabulary() if loose(word).removesuffix("s") not in classes]
    return list(dict.fromkeys([*filter(None, map(str.strip, own)), *built_in]))


def error_slices(study: Study, scored: Tensor, correct: Tensor, attributes: list[str]) -> dict[str, list[ErrorSlice]]:
    """For each class. `scored` and `correct` are of all the study's images, which the slices' rows index."""
    images, rows = study.images, study.independent(scored)
    scores = standard_scores(images.backbone, images.whole[rows], attribute_vectors(images.backbone, attributes))
    found = find_error_slices(scores, attributes, images.all_labels[rows], correct[rows])

    def in_study(each: ErrorSlice) -> ErrorSlice:
        wrong, right = (tuple(rows[list(own)].tolist()) for own in (each.wrong_inside, each.right_outside))
        return replace(each, wrong_inside=wrong, right_outside=right)

    return {name: list(map(in_study, found.get(label, ()))) for label, name in enumerate(study.dataset.class_names)}
