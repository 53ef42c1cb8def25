import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from despur.errors import DespurError
from despur.training.group_dro import GroupDROLoss, GroupDROSettings

COUNTS = [70, 24, 6]
STEPS = [
    ([0.2, 1.5, 0.7, 2.4, 0.1], [0, 1, 0, 2, 0]),
    ([0.9, 0.3, 3.0, 0.4], [0, 0, 1, 1]),
    ([1.8, 0.6, 0.2, 0.1], [0, 1, 2, 2]),
    ([2.5, 0.5, 0.3], [0, 1, 2]),
]
VALIDATION_LOSSES = [3.0, 1.9, 2.5]  # for the automatic adjustment, after the second step
# What the LossComputer of kohpangwei/group_DRO gives on those steps: each loss, then q after steps 2 and 4.
WORKED = [
    ({}, [1.41826, 0.76998, 0.84954, 1.10823], [0.3292, 0.33674, 0.33406], [0.33702, 0.33389, 0.32909]),
    ({"robust": False}, [0.98, 1.15, 0.675, 1.1], None, None),
    (
        {"robust_step_size": 0.5},
        [1.74324, 0.95026, 0.81825, 1.50438],
        [0.1616, 0.50194, 0.33646],
        [0.51792, 0.32478, 0.1573],
    ),
    (
        {"robust_step_size": 0.5, "generalization_adjustment": 2},
        [2.44121, 1.38571, 1.18345, 1.62269],
        [0.11922, 0.43857, 0.44221],
        [0.35168, 0.30934, 0.33898],
    ),
    (
        {"robust_step_size": 0.5, "generalization_adjustment": [3, 1, 0.5]},
        [1.9568, 1.17354, 1.13859, 1.95741],
        [0.18364, 0.48875, 0.32762],
        [0.59402, 0.27351, 0.13247],
    ),
    (
        {"robust_step_size": 0.5, "use_normalized_loss": True},
        [1.49479, 0.86029, 0.88189, 1.27465],
        [0.27947, 0.40741, 0.31311],
        [0.41121, 0.34992, 0.23887],
    ),
    (
        {"robust_step_size": 0.5, "automatic_adjustment": True},
        [1.74324, 0.95026, 2.79138, 4.77989],
        [0.1616, 0.50194, 0.33646],
        [0.91794, 0.06007, 0.02199],
    ),
    ({"btl": True}, [1.77, 1.19, 0.465, 0.44], [0.0, 0.7, 0.3], [0.0, 0.7, 0.3]),
    ({"btl": True, "alpha": 0.5, "gamma": 0.9}, [1.14133, 1.056, 1.8, 2.5], [0.4, 0.48, 0.12], [1.0, 0.0, 0.0]),
    (
        {"btl": True, "minimum_variational_weight": 0.3},
        [1.4602, 1.0814, 0.7494, 0.8744],
        [0.21, 0.562, 0.228],
        [0.21, 0.562, 0.228],
    ),
    (
        {"btl": True, "generalization_adjustment": [9, 0, 0]},
        [1.77, 1.19, 1.305, 1.84],
        [0.0, 0.7, 0.3],
        [0.7, 0.0, 0.3],
    ),
    ({"btl": True, "automatic_adjustment": True}, [1.77, 1.19, 1.8, 2.5], [0.0, 0.7, 0.3], [1.0, 0.0, 0.0]),
]


def make(counts=COUNTS, **options):
    return GroupDROLoss(counts, GroupDROSettings(**options))


def step(loss, losses, groups):
    return loss(torch.tensor(losses), torch.tensor(groups))


@pytest.mark.parametrize(("options", "losses", "second_q", "last_q"), WORKED, ids=[str(case[0]) for case in WORKED])
def test_matches_the_original_step_for_step(options, losses, second_q, last_q):
    loss = make(**options)
    for number, (batch, expected, q) in enumerate(zip(STEPS, losses, [None, second_q, None, last_q], strict=True)):
        assert step(loss, *batch).item() == pytest.approx(expected, abs=1e-5)
        if q is not None:
            assert loss.q.tolist() == pytest.approx(q, abs=1e-5)
        if number == 1 and loss.settings.automatic_adjustment:
            loss.adjust(torch.tensor(VALIDATION_LOSSES))


rows = st.tuples(st.floats(0, 8, width=32), st.integers(0, 2))


