"""Whole commands on a real GPU, against the same on the CPU."""

import json

import pytest
import torch
from coop_runs import assert_same_run, python, results, weights
from spots import draw_spots, preprocess, spots_model, worst_test_group

import despur
from despur.learners.base import LEARNERS

TRAINED = [name for name, kind in LEARNERS.items() if "training" not in kind.cannot]
TWO_PROCESSES = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2
ON_GPU = "USE_CUDA True"


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    return draw_spots(tmp_path_factory.mktemp("spots"), {"train": (90, 10), "test": (20, 20)})


@pytest.fixture
def options(tiny_clip, tiny_dino):
    return {"backbone": str(tiny_clip), "object_backbone": str(tiny_dino), "precision": "fp32"}


def grades(findings):
    return {each["suspect"]: each["grade"] for each in findings}


def pairs_for(name, run, network):
    own = f"TRAINER.NETWORK.NAME {network} TRAINER.NETWORK.SIZE 32 OPTIM.LR 0.002"
    sas = "" if "sas" in LEARNERS[name].cannot else f"{run.given} TRAINER.SAS.LAMBDA 2"
    return f"DATASET.NAME grouped.csv OPTIM.MAX_EPOCH 2 TRAINER.SAS.LEARNER {name} {own} {sas}"


@pytest.mark.parametrize("name", TRAINED)
def test_sas_train_gives_the_cpus_weights(run, tiny_network, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    pairs = pairs_for(name, run, tiny_network)
    assert_same_run(run("gpu", "GroupDRO", f"{pairs} {ON_GPU}"), run("cpu", "GroupDRO", pairs), tolerance=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", TRAINED)
def test_what_a_gpu_trained_in_low_precision_opens_without_one(run, tiny_network, name, precision):
    pairs = f"{pairs_for(name, run, tiny_network)} TRAINER.COOP.PREC {precision} INPUT.CACHED_VIEWS 0 {ON_GPU}"
    folder, images = run("out", "GroupDRO", pairs), sorted(run.root.glob("eurosat/2750/*/8.jpg"))
    assert all(each.is_cpu and each.isfinite().all() for each in weights(folder).values())
    on_cpu, on_gpu = (
        despur.load(folder, device=device, precision="fp32").predict(images) for device in ("cpu", "cuda")
    )
    assert [each.label for each in on_cpu] == [each.label for each in on_gpu]


def test_dassls_engine_gives_the_weights_of_ours(run):
    pytest.importorskip("dassl.engine", reason="Dassl is not installed")
    pairs = f"{run.given} {ON_GPU}"
    assert_same_run(run("dassl", "SAS", pairs, "--engine dassl"), run("ours", "SAS", pairs), tolerance=1e-3)


def test_blur_flip_trains_both_networks(run, tiny_network):
    pairs = f"DATASET.NAME grouped.csv MODEL.BACKBONE.NAME {tiny_network} TRAINER.BLURFLIP.ERM_EPOCHS 2"
    folder = run("out", "BlurFlip", f"{pairs} TRAINER.COOP.PREC bf16 {ON_GPU}")
    assert "Of minority images: recall" in (folder / "log.txt").read_text()
    assert results(folder)["total"] == 24


def test_a_run_gives_the_cpus_findings_and_a_model_that_moves_and_exports(spots, options, tmp_path):
    on_cpu, on_gpu = (despur.run(spots, tmp_path / each, device=each, **options).results for each in ("cpu", "cuda"))
    assert grades(on_gpu["findings"]) == grades(on_cpu["findings"]) != {}
    assert on_gpu["recipe"] == on_cpu["recipe"]

    classifier, pixels = despur.load(tmp_path / "cuda", device="cuda", precision="fp32"), torch.rand(4, 3, 40, 48)
    module = despur.load(tmp_path / "cuda", device="cpu", precision="fp32").module()
    expected = module(pixels)
    for found in (module.cuda()(pixels.cuda()), classifier.module()(pixels.cuda()), classifier.module().cpu()(pixels)):
        torch.testing.assert_close(found.cpu(), expected, atol=0.01, rtol=0.01)
    python("-m", "despur", "export", tmp_path / "cuda", "--onnx", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size > 0


def test_a_model_on_the_gpu_is_repaired_and_stays_there(spots, tiny_clip):
    result = despur.repair(spots_model(2).cuda(), spots, preprocess=preprocess, backbone=str(tiny_clip))
    assert grades(result.findings)["site"] == "harmful"
    assert worst_test_group(lambda pixels: result.model(pixels.cuda()), spots) == 1


def test_two_processes_give_what_one_gives_however_many_gpus_there_are(run, spots, options, tmp_path):
    pairs = f"{run.given} {ON_GPU}"
    driver = tmp_path / "driver.py"
    driver.write_text(
        "import despur\nfrom despur.compat.coop.commands import sas_train\n"
        f"despur.run({str(spots)!r}, {str(tmp_path / 'two')!r}, **{options})\n"
        f"sas_train({run.words('by_two', 'SAS', pairs)})\n"
    )
    python(*TWO_PROCESSES, driver, DESPUR_CACHE=tmp_path / "cold")
    one = despur.run(spots, tmp_path / "one", **options).results
    two = json.loads((tmp_path / "two/results.json").read_text())
    assert (grades(two["findings"]), two["recipe"]) == (grades(one["findings"]), one["recipe"])
    assert_same_run(tmp_path / "by_two", run("by_one", "SAS", pairs), tolerance=1e-3)
