import torch
from hypothesis import given
from hypothesis import strategies as st

from despur.training.folds import UNUSED, assign_folds, splits


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1, max_size=60), st.integers(0, 9))
def test_no_unit_is_on_both_sides_of_a_fold(images, seed):
    labels, units = torch.tensor(images).T
    for trained, held in splits(assign_folds(labels, units, seed)):
        assert not torch.isin(units[held], units[trained]).any()
        assert len(trained) + len(held) == len(images)


def test_a_large_set_is_sampled_from_its_largest_class():
    labels = torch.tensor([0] * 50_000 + [1] * 100)
    assert labels[assign_folds(labels, torch.arange(len(labels)), 0) != UNUSED].bincount().tolist() == [5900, 100]
