import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from despur.training.sampling import GroupBalancedSampler, balanced_weights, draw_rows


def test_weights_are_one_over_the_groups_size():
    assert balanced_weights(torch.tensor([7, -1, 7, 7, 7, 3, 3])).tolist() == [0.25, 1, 0.25, 0.25, 0.25, 0.5, 0.5]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=50).filter(any), st.integers(0, 99))
def test_each_row_is_drawn_within_one_of_its_expectation(weights, seed):
    weights = torch.tensor(weights).double()
    drawn = draw_rows(weights, torch.Generator().manual_seed(seed))
    assert len(drawn) == len(weights)
    assert (drawn.bincount(minlength=len(weights)) - len(weights) * weights / weights.sum()).abs().max() < 1


def test_a_loader_sees_every_group_equally_and_each_epoch_anew():
    groups = [0] * 900 + [1] * 99 + [2]
    sampler = GroupBalancedSampler(groups, torch.Generator().manual_seed(0))
    first, second = (torch.cat(list(DataLoader(groups, 100, sampler=sampler))) for _ in range(2))
    assert (first.bincount() - 333).abs().max() < 30
    assert first[:100].bincount().min() > 15
    assert not torch.equal(first, second)
