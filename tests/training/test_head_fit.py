from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from despur.groups.contexts import find_contexts
from despur.groups.shifts import within_class_shifts
from despur.training.erasure import eraser
from despur.training.head_fit import HeadProblem, Recipe, Rows
from despur.training.logistic import Linear, fit_logistic
from despur.training.selection import Trials


def biased_rows(count, agreement, seed):
    """Axis 0 holds the class, faintly, and axis 1 the context, plainly."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    contexts = torch.where(torch.rand(count, generator=generator) < agreement, labels, 1 - labels)
    features = 0.03 * torch.randn(count, 8, generator=generator)
    features[:, 0] += 0.09 * labels
    features[:, 1] += 0.3 * contexts
    return Rows(features, labels, contexts, torch.arange(count), torch.zeros(count, dtype=torch.bool))


def worst_group(head, rows):
    return min((head.predict(rows.features) == rows.labels)[rows.groups == group].float().mean() for group in range(4))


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


def test_within_class_shifts_leave_out_the_class():
    rows = biased_rows(4000, 0.95, 0)
    shifts, evidence = within_class_shifts(rows.features, rows.labels, rows.contexts, 2)
    torch.testing.assert_close(shifts[1], 0.3 * torch.eye(8)[1], atol=0.01, rtol=0)
    assert evidence[1] == pytest.approx(4000 * 0.95 * 0.05, rel=0.2)


@pytest.mark.parametrize("part", ["erase", "balance"])
def test_each_part_repairs_the_worst_group_and_cross_validation_sees_it(part):
    train, test = biased_rows(1500, 0.95, 0), biased_rows(2000, 0.5, 1)
    problem, plain = HeadProblem(torch.zeros(2, 8), 100.0, eraser(torch.eye(8)[1:2])), Recipe(penalty=1e-4)
    repaired = replace(plain, **{part: True})
    assert (
        worst_group(problem.solve(train, plain), test) < 0.6 < 0.85 < worst_group(problem.solve(train, repaired), test)
    )
    assert Trials(problem, train, True, 0, lambda rows: problem.eraser).prefer(plain, [repaired], 2.0) == repaired


def test_cross_validation_rejects_erasing_the_class():
    problem = HeadProblem(torch.zeros(2, 8), 100.0, eraser(torch.eye(8)[:1]))
    kept = Recipe(penalty=1e-4, balance=True)
    assert (
        Trials(problem, biased_rows(600, 0.8, 0), True, 0, lambda rows: problem.eraser).prefer(
            replace(kept, erase=True), [kept], 3.0
        )
        == kept
    )


def test_classes_with_like_attributes_share_a_context():
    contexts = find_contexts({"a": ["sea", "waves"], "b": [], "c": ["ocean", "sea"], "d": ["snow"]})
    assert [contexts.names[number] for number in contexts.usual] == ["none", "sea", "none", "sea", "snow"][1:]
    assert contexts.attributes[1] == ["sea", "waves", "ocean"]
