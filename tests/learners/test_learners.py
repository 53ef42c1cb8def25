"""What every learner owes its hosts."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from learner_tasks import build_learner
from plain_learners import PLAIN, PlainCLIP
from safetensors.torch import load, save
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from despur.backbone.clip import load_backbone
from despur.data.dataset import Dataset, Sample
from despur.learners.base import LEARNERS, Outcome
from despur.learners.objective import Objective
from despur.training.batches import Batch
from despur.training.group_dro import GroupDROLoss
from despur.training.sas import SASLoss

NAMES = ("cat", "F/A-18", "sea or lake")
LABELS = torch.arange(12) % 3
DATASET = Dataset(Path(), NAMES, NAMES, tuple(Sample("", label) for label in LABELS.tolist()))


VARIANTS = {
    "prompts": ("prompts", {"ctx_init": "a photo of a"}),
    "random prompts": ("prompts", {"n_ctx": 4, "class_token_position": "middle"}),
    "class-specific prompts": ("prompts", {"ctx_init": "a photo of a", "csc": True}),
    "deeper tower": ("tower", {"tuned_blocks": 2, "rank": 2}),
}
OPTIONS = {
    "cocoop": {"ctx_init": "a photo of a"},
    # The published weights hold it so near a random CLIP that it cannot fit.
    "promptsrc": {"text_loss_weight": 0.1, "image_loss_weight": 0.1, "templates": 2},
}
# Every registered learner that trains on CLIP, and some with other settings.
BUILDERS = {
    name: (name, OPTIONS.get(name, {})) for name, kind in LEARNERS.items() if not {"training", "sas"} & set(kind.cannot)
} | VARIANTS


def learners(but=()):
    return pytest.mark.parametrize("kind", [kind for kind in BUILDERS if kind not in but])


def build(kind, backbone, dataset=DATASET, seed=0):
    torch.manual_seed(seed)
    name, options = BUILDERS[kind]
    return build_learner(name, backbone, dataset, **options)


def pixels(count=12):
    generator = torch.Generator().manual_seed(count)
    looks = torch.randn(3, 3, 1, 1, generator=generator)
    return looks[torch.arange(count) % 3] + 0.3 * torch.randn(count, 3, 32, 32, generator=generator)


def batch_for(learner, backbone):
    encode = learner.from_pixels
    return Batch(encode(pixels()), LABELS, torch.arange(12), LABELS % 2, encode(pixels(4)), torch.arange(4) % 2)


def shield(backbone):
    return SASLoss(backbone.encode_texts(["a sofa", "sky"]), torch.tensor([0, 1]), backbone.logit_scale)


def train(objective, batch, steps=8):
    optimiser = torch.optim.Adam(objective.train().parameters(), 0.01)
    history = []
    for _ in range(steps):
        history.append(objective(batch))
        optimiser.zero_grad()
        history[-1]["loss"].backward()
        optimiser.step()
    objective.eval()
    return history


@learners(but=["random prompts"])
def test_starts_as_zero_shot_clip_or_as_its_paper_has_it(backbone, kind):
    learner = build(kind, backbone).eval()
    *_, expected = PLAIN.get(kind, PlainCLIP)(learner).forward(pixels())
    torch.testing.assert_close(learner(batch_for(learner, backbone).inputs), expected, atol=1e-4, rtol=0)


@learners(but=VARIANTS)
def test_exports_for_any_number_of_images(backbone, kind):
    learner = build(kind, backbone).eval()
    few, more = learner.from_pixels(pixels(3)), learner.from_pixels(pixels(5))
    expected = learner(more)  # whatever it works out on first use stays out of the graph
    exported = torch.export.export(learner, (few,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(exported.module()(more), expected, atol=1e-4, rtol=0)


@learners()
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_fits_its_classes_and_leaves_clip_alone(tiny_clip, kind, precision):
    backbone = load_backbone(str(tiny_clip), "cpu", precision)
    before, learner = backbone.image_encoder()(pixels()), build(kind, backbone)
    initial = [parameter.clone() for parameter in learner.parameters()]
    history = train(Objective(learner), batch_for(learner, backbone), 25)
    assert history[-1]["ce"] < 0.75 * history[0]["ce"]
    assert history[-1]["acc"] > 60
    assert all(parameter.dtype == torch.float32 for parameter in learner.parameters())
    assert not any(map(torch.equal, initial, learner.parameters(), strict=True))
    assert torch.equal(backbone.image_encoder()(pixels()), before)


@learners()
def test_sas_lowers_the_pseudo_category_loss(backbone, kind):
    def final_pse(weight):
        learner = build(kind, backbone)
        return train(Objective(learner, shield(backbone), weight), batch_for(learner, backbone))[-1]["pse"]

    assert final_pse(2.0) < final_pse(0.0)


@learners()
def test_the_total_is_the_sum_of_the_named_losses(backbone, kind):
    class FirstGroup(torch.nn.Module):
        def forward(self, losses, groups):
            return losses[groups == 0].mean()

    learner, sas = build(kind, backbone), shield(backbone)
    batch, objective = batch_for(learner, backbone), Objective(learner, sas, 3.0, FirstGroup())
    train(objective, batch, 2)
    losses, first = objective.train()(batch), batch.groups == 0
    logits, vectors = learner(batch.inputs), learner.class_vectors()
    ce = functional.cross_entropy(logits[first], LABELS[first])
    real, pseudo = learner.image_features(batch.inputs), learner.image_features(batch.pseudo_inputs)
    both = torch.cat([real, pseudo])
    as_class = learner.own_scores(both, vectors, sas.classes_of(LABELS, batch.pseudo_labels))
    pse = sas.of_cosines(as_class, sas.cosines(both), LABELS, batch.pseudo_labels, len(NAMES))
    penalties = learner.penalties() | learner.outcome_penalties(Outcome(batch, real, vectors, logits))
    expected = torch.stack([ce, pse, ce + 3 * pse + sum(penalties.values())])
    torch.testing.assert_close(torch.stack([losses["ce"], losses["pse"], losses["loss"]]), expected)


@learners()
def test_saved_state_is_small_and_gives_the_same_logits(backbone, kind):
    learner, other = build(kind, backbone), build(kind, backbone, seed=1).eval()
    batch = batch_for(learner, backbone)
    train(Objective(learner), batch, 3)
    other(batch.inputs)  # whatever it remembers from this must not outlive loading
    saved = save(learner.state_dict())
    other.load_state_dict(load(saved))
    assert torch.equal(other(batch.inputs), learner(batch.inputs))
    assert len(saved) < 50_000


@learners(but=["class-specific prompts", *(name for name, kind in LEARNERS.items() if "new classes" in kind.cannot)])
@pytest.mark.parametrize("names", [("dog", "cat"), ("dog", "cat", "a long new name")])
def test_what_was_learned_carries_over_to_new_names(backbone, kind, names):
    learner = build(kind, backbone)
    batch = batch_for(learner, backbone)
    train(Objective(learner), batch, 3)
    new = build(kind, backbone, replace(DATASET, class_names=names, class_words=names, train=()), seed=1).eval()
    new.load_state_dict(learner.state_dict())
    # "cat" scores as it did in training, with nothing that the other names lack.
    torch.testing.assert_close(new(batch.inputs)[:, 1], learner.train()(batch.inputs)[:, 0], atol=1e-4, rtol=0)


@learners()
def test_a_seed_fixes_the_result(backbone, kind):
    first, second = build(kind, backbone), build(kind, backbone)
    for learner in (first, second):
        train(Objective(learner), batch_for(learner, backbone), 2)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@learners()
def test_a_step_never_reads_a_value_back_to_the_host(backbone, kind):
    called = set()

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **(kwargs or {}))

    learner = build(kind, backbone)
    objective = Objective(learner, shield(backbone), category_words=["a sofa", "sky"])
    batch = batch_for(learner, backbone)
    objective(batch)
    with Spy():
        objective(batch)
    assert "cross_entropy" in called
    assert not called & {"item", "tolist", "cpu", "numpy", "nonzero", "unique", "__bool__", "__int__", "__float__"}


@learners()
def test_a_step_on_another_device_meets_no_tensor_left_on_the_cpu(tiny_clip, kind):
    class SameDevice(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            tensors = [each for each in tree_leaves([args, kwargs]) if torch.is_tensor(each) and each.dim()]
            assert len({each.device for each in tensors}) <= 1, f"{function.__name__} mixes devices"
            return function(*args, **(kwargs or {}))

    backbone = load_backbone(str(tiny_clip), "cpu", "fp32")  # its own, since its image tower is moved
    learner = build(kind, backbone)
    batch, objective = batch_for(learner, backbone), Objective(learner, shield(backbone), 2.0, GroupDROLoss([6, 6]))
    moved = Batch(**{name: each.to("meta") for name, each in vars(batch).items() if each is not None})
    learner.task = replace(learner.task, device=torch.device("meta"))
    for module in (objective, backbone.image_encoder()):
        module.to("meta")
    with SameDevice():
        loss = objective(moved)["loss"]
    loss.backward()
    assert all(parameter.grad.is_meta for parameter in learner.parameters())
