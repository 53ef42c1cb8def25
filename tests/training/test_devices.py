"""What goes wrong only on a GPU, shown without one."""

from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from despur.backbone.hardware import choose_device
from despur.evaluation.cells import Cells
from despur.training import logistic
from despur.training.optimiser import Optimiser
from despur.training.parallel import process_group
from despur.training.sampling import GroupBalancedSampler
from despur.training.schedule import OptimSettings


class OnDevice(torch.Tensor):
    """Like a tensor on MPS: it has no float64, and does not mix with those on the CPU."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        tensors = [each for each in tree_leaves(arguments) if torch.is_tensor(each)]
        assert all(isinstance(each, cls) for each in tensors), f"{function.__name__} mixes devices"
        result = super().__torch_function__(function, types, arguments, options)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            assert torch.float64 not in tree_leaves(tree_map_only(cls, lambda each: each.dtype, [result]))
        return result


def on_device(values):
    return torch.tensor(values).as_subclass(OnDevice)


def test_the_sampler_takes_groups_from_a_device():
    assert sorted(GroupBalancedSampler(on_device([0, 0, 0, 0, 0, 1])))[3:] == [5, 5, 5]


def test_group_dro_sums_its_scores_without_float64_on_the_device():
    cells = Cells([0, 1], [0], torch.tensor([0, 1]), torch.tensor([0, 0]))
    answers, losses, used = on_device([[0, 0, 1]]), on_device([[1.0, 2.0, 0.5]]), on_device([[1.0, 1.0, 1.0]])
    totals = cells.sums(torch.tensor([0, 1, 1]), answers, losses, used)
    assert totals.tolist() == [[[1, 2], [1, 1], [1, 2.5]]]


@pytest.mark.parametrize("name", ["sgd", "adam", "amsgrad", "adamw", "radam", "rmsprop"])
def test_a_first_step_that_overflows_leaves_no_trace(name, monkeypatch):
    # Memory that is not initialised may hold anything.
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **options: torch.full_like(tensor, torch.nan, **options))

    def trained(*factors):
        learner = torch.nn.ParameterList([torch.ones(4)])
        optimiser = Optimiser(learner, OptimSettings(name=name, lr=0.1), fp16=True)
        for factor in factors:
            optimiser.step(factor * learner[0].square().sum())
        return learner[0]

    torch.testing.assert_close(trained(torch.inf, 1, 1), trained(1, 1))


def test_the_solvers_pass_over_the_rows_stays_on_their_device():
    weight, bias = (torch.zeros(shape, device="meta", requires_grad=True) for shape in ([3, 4], [3]))
    rows = torch.zeros(5, 4, device="meta"), torch.zeros(5, device="meta").long(), torch.zeros(5, device="meta")
    loss = logistic._CrossEntropy.apply(weight, bias, *rows)
    loss.backward()
    assert loss.is_meta and weight.grad.is_meta and bias.grad.is_meta


@pytest.mark.parametrize(("gpus", "own", "uses_nccl"), [(1, 0, False), (2, 1, True)])
def test_the_second_of_two_processes_gets_a_gpu_that_exists_and_waits_for_a_long_fit(monkeypatch, gpus, own, uses_nccl):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("accelerate.PartialState", joined := Mock())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with process_group():
        assert choose_device() == torch.device("cuda", own)
    assert ("nccl" in joined.call_args.kwargs["backend"]) == uses_nccl
    assert joined.call_args.kwargs["timeout"] > timedelta(days=1)
