"""Prompts, low-rank updates, descriptions and the discriminant, each against a plain version."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learner_tasks import build_learner, dataset_of
from torch.distributions import MultivariateNormal
from torch.nn import functional

from despur.errors import DespurError
from despur.learners.base import LEARNERS
from despur.learners.objective import Objective
from despur.training.batches import Batch
from despur.training.discriminant import Discriminant
from despur.training.sas import SASLoss

NAMES = st.lists(st.sampled_from(["cat", "F/A-18", "sea or lake", "ewer", "737-200"]), min_size=1, unique=True)
CONTEXT = st.lists(st.sampled_from(["a", "photo", "of", "small"]), min_size=1, max_size=6)


def stock_texts(backbone, texts):
    return backbone.model.encode_text(backbone.tokenizer(texts), normalize=True)


@given(NAMES, CONTEXT, st.sampled_from(["front", "middle", "end"]), st.booleans())
def test_prompts_read_as_the_sentence_with_the_name_in_its_place(backbone, names, words, position, csc):
    learner = build_learner(
        "prompts", backbone, dataset_of(*names), ctx_init="_".join(words), class_token_position=position, csc=csc
    )
    cut = {"front": 0, "middle": len(words) // 2, "end": len(words)}[position]
    sentences = [" ".join([*words[:cut], name, *words[cut:]]) + "." for name in names]
    torch.testing.assert_close(learner.class_vectors(), stock_texts(backbone, sentences), atol=1e-5, rtol=0)


def test_a_class_specific_context_moves_its_own_class_alone(backbone):
    learner = build_learner("prompts", backbone, dataset_of("cat", "dog", "eel"), n_ctx=3, csc=True)
    learner.class_vectors()[1, 0].backward()
    assert learner.ctx.grad.flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("csc", [False, True])
def test_prompted_categories_are_read_like_classes_and_move_the_context(backbone, csc):
    torch.manual_seed(0)
    learner = build_learner("prompts", backbone, dataset_of("cat", "dog"), n_ctx=3, csc=csc)
    words, owners, labels = ["a sofa", "sky", "grass"], torch.tensor([1, 0, 1]), torch.tensor([0, 1])
    as_classes = build_learner("prompts", backbone, dataset_of(*words), n_ctx=3, csc=csc)
    real, pseudo = functional.normalize(torch.randn(5, backbone.dim)).split([2, 3])
    sas = SASLoss(torch.zeros(3, backbone.dim), owners, 10.0)
    batch = Batch(real, labels, labels, None, pseudo, torch.arange(3))
    actual = Objective(learner, sas, 1.0, category_words=words)(batch)["loss"]
    sas.pseudo_vectors = as_classes.texts(learner.ctx[owners] if csc else learner.ctx)
    expected = Objective(learner, sas, 1.0)(batch)["loss"]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, learner.ctx) for loss in (actual, expected)))


def test_a_prompt_that_would_be_cut_off_is_refused(backbone):
    with pytest.raises(DespurError, match="73 context words and the class 'sea or lake' pass the 75 tokens"):
        build_learner("prompts", backbone, dataset_of("cat", "sea or lake"), n_ctx=73)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("prompts", {"n_ctx": 0}), ("prompts", {"class_token_position": "back"}), ("tower", {"anchor": float("nan")})],
)
def test_bad_settings_are_named(name, wrong):
    with pytest.raises(DespurError, match=f"^{next(iter(wrong))} is "):
        LEARNERS[name].Settings(**wrong)


@pytest.mark.parametrize("blocks", [1, 3])
@torch.no_grad()
def test_low_rank_updates_equal_open_clip_with_merged_weights(backbone, blocks):
    torch.manual_seed(0)
    learner = build_learner("tower", backbone, dataset_of("cat"), tuned_blocks=blocks, anchor=0.5)
    merged, size = deepcopy(backbone.model.visual), 0
    for key, update in learner.updates.items():
        name, number = key.split("_")
        change = (update.down @ update.up.normal_(std=0.05)).T
        size += change.square().sum()
        block = merged.transformer.resblocks[int(number) - blocks]
        # The frozen MLP has QuickGELU's slope folded into its weights.
        weight, scale = {
            "qkv": (block.attn.in_proj_weight, 1),
            "query": (block.attn.in_proj_weight[:64], 1),
            "out": (block.attn.out_proj.weight, 1),
            "expand": (block.mlp.c_fc.weight, 1 / 1.702),
            "contract": (block.mlp.c_proj.weight, 1.702),
        }[name]
        weight += scale * change
    pixels = torch.randn(3, 3, 32, 32)
    actual = learner.image_features(backbone.image_encoder(blocks)(pixels))
    torch.testing.assert_close(actual, functional.normalize(merged(pixels)), atol=1e-5, rtol=0)
    torch.testing.assert_close(learner.penalties()["anchor"], 0.5 * size)


def test_descriptions_join_the_prompts_of_the_classes_that_have_some(backbone):
    dataset, descriptions = dataset_of("cat", "dog", "eel"), {"cat": ["fur", "a tail"], "dog": []}
    both, fur, tail = stock_texts(backbone, [f"a photo of a cat, with {s}." for s in ("fur, a tail", "fur", "a tail")])
    plain = stock_texts(backbone, dataset.class_prompts)
    expected = torch.stack([functional.normalize(both + (fur + tail) / 2, dim=0), *plain[1:]])
    torch.testing.assert_close(build_learner("tower", backbone, dataset, descriptions).class_vectors(), expected)
    turned_off = build_learner("tower", backbone, dataset, descriptions, describe_classes=False)
    torch.testing.assert_close(turned_off.class_vectors(), plain)


@given(st.integers(2, 5), st.integers(1, 20))
def test_the_discriminant_gives_the_posterior_of_gaussians_with_one_covariance(classes, shots):
    torch.manual_seed(shots)
    labels = torch.arange(classes).repeat(shots)
    features = functional.normalize(torch.randn(classes, 6)[labels] + torch.randn(len(labels), 6))
    discriminant = Discriminant(list("abcde")[:classes], 6, len(labels))
    for _ in range(2):
        discriminant.observe(features, labels)

    means = torch.stack([features[labels == label].mean(0) for label in range(classes)])
    ridge = 0.5 * features.var(0, correction=0).mean() * torch.eye(6)
    covariance = (features - means[labels]).T.cov(correction=0) + ridge
    expected = MultivariateNormal(means, covariance).log_prob(features[:, None]) * shots / (shots + 16)
    torch.testing.assert_close(discriminant(features).log_softmax(1), expected.log_softmax(1), atol=1e-3, rtol=1e-3)


def test_the_discriminant_forgets_features_that_the_tower_no_longer_gives():
    discriminant, labels = Discriminant(["a", "b"], 2, 2), torch.arange(2)
    for features in [torch.eye(2).flip(0)] * 20 + [torch.eye(2)] * 5:
        discriminant.observe(features, labels)
    assert discriminant(torch.eye(2)).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("features, labels", [([[1.0, 0], [0, 1]], [0, 0]), ([[0.6, 0.8], [0.6, 0.8]], [0, 1])])
def test_the_discriminant_is_silent_with_a_class_unseen_or_all_images_alike(features, labels):
    discriminant = Discriminant(["a", "b"], 2, 2)
    discriminant.observe(torch.tensor(features), torch.tensor(labels))
    assert not discriminant(torch.eye(2)).any()


@torch.no_grad()
def test_only_other_classes_are_judged_without_a_share_of_the_mean_training_feature(backbone):
    features = functional.normalize(torch.randn(4, backbone.dim))
    tower = build_learner("tower", backbone, dataset_of("cat", "dog"), centring=0.4, discriminant=0)
    tower.observe(features, torch.tensor([0, 1, 0, 1]))
    for names, seen in ((["cat", "dog"], features), (["eel", "owl", "cat"], features - 0.4 * features.mean(0))):
        other = build_learner("tower", backbone, dataset_of(*names), centring=0.4, discriminant=0).eval()
        other.load_state_dict(tower.state_dict())
        expected = backbone.logit_scale * seen @ stock_texts(backbone, other.task.dataset.class_prompts).T
        torch.testing.assert_close(other.logits(features, other.class_vectors()), expected, atol=1e-3, rtol=0)


def test_an_erased_learner_counts_the_features_that_it_will_be_shown(backbone):
    tower, labels = build_learner("tower", backbone, dataset_of("cat", "dog")), torch.tensor([0, 1])
    tower.erasure = torch.diag((torch.arange(backbone.dim) > 0).float())
    inputs = tower.from_pixels(torch.randn(2, 3, 32, 32))
    Objective(tower)(Batch(inputs, labels, labels))
    torch.testing.assert_close(tower.discriminant.sums, tower.image_features(inputs) * tower.erasure.diag())
