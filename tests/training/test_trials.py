from types import SimpleNamespace

import pytest
import torch
from scipy.stats import norm

from despur.training.folds import ALWAYS_TRAINED, UNUSED
from despur.training.trials import Bar, HeldOutRows, Trials

ROWS = torch.arange(1000)


def test_only_counted_rows_of_a_fold_are_held_out_and_small_groups_weigh_nearly_alike():
    folds = torch.tensor([0, 1] * 5 + [ALWAYS_TRAINED, UNUSED, 0])
    labels, contexts = torch.tensor([0] * 8 + [1] * 5), torch.tensor([0] * 6 + [1] * 7)
    held = HeldOutRows(labels, folds, contexts, torch.arange(13) < 12)
    # With two added to each size, the first class's groups weigh as 6/8 to 2/4.
    expected = dict(enumerate([0.3 / 6] * 6 + [0.2 / 2] * 2 + [0.5 / 2] * 2))
    assert dict(zip(held.rows.tolist(), held.weights.tolist(), strict=True)) == pytest.approx(expected)


def test_a_large_set_holds_out_only_the_folds_that_it_needs():
    rows = torch.arange(20_000)
    assert (HeldOutRows(rows % 2, rows % 5, rows * 0).rows % 5).unique().tolist() == [0, 1]


@pytest.mark.parametrize(("minority", "most"), [(4, 100), (20, 72), (200, 72)])
def test_chance_passes_a_bar_of_one_in_twenty_about_so_often(minority, most):
    """With only two rows in a group, its spread is so uncertain that chance passes up to twice as often."""
    held = HeldOutRows(ROWS % 2, ROWS % 5, (minority > ROWS).long())
    noise = torch.randn(1000, 1000, generator=torch.Generator().manual_seed(0))
    differences = [held.difference(gains) for gains in noise]
    assert 28 <= sum(each.size > norm.isf(0.05) * each.error for each in differences) <= most


@pytest.mark.parametrize(("bar", "chosen"), [(Bar(0), 900), (Bar(3), 900), (Bar(3.4), 890), (Bar(0, 0.11), 800)])
def test_the_first_candidate_within_the_bar_of_the_best_is_chosen(bar, chosen):
    """Each is right on its first so many rows. A lead of 10 rows is √10 standard errors, as in McNemar's test."""
    labels = ROWS % 2

    def solve(trained, right):
        return lambda views, held: torch.eye(2)[torch.where(held < right, labels[held], 1 - labels[held])]

    trials = Trials(SimpleNamespace(labels=labels, zero_shot="ab", views={}, solve=solve), ROWS % 5, labels)
    assert trials.accuracy(890) == pytest.approx(0.89, abs=1e-4)
    assert trials.first_unbeaten([800, 890, 900], bar) == chosen


def test_no_row_or_swap_is_scored_by_a_head_that_trained_on_it():
    labels, sources = ROWS % 2, torch.tensor([3, 10, 11, 999])

    def solve(trained, recipe):
        """Right on the rows that it has not seen, but for the last."""
        answers = torch.eye(2)[torch.where(torch.isin(ROWS, trained) | (ROWS == 999), 1 - labels, labels)]
        return lambda views, rows: answers[views][rows]

    swapped = [SimpleNamespace(views=sources, sources=sources)]
    problem = SimpleNamespace(labels=labels, zero_shot="ab", views=ROWS, solve=solve, swapped=swapped)
    trials = Trials(problem, ROWS % 5, labels)
    assert (trials.accuracy("any"), trials.swap_accuracy("any")) == pytest.approx((0.999, 0.75), abs=1e-4)
