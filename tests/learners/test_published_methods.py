"""The papers' learners against plain versions, and with their authors' keys and checkpoints."""

import pytest
import torch
from coop_runs import results
from learner_tasks import build_learner, dataset_of
from plain_learners import PLAIN
from scipy.stats import norm

from despur.backbone.clip import load_backbone
from despur.backbone.views import Augmented
from despur.compat.coop.config import read_config_file, read_pairs
from despur.compat.coop.translation import translate
from despur.learners.objective import Objective
from despur.training.batches import Batch, Batches
from despur.training.sas import SASLoss

DATASET = dataset_of("sea", "F/A-18", "sea or lake", "cat")
WORDS, OWNERS = ["a wooden fence", "sky", "grass"], torch.tensor([2, 0, 2])
CASES = [
    ("prompts", {"n_ctx": 3}),
    ("cocoop", {"ctx_init": "a photo of a"}),
    ("kgcoop", {"ctx_init": "a photo of a"}),
    ("maple", {"prompt_depth": 3}),
    ("maple", {"prompt_depth": 1, "n_ctx": 5}),
    ("promptsrc", {"prompt_depth_text": 2, "prompt_depth_vision": 9, "n_ctx_vision": 3, "templates": 3}),
    ("clip-adapter", {}),
]


@pytest.fixture(scope="module")
def deep_backbone(deep_clip):
    return load_backbone(str(deep_clip), "cpu", "fp32")


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize("words", [(), WORDS], ids=["fixed categories", "prompted categories"])
def test_loss_and_gradients_are_those_of_the_plain_version(deep_backbone, name, options, words):
    torch.manual_seed(0)
    learner = build_learner(name, deep_backbone, DATASET, **options)
    for parameter in learner.parameters():  # weights that start alike would hide a mix-up
        parameter.data += 0.02 * torch.randn_like(parameter)
    pixels, pseudo = torch.randn(8, 3, 32, 32).split([5, 3])
    labels, categories = torch.tensor([0, 1, 2, 3, 2]), torch.tensor([2, 1, 0])
    sas = SASLoss(deep_backbone.encode_texts(WORDS), OWNERS, deep_backbone.logit_scale)
    batch = Batch(learner.from_pixels(pixels), labels, labels, None, learner.from_pixels(pseudo), categories)
    actual, plain = Objective(learner, sas, 2.0, category_words=words)(batch)["loss"], PLAIN[name](learner)
    expected = plain.loss(pixels, labels) + 2 * plain.pse(pixels, labels, pseudo, categories, sas, words)
    torch.testing.assert_close(actual, expected)
    ours = torch.autograd.grad(actual, list(learner.parameters()))
    torch.testing.assert_close(ours, torch.autograd.grad(expected, list(plain.weights.values())), atol=1e-4, rtol=1e-3)


def test_cocoop_tests_many_images_in_parts(backbone):
    learner, pixels = build_learner("cocoop", backbone, DATASET, n_ctx=2).eval(), torch.randn(70, 3, 32, 32)
    inputs = learner.from_pixels(pixels)
    torch.testing.assert_close(learner(inputs), learner.train()(inputs))


@pytest.mark.parametrize(("mean", "peak"), [(2, 2), (None, 3), (15, 15)])
def test_promptsrc_ends_on_the_gaussian_mean_of_its_epochs(backbone, mean, peak):
    torch.manual_seed(0)
    learner, seen = build_learner("promptsrc", backbone, DATASET, gpa_mean=mean, gpa_std=1.5), []
    learner.average += 7  # as after MODEL.INIT_WEIGHTS
    for done in range(1, 5):
        seen.append(torch.cat([each.data.normal_().flatten() for each in learner.parameters()]))
        learner.end_epoch(done, 4)
        now = torch.cat([each.data.flatten() for each in learner.parameters()])
        assert torch.equal(now, seen[-1]) == (done < 4)
    weights = torch.tensor(norm.pdf([1, 2, 3, 4], peak, 1.5))
    torch.testing.assert_close(now, (weights / weights.sum()).float() @ torch.stack(seen))


