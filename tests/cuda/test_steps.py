"""Towers, learners and solvers on a real GPU, against the CPU's fp32."""

import numpy as np
import pytest
import torch
from image_trees import save_all, texture
from learner_tasks import build_learner, dataset_of
from PIL import Image

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import CENTRE, WHOLE, Encoder
from despur.backbone.hardware import PRECISIONS
from despur.backbone.object_views import load_object_backbone
from despur.compat.shortkit.synthetic import generate_linear_shortcut
from despur.groupdro import GroupDROConfig, GroupDRODetector
from despur.learners.base import LEARNERS
from despur.learners.objective import Objective
from despur.training.batches import Batch
from despur.training.group_dro import GroupDROLoss
from despur.training.logistic import fit_probe
from despur.training.optimiser import Optimiser
from despur.training.sas import SASLoss
from despur.training.schedule import OptimSettings

ERRORS = {"fp32": 1e-3, "bf16": 0.05, "fp16": 0.01}
ON_CLIP = [name for name, kind in LEARNERS.items() if not {"training", "sas"} & set(kind.cannot)]


def error_of(found, expected):
    return float((found.cpu().float() - expected).norm() / expected.norm())


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Several batches, so that loading runs ahead of the device."""
    folder = tmp_path_factory.mktemp("images")
    save_all(folder, {f"{number}.jpg": texture([number], (40 + number % 9, 48)) for number in range(300)})
    return sorted(map(str, folder.iterdir()))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_features_are_open_clips(tiny_clip, backbone, paths, precision):
    on_gpu, texts = load_backbone(str(tiny_clip), "cuda", precision), ["a cat", "a cat on a sofa", "sky"]
    pixels = torch.stack([backbone.pixels(Image.open(path)) for path in paths])
    found = torch.cat(list(Encoder(on_gpu).encode([(path, CENTRE) for path in paths])))
    expected = backbone.model.encode_image(pixels, normalize=True)
    assert max(map(error_of, found, expected, strict=True)) < ERRORS[precision]
    expected = backbone.model.encode_text(backbone.tokenizer(texts), normalize=True)
    assert error_of(on_gpu.encode_texts(texts), expected) < ERRORS[precision]


def test_object_views_are_the_cpus(tiny_dino, paths):
    def views(device):
        encoder = Encoder(load_object_backbone(str(tiny_dino), torch.device(device), torch.float32))
        return torch.cat(list(encoder.encode([(path, WHOLE) for path in paths])))

    # A tie between two patches may fall either way.
    assert np.quantile(list(map(error_of, views("cuda"), views("cpu"), strict=True)), 0.95) < ERRORS["fp32"]


def objective_and_batch(name, clip, device, precision):
    backbone = load_backbone(str(clip), device, precision)
    torch.manual_seed(0)
    learner = build_learner(name, backbone, dataset_of("cat", "F/A-18", "sea or lake"))
    sas = SASLoss(backbone.encode_texts(["a sofa", "sky"]), torch.tensor([0, 1]), backbone.logit_scale)
    objective = Objective(learner, sas, 2.0, GroupDROLoss([6, 6]), ["a sofa", "sky"]).to(device).train()
    pixels = torch.randn(16, 3, 32, 32, generator=torch.Generator().manual_seed(1)).to(device)
    rows, inputs = torch.arange(12, device=device), learner.from_pixels(pixels)
    frozen = backbone.image_encoder()(pixels[:12])
    return objective, Batch(inputs[:12], rows % 3, rows, rows % 2, inputs[12:], rows[:4] % 2, frozen)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ON_CLIP)
def test_a_learners_loss_and_gradient_are_the_cpus(deep_clip, name, precision):
    def loss_and_gradient(device, precision):
        objective, batch = objective_and_batch(name, deep_clip, device, precision)
        loss = objective(batch)["loss"]
        gradients = torch.autograd.grad(loss, list(objective.learner.parameters()))
        return loss.detach(), torch.cat([each.flatten() for each in gradients])

    loss_error, gradient_error = map(
        error_of, loss_and_gradient("cuda", precision), loss_and_gradient("cpu", "fp32"), strict=True
    )
    assert loss_error < ERRORS[precision]
    assert gradient_error < 5 * ERRORS[precision]


@pytest.mark.parametrize(("precision", "optimiser"), [("bf16", "sgd"), ("fp16", "adamw")])
@pytest.mark.parametrize("name", ON_CLIP)
def test_a_step_never_waits_for_the_device(deep_clip, name, precision, optimiser):
    objective, batch = objective_and_batch(name, deep_clip, "cuda", precision)
    stepper = Optimiser(objective.learner, OptimSettings(name=optimiser, lr=0.001), fp16=precision == "fp16")
    stepper.step(objective(batch)["loss"])
    torch.cuda.set_sync_debug_mode("error")
    try:
        stepper.step(loss := objective(batch)["loss"])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_a_large_probe_is_fitted_on_the_device_and_is_the_cpus():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(20_000) % 20
    features = 0.1 * torch.randn(20, 256, generator=generator)[labels] + torch.randn(20_000, 256, generator=generator)
    problem = features, labels, torch.ones(len(labels)), 20, 0.01
    torch.cuda.reset_peak_memory_stats()
    before, found = torch.cuda.memory_allocated(), fit_probe(*problem, torch.device("cuda"))
    assert torch.cuda.max_memory_allocated() - before > features.nbytes
    assert error_of(found.weight, fit_probe(*problem).weight) < 0.01


@pytest.mark.parametrize("options", [{}, {"hidden_dim": 16, "dropout": 0.2}, {"automatic_adjustment": True}], ids=str)
def test_the_detector_finds_and_repairs_a_planted_shortcut(options):
    detector = GroupDRODetector(GroupDROConfig(device="cuda", **options)).fit(*generate_linear_shortcut(2000, 20, 2))
    x, y, groups = generate_linear_shortcut(4000, 20, 2, seed=1, correlation=0.5)
    assert detector.get_report()["risk_level"] == "high"
    assert min((detector.predict(x) == y)[groups == group].mean() for group in set(groups)) > 0.85
