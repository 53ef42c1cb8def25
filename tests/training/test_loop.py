import time
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from image_trees import save_images
from torch import nn

from despur.backbone.views import Augmented, Crop
from despur.threads import in_threads
from despur.training.batches import Batches, PseudoImages
from despur.training.inputs import CachedInputs, FreshInputs
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.schedule import OptimSettings


@dataclass
class Rows:
    rows: torch.Tensor

    def load(self, indices, epoch, draw):
        return self.rows[indices]

    def finish(self, loaded):
        return loaded


class Regression(nn.Linear):
    def forward(self, batch):
        return {"loss": (super().forward(batch.inputs)[:, 0] - batch.labels).square().mean()}


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 5))
def test_an_epoch_holds_full_batches_of_different_images(count, size, epoch):
    labels = torch.arange(count)
    batches = list(Batches(Rows(10 * labels), labels, size).epoch(epoch))
    assert [len(batch.labels) for batch in batches] == ([size] * (count // size) or [count])
    seen = torch.cat([batch.indices for batch in batches])
    assert len(seen.unique()) == len(seen)
    assert all(torch.equal(batch.inputs, 10 * batch.labels) for batch in batches)


def test_pseudo_categories_are_drawn_equally_and_leave_the_real_batches_alone():
    labels, categories = torch.arange(60), torch.tensor([0] * 10 + [1] * 2)
    plain = list(Batches(Rows(labels), labels, 5).epoch(0))
    both = list(Batches(Rows(labels), labels, 5, pseudo=PseudoImages(Rows(categories), categories, 4)).epoch(0))
    assert all(torch.equal(one.indices, other.indices) for one, other in zip(plain, both, strict=True))
    assert torch.cat([batch.pseudo_labels for batch in both]).bincount().tolist() == [24, 24]


def test_cached_views_take_turns_and_fresh_ones_differ_by_step(encoder, tmp_path):
    paths = [str(save_images(tmp_path, name) / name) for name in ("a.png", "b.png")]
    views = [Crop(0, 0, 1, 1), Augmented(1)]
    cached = CachedInputs(encoder.rows([(path, view) for path in paths for view in views]), len(views))
    for epoch, view in enumerate(views):
        assert torch.equal(cached.load(torch.tensor([0]), epoch, 0), encoder.features(paths[:1], view))
    fresh = FreshInputs(
        lambda items: torch.tensor([view.seed for _, view in items]),
        [(path, Augmented(0)) for path in paths],
        torch.clone,
    )
    batches = Batches(fresh, torch.arange(2), 1)
    assert len({batch.inputs.item() for epoch in range(3) for batch in batches.epoch(epoch)}) == 6


def test_loading_ahead_keeps_the_order():
    def slowest_first(number):
        time.sleep(0.002 * (-number % 4))
        return number

    assert list(in_threads(slowest_first, range(20), 3)) == list(range(20))


def test_fitting_converges_with_loss_scaling_and_leaves_the_global_generator_alone():
    inputs, method = torch.linspace(-1, 1, 32)[:, None], Regression(1, 1)
    optimiser = Optimiser(method, OptimSettings(name="sgd", lr=0.1, weight_decay=0, max_epoch=40), fp16=True)
    before = torch.get_rng_state()
    fit(method, Batches(Rows(inputs), 3 * inputs[:, 0] + 1, 8), optimiser, log=lambda line: None)
    torch.testing.assert_close(torch.cat([method.weight[0], method.bias]), torch.tensor([3.0, 1.0]), atol=1e-2, rtol=0)
    assert torch.equal(torch.get_rng_state(), before)


def test_steps_between_log_lines_never_read_a_value_back():
    # Tensors on the meta device have no values, so any wait for one would raise before the first line.
    method, steps = Regression(1, 1, device="meta"), []
    optimiser = Optimiser(nn.Linear(1, 1), OptimSettings(max_epoch=1))
    optimiser.step = lambda loss: steps.append(loss.backward())
    batches = Batches(Rows(torch.zeros(12, 1)), torch.zeros(12), 2, device=torch.device("meta"))
    with pytest.raises(NotImplementedError, match="meta"):
        fit(method, batches, optimiser)
    assert len(steps) == 6
