import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from despur.training.schedule import OptimSettings, learning_rate


def rates(**settings):
    optim = OptimSettings(**settings)
    return [learning_rate(optim, epoch) for epoch in range(optim.max_epoch)]


def test_coops_schedule_equals_a_worked_example():
    found = rates(lr=0.002, max_epoch=4, lr_scheduler="cosine", warmup_epoch=1, warmup_type="constant")
    assert found == pytest.approx([1e-5, 0.002, 0.001707107, 0.001])


def test_linear_warm_up_equals_a_worked_example():
    settings = {"lr": 0.3, "max_epoch": 6, "warmup_epoch": 3, "stepsize": (2,)}
    assert rates(**settings) == pytest.approx([1e-5, 0.1, 0.2, 0.3, 0.3, 0.03])
    assert rates(**settings, warmup_recount=False) == pytest.approx([1e-5, 0.1, 0.2, 0.3, 0.03, 0.03])


@given(st.integers(1, 30), st.lists(st.integers(1, 30), min_size=1, max_size=3))
def test_the_decays_equal_torchs_schedulers(epochs, steps):
    for name, make in {
        "cosine": lambda optimiser: lr_scheduler.CosineAnnealingLR(optimiser, epochs),
        "single_step": lambda optimiser: lr_scheduler.StepLR(optimiser, steps[-1]),
        "multi_step": lambda optimiser: lr_scheduler.MultiStepLR(optimiser, steps),
    }.items():
        optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.5)
        scheduler, expected = make(optimiser), []
        for _ in range(epochs):
            expected.append(optimiser.param_groups[0]["lr"])
            optimiser.step()
            scheduler.step()
        assert rates(lr=0.5, max_epoch=epochs, lr_scheduler=name, stepsize=tuple(steps)) == pytest.approx(expected)
