from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from despur.training.erasure import erased, eraser, within_class_shifts
from despur.training.folds import assign_folds
from despur.training.head_fit import HeadProblem, Recipe, Swapped, balancing_weights
from despur.training.logistic import Linear, fit_logistic
from despur.training.trials import Bar, Trials

PLAIN = Recipe(penalty=0.1)


def biased(count, agreement, seed=0):
    """Axis 0 holds the class, faintly, and axis 1 the context, plainly."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    contexts = torch.where(torch.rand(count, generator=generator) < agreement, labels, 1 - labels)
    features = 0.03 * torch.randn(count, 8, generator=generator)
    features[:, 0] += 0.09 * labels
    features[:, 1] += 0.3 * contexts
    return HeadProblem({"whole": features}, labels, torch.zeros(2, 8), 100.0, contexts, [contexts])


def worst_group(problem, recipe):
    test, head = biased(2000, 0.5, 1), problem.solve(torch.arange(len(problem.labels)), recipe)
    groups = 2 * test.labels + test.contexts
    return (groups.bincount((head(test.views).argmax(1) == test.labels).float()) / groups.bincount()).min()


def trials_of(problem):
    return Trials(problem, assign_folds(problem.labels, torch.arange(len(problem.labels)), 0), problem.contexts)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_solution_is_where_a_plain_objective_has_no_gradient(seed, classes):
    generator = torch.Generator().manual_seed(seed)
    features, weights = torch.randn(50, 6, generator=generator), torch.rand(50, generator=generator)
    labels, anchor = torch.arange(50) % classes, torch.randn(classes, 6, generator=generator)
    head = fit_logistic(features, labels, weights, Linear(anchor, torch.zeros(classes)), 0.1)
    weight, bias = head.weight.requires_grad_(), head.bias.requires_grad_()
    loss = functional.cross_entropy(features @ weight.T + bias, labels, reduction="none") @ weights / weights.sum()
    (loss + 0.05 * (weight - anchor).square().sum()).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 3e-3


def test_within_class_shifts_leave_out_the_class_and_need_counter_examples():
    problem = biased(4000, 0.95)
    shifts = within_class_shifts(problem.views["whole"], problem.labels, problem.contexts)
    torch.testing.assert_close(shifts[0] - shifts[1], 0.3 * torch.eye(8)[1] * (shifts[0, 1].sign()), atol=0.01, rtol=0)
    assert not len(within_class_shifts(problem.views["whole"], problem.labels, problem.labels))


def test_the_eraser_is_the_inverse_root_of_the_cost():
    directions = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))
    matrix = eraser(directions)
    torch.testing.assert_close((matrix @ matrix).inverse(), torch.eye(8) + directions.T @ directions, atol=1e-3, rtol=0)
    assert eraser(erased(torch.eye(8)[:1])).diag().tolist() == pytest.approx([1001**-0.5] + [1] * 7, abs=1e-5)


def test_each_class_weighs_the_same_and_each_context_nearly_so():
    labels, contexts = torch.tensor([0] * 1000 + [1] * 10), torch.tensor([0] * 900 + [1] * 110)
    totals = (2 * labels + contexts).bincount(balancing_weights(labels, contexts))
    assert totals.tolist() == pytest.approx([0.25, 0.25, 0, 0.5], abs=0.005)


@pytest.mark.parametrize("part", ["erase", "balance"])
def test_each_part_repairs_the_worst_group_and_cross_validation_sees_it(part):
    problem, repaired = biased(1500, 0.95), replace(PLAIN, **{part: True})
    assert worst_group(problem, PLAIN) < 0.7 < 0.85 < worst_group(problem, repaired)
    assert trials_of(problem).first_unbeaten([PLAIN, repaired], Bar(2.0)) == repaired


@pytest.mark.parametrize("erase", [False, True])
def test_swaps_repair_a_set_with_no_counter_example(erase):
    problem, sources = biased(200, 1.0), torch.arange(64)
    change = 1 - 2 * problem.labels[sources, None].float()
    moved = {"whole": problem.views["whole"][sources] + 0.3 * change * torch.eye(8)[1]}
    problem = replace(problem, swapped=[Swapped(moved, sources, torch.cat([-change, change], 1))])
    assert worst_group(problem, replace(PLAIN, erase=erase)) < 0.1
    assert worst_group(problem, replace(PLAIN, swaps=True, erase=erase)) > 0.8


def test_cross_validation_rejects_erasing_the_class():
    problem, kept = replace(biased(600, 0.8), words=torch.eye(8)[:1]), Recipe(balance=True)
    assert trials_of(problem).first_unbeaten([replace(kept, erase=True), kept], Bar(2.0, 0.01)) == kept


def test_the_standard_error_is_that_of_a_stratified_mean():
    trials = trials_of(biased(2000, 0.8))
    gains = torch.randn(2000, generator=torch.Generator().manual_seed(0)) + trials.groups
    parts = [gains[trials.groups == group] for group in range(4)]
    difference = trials.difference(gains)
    assert difference.size == pytest.approx(float(sum(part.mean() for part in parts) / 4), rel=0.01)
    assert difference.error == pytest.approx(float(sum(part.var() / len(part) for part in parts) ** 0.5 / 4), rel=0.02)


def test_the_kernels_for_many_classes_give_scikit_learns_answer(monkeypatch):
    monkeypatch.setattr("despur.backbone.onednn._LEAST_PRODUCTS", 0)
    labels = torch.arange(300) % 5
    features = torch.randn(300, 12, generator=torch.Generator().manual_seed(0)) + torch.eye(5, 12)[labels]
    ours = fit_logistic(features, labels, torch.ones(300), Linear(torch.zeros(5, 12), torch.zeros(5)), 0.1)
    theirs = LogisticRegression(alpha=0.1 * 300, tol=1e-8).fit(features, labels)
    assert ours(features).softmax(1).numpy() == pytest.approx(theirs.predict_proba(features), abs=0.01)
