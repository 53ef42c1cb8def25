import numpy as np
import pytest
import torch
from scipy.stats import entropy

from despur.shortcuts.suspect import UNKNOWN, from_measure, from_texts


def test_a_cut_leaves_the_least_entropy_with_the_classes_weighing_alike(images_of):
    labels = np.repeat([0, 1], [200, 30])
    measure = np.random.default_rng(0).normal(3 * labels)

    def entropy_left(cut):
        sides = [np.bincount(labels[side], minlength=2) / [200, 30] for side in (measure <= cut, measure > cut)]
        return sum(side.sum() * entropy(side) for side in sides)

    best = min(np.sort(measure)[:-1], key=entropy_left)
    suspect = from_measure("m", "test", measure, images_of(torch.from_numpy(labels)))
    assert suspect.values.tolist() == (measure > best).tolist()
    assert suspect.tries == 50


def test_cuts_tell_apart_what_float32_cannot_and_leave_nan_unknown(images_of):
    labels = torch.arange(20) % 2
    seconds = [np.nan, *(1.7e9 + label for label in labels[1:].tolist())]
    assert from_measure("m", "test", seconds, images_of(labels)).values.tolist() == [UNKNOWN, *labels[1:].tolist()]


@pytest.mark.parametrize(("words", "names"), [((None, "x"), ["no x", "x"]), (("x", None), ["x", "no x"])])
def test_a_thing_that_is_there_or_not_keeps_its_outer_cut_and_pays_for_both(images_of, words, names):
    labels = torch.arange(30) // 10
    suspect = from_measure("m", "test", labels, images_of(labels), words)
    assert suspect.values.tolist() == (labels == 2 if words[1] else labels > 0).tolist()
    assert (suspect.value_names, suspect.tries) == (names, 50**2)


def test_a_constant_has_one_value(images_of):
    assert from_measure("m", "test", [3.0] * 10, images_of(torch.arange(10) % 2)).value_names == ["3"]


def test_texts_beyond_the_commonest_two_hundred_are_pooled_without_a_word():
    suspect = from_texts("t", "test", ["rare", "rarer", "", None, *range(200), *range(200)])
    assert suspect.values[:6].tolist() == [200, 200, UNKNOWN, UNKNOWN, 0, 1]
    assert (suspect.words_for(0), suspect.value_names[200], suspect.words_for(200)) == (["0"], "others", None)