@given(st.lists(st.lists(rows, min_size=1, max_size=6), min_size=1, max_size=5), st.floats(0, 1))
def test_loss_and_gradient_follow_the_papers_algorithm(batches, step_size):
    loss, q = make(robust_step_size=step_size), [1 / 3] * 3
    for batch in batches:
        members = [[value for value, group in batch if group == wanted] for wanted in range(3)]
        means = [sum(values) / max(len(values), 1) for values in members]
        q = [weight * math.exp(step_size * mean) for weight, mean in zip(q, means, strict=True)]
        q = [weight / sum(q) for weight in q]
        losses = torch.tensor([value for value, _ in batch], requires_grad=True)
        total = loss(losses, torch.tensor([group for _, group in batch]))
        total.backward()
        assert total.item() == pytest.approx(sum(map(math.prod, zip(q, means, strict=True))), abs=1e-4)
        assert losses.grad.tolist() == pytest.approx([q[group] / len(members[group]) for _, group in batch], abs=1e-5)


def test_one_zero_adjustment_leaves_the_others_in_force():
    loss = make([4, 4], robust_step_size=1, generalization_adjustment=[0, 2])
    step(loss, [1.0, 1.0], [0, 1])
    assert loss.q[1] / loss.q[0] == pytest.approx(math.e)


def test_q_neither_overflows_nor_sticks_at_zero():
    loss = make([1, 1], robust_step_size=1)
    assert step(loss, [1000.0, 0.0], [0, 1]) == 1000
    step(loss, [0.0, 1000.0], [0, 1])
    assert loss.q.tolist() == pytest.approx([0.5, 0.5])


def test_an_overflowed_step_shows_in_the_loss_and_spares_the_state():
    loss = make()
    assert not step(loss, [math.inf, math.nan, 1.0], [0, 1, 2]).isfinite()
    assert step(loss, *STEPS[0]).isfinite()


def test_a_perfect_batch_can_be_normalised():
    assert step(make(use_normalized_loss=True), [0.0, 0.0], [0, 1]) == 0


def test_alpha_of_one_weights_groups_by_their_size():
    loss = make(btl=True, alpha=1)
    step(loss, *STEPS[0])
    assert loss.q.tolist() == pytest.approx([0.7, 0.24, 0.06])


@pytest.mark.parametrize("btl", [False, True])
def test_an_empty_group_gets_no_weight(btl):
    loss = make([5, 0, 5], btl=btl, generalization_adjustment=1)
    assert step(loss, [1.0, 2.0], [0, 2]).isfinite()
    assert (loss.q[1], loss.q.sum()) == (0, pytest.approx(1))


def test_a_group_missing_from_validation_keeps_its_adjustment():
    loss = make([4, 4], generalization_adjustment=6)
    step(loss, [1.0, 1.0], [0, 1])
    loss.adjust(torch.tensor([1.5, math.nan]))
    assert loss.margins.tolist() == [0.5, 3.0]


@pytest.mark.parametrize("btl", [False, True])
def test_resumes_from_its_state_and_evaluates_without_changing_it(btl):
    first, resumed = make(btl=btl, robust_step_size=0.5), make(btl=btl, robust_step_size=0.5)
    step(first, *STEPS[0])
    first.adjust(torch.tensor(VALIDATION_LOSSES))
    resumed.load_state_dict(first.state_dict())
    step(resumed.eval(), *STEPS[3])
    assert [step(resumed.train(), *batch) for batch in STEPS] == [step(first, *batch) for batch in STEPS]


@pytest.mark.parametrize("options", [case[0] for case in WORKED], ids=str)
def test_a_step_reads_no_value_on_the_host(options):
    # Tensors on the meta device have no values, so any read raises.
    loss = make(**options).to("meta")
    assert loss(torch.ones(4, device="meta"), torch.zeros(4, dtype=torch.long, device="meta")).shape == ()


@pytest.mark.parametrize("options", [{"robust_step_size": 0.5}, {"btl": True}, {"robust": False}], ids=str)
def test_several_models_at_once_equal_each_alone(options):
    together, alone = make([COUNTS, COUNTS], **options), make(**options)
    for losses, groups in STEPS:
        losses, groups = torch.tensor(losses), torch.tensor(groups)
        used = torch.ones(2, len(losses))
        used[1, 0] = 0
        weights = together.row_weights(torch.stack([losses.flip(0), losses]), groups, used)
        assert weights[1].tolist() == pytest.approx([0, *alone.row_weights(losses[1:], groups[1:]).tolist()])


@pytest.mark.parametrize(
    "options",
    [{"alpha": 0}, {"gamma": 2}, {"robust_step_size": math.nan}, {"generalization_adjustment": [1, 2]}],
    ids=str,
)
def test_bad_settings_are_named(options):
    with pytest.raises(DespurError, match=next(iter(options))):
        make(**options)
