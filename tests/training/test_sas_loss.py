import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from despur.training.sas import SASLoss

CLASSES = st.integers(0, 3)


def plain_loss(features, labels, class_vectors, pseudo_features, pseudo_labels, pseudo_vectors, owners):
    by_class = []
    for label in set(owners):
        own = [category for category, owner in enumerate(owners) if owner == label]
        choices = torch.cat([class_vectors[label : label + 1], pseudo_vectors[own]])
        rows = [(row, 0) for row, y in zip(features, labels, strict=True) if y == label]
        rows += [(row, 1 + own.index(y)) for row, y in zip(pseudo_features, pseudo_labels, strict=True) if y in own]
        if rows:
            by_class.append(sum(-(10 * choices @ row).log_softmax(0)[target] for row, target in rows) / len(rows))
    return sum(by_class) / len(by_class)


@given(st.lists(CLASSES, min_size=1, max_size=12), st.lists(CLASSES, min_size=1, max_size=6), st.data())
def test_loss_and_gradients_equal_a_loop_over_the_shielded_classes(labels, owners, data):
    pseudo_labels = data.draw(st.lists(st.integers(0, len(owners) - 1), min_size=1, max_size=8))
    torch.manual_seed(0)
    sizes = len(labels), 4, len(pseudo_labels), len(owners)
    features, vectors, pseudo, texts = (functional.normalize(torch.randn(n, 5)).requires_grad_() for n in sizes)
    loss = SASLoss(texts, torch.tensor(owners), 10.0)
    actual = loss(features, torch.tensor(labels), vectors, pseudo, torch.tensor(pseudo_labels))
    expected = plain_loss(features, labels, vectors, pseudo, pseudo_labels, texts, owners)
    torch.testing.assert_close(actual, expected)
    ours, plain = (
        torch.autograd.grad(value, (features, vectors, pseudo), materialize_grads=True) for value in (actual, expected)
    )
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("label, expected", [(0, math.log(3)), (1, 0.0)])
def test_only_a_shielded_class_pays_for_looking_like_its_attributes(label, expected):
    alike, none = torch.ones(2, 4) / 2, torch.tensor([], dtype=torch.long)
    loss = SASLoss(alike, torch.tensor([0, 0]))
    assert loss(alike[:1], torch.tensor([label]), alike, alike[:0], none).item() == pytest.approx(expected, abs=1e-5)