def test_promptsrc_is_given_the_frozen_features_of_the_views_that_it_sees(backbone, coop_data):
    learner = build_learner("promptsrc", backbone, DATASET)
    views = [[(str(path), Augmented(n)) for n in range(3)] for path in sorted(coop_data.glob("eurosat/2750/0/*"))]
    labels, frozen = torch.arange(len(views)) % 4, learner.frozen_features(views, 1)
    batches = Batches(learner.inputs(views, 1), labels, 6, frozen_features=frozen)
    for batch in (*batches.epoch(0), *batches.epoch(1)):
        torch.testing.assert_close(batch.frozen_features, backbone.model.encode_image(batch.inputs, normalize=True))
    assert learner.frozen_features(views, 0) is None


def test_the_authors_keys_keep_their_meaning(tmp_path):
    (tmp_path / "kgcoop.yaml").write_text("TRAINER: {COOP: {CTX_INIT: True, W: 2.0}}")
    kgcoop = translate(read_config_file(tmp_path / "kgcoop.yaml") | {"TRAINER.NAME": "KgCoOp"}).settings
    assert (kgcoop.learner_settings.ctx_init, kgcoop.learner_settings.w) == ("a photo of a", 2)
    assert read_pairs(["TRAINER.KGCOOP.W", "3"]) == {"TRAINER.COOP.W": "3"}
    pairs = read_pairs(["TRAINER.MAPLE.N_CTX", "3", "TRAINER.MAPLE.PREC", "fp32", "TRAINER.COCOOP.PREC", "fp16"])
    maple, cocoop = (translate(pairs | {"TRAINER.NAME": name}) for name in ("MaPLe", "CoCoOp"))
    assert (maple.settings.learner_settings.n_ctx, maple.settings.precision) == (3, "fp32")
    assert cocoop.settings.precision == "auto"
    assert not any("MAPLE" in key for key in cocoop.recorded)


ORIGINAL_NAMES = {
    ("MaPLe", "MultiModalPromptLearner"): {
        "ctx": "prompt_learner.ctx",
        "deeper_ctx.0": "prompt_learner.compound_prompts_text.0",
        "to_image.0.weight": "prompt_learner.proj.weight",
        "to_image.0.bias": "prompt_learner.proj.bias",
        "to_image.1.weight": "prompt_learner.compound_prompt_projections.0.weight",
        "to_image.1.bias": "prompt_learner.compound_prompt_projections.0.bias",
    },
    ("PromptSRC", "VLPromptLearner"): {
        "ctx": "prompt_learner.ctx",
        "deeper_ctx.0": "text_encoder.transformer.resblocks.1.VPT_shallow",
        "image_ctx.0": "image_encoder.VPT",
        "image_ctx.1": "image_encoder.transformer.resblocks.1.VPT_shallow",
        "image_ctx.2": "image_encoder.transformer.resblocks.2.VPT_shallow",
    },
}


@pytest.mark.parametrize(("trainer", "folder"), ORIGINAL_NAMES)
def test_a_checkpoint_of_the_authors_code_is_tested_like_our_own(run, trainer, folder):
    trained = run("trained", trainer, "OPTIM.MAX_EPOCH 2")
    state = torch.load(trained / "model/model.pth.tar-2")["state_dict"]
    theirs = {original: state[name] for name, original in ORIGINAL_NAMES[trainer, folder].items()}
    (run.folder / "theirs" / folder).mkdir(parents=True)
    checkpoint = {"state_dict": theirs | {"image_encoder.proj": torch.eye(2)}, "epoch": 2}
    torch.save(checkpoint, run.folder / "theirs" / folder / "model.pth.tar-2")
    assert results(run("tested", trainer, "", f"--eval-only --model-dir {run.folder}/theirs")) == results(trained)
