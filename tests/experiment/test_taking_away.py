"""Predicting on images in memory, the module, and the ONNX file."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

import despur
from despur.backbone.encoder import Encoder
from despur.backbone.object_views import load_object_backbone
from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.experiment import export
from despur.experiment.classifier import Classifier, ObjectHead
from despur.experiment.saved_model import save_classifier
from despur.learners.base import LEARNERS, Task

NAMES = ("owl", "Émeu", "duck")


@pytest.fixture
def make(encoder, tiny_dino, tiny_network):
    """A classifier whose every learned part matters: random weights, an erasure and a temperature."""

    def make(name="head", view="whole", on_object=None):
        torch.manual_seed(0)
        kind, task = LEARNERS.find(name), Task.on(encoder, Dataset(Path(), NAMES, NAMES, ()))
        learner = kind(task, kind.Settings(**{"name": tiny_network, "size": 48} if name == "network" else {}))
        for parameter in learner.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        if "erase" not in learner.cannot:
            learner.erasure = torch.eye(32) + 0.1 * torch.randn(32, 32)
            learner.observe(torch.randn(30, 32) / 6, torch.arange(30) % 3)
        head = None
        if on_object:
            reader = Encoder(load_object_backbone(str(tiny_dino), torch.device("cpu"), torch.float32))
            head = ObjectHead(reader, 3 * torch.randn(3, 24), on_object == "alone")
        return Classifier(learner, view, head, temperature=1.7)

    return make


def pictures(count, width=57, height=40):
    colours = np.random.default_rng(0).integers(256, size=(count, 5, 5, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize((width, height)) for each in colours]


def as_tensor(images):
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255


def probabilities(classifier, images, classes=NAMES):
    rows = [(classes.index(label), chance) for _, label, chance in classifier.predict(images, len(classes), classes)]
    table = torch.tensor(rows).view(-1, len(classes), 2)
    return table[:, :, 1].gather(1, table[:, :, 0].argsort(1))


def test_images_in_memory_give_what_their_files_give_and_leave_nothing(make, tmp_path):
    classifier, images = replace(make(on_object="beside"), batch_size=2), pictures(5)
    paths = [tmp_path / f"{number}.png" for number in range(5)]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    cache = Path(os.environ["DESPUR_CACHE"])
    before = {path: path.stat().st_size for path in cache.rglob("*")}
    found = [probabilities(classifier, each) for each in (images, map(np.asarray, images), as_tensor(images))]
    assert {path: path.stat().st_size for path in cache.rglob("*")} == before

    mixture = [paths[0], images[1], np.asarray(images[2]), str(paths[3]), as_tensor(images[4:])]
    expected = probabilities(classifier, np.array(paths))
    assert expected.std(0).max() > 0.01
    for each in (*found, probabilities(classifier, mixture)):
        torch.testing.assert_close(each, expected)
    names = [str(paths[0]), "<image 1>", "<image 2>", str(paths[3]), "<image 4>"]
    assert [each.path for each in classifier.predict(mixture)] == names


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "CMYK", "I;16", "F"])
def test_an_image_of_any_mode_is_turned_and_shown_as_its_file_is(make, tmp_path, mode):
    image, exif = pictures(1)[0], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    if mode.endswith("A"):
        image.putalpha(image.getchannel(1))
    grey = np.asarray(image.convert("L"))
    deep = {"I;16": grey.astype(np.uint16) * 13, "F": grey.astype(np.float32) / 300}
    path = tmp_path / {"CMYK": "a.jpg", "F": "a.tif"}.get(mode, "a.png")
    (Image.fromarray(deep[mode]) if mode in deep else image.convert(mode)).save(path, exif=exif)
    classifier = make()
    with Image.open(path) as opened:
        size = opened.size
        assert torch.equal(probabilities(classifier, opened), probabilities(classifier, path))
        assert (opened.mode, opened.size) == (mode, size)


def test_every_mode_of_pillows_is_read(make):
    assert len(make().predict([Image.new(mode, (9, 7)) for mode in Image.MODES])) == len(Image.MODES)


def test_anything_else_is_refused_with_what_to_give(make):
    classifier, array = make(), np.zeros((8, 8, 3), np.uint8)
    wrong = [None, 3, b"\xff\xd8", {"a": array}, [], [[array]], pd.DataFrame({"path": ["a.png"]}), array / 255]
    wrong += [array[..., 0], array[None], array[:0], torch.zeros(3, 8, 8), torch.zeros(1, 3, 8, 8).byte()]
    for each in wrong:
        with pytest.raises(DespurError, match="PIL images, H×W×3 uint8 arrays"):
            classifier.predict(each)
    for value in (-1.0, 255.0, torch.nan):
        with pytest.raises(DespurError, match="from 0 to 1, and not normalised"):
            classifier.predict(torch.full((1, 3, 8, 8), value))
    (closed := pictures(1)[0]).close()
    with pytest.raises(DespurError, match="<image 1> cannot be read"):
        classifier.predict([array, closed])
    with pytest.raises(DespurError, match="N×3×H×W"):
        classifier.module()(array)


def test_repeated_calls_do_not_run_the_text_tower_again(make, monkeypatch):
    classifier, calls = make("prompts"), []
    kind, compute = type(classifier.learner), type(classifier.learner).class_vectors
    monkeypatch.setattr(kind, "class_vectors", lambda self: calls.append(1) or compute(self))
    for classes in (None, ["owl", "cat"]) * 3:
        classifier.predict(pictures(1), classes=classes)
    assert len(calls) == 2


def test_the_temperature_serves_the_trained_classes_only(make):
    warm, images = make("prompts"), pictures(2)
    plain = replace(warm, temperature=1.0)
    for classes in (NAMES, NAMES[:2]):
        expected = (probabilities(plain, images, classes).log() / 1.7).softmax(1)
        torch.testing.assert_close(probabilities(warm, images, classes), expected)
    assert warm.predict(images, 2, ["owl", "cat"]) == plain.predict(images, 2, ["owl", "cat"])


@pytest.mark.parametrize(
    "kind",
    [
        ("head", "whole", "beside"),
        ("head", "whole", "alone"),
        ("prompts", "centre"),
        ("tower", "whole"),
        ("network", "centre"),
    ],
    ids="-".join,
)
def test_the_module_gives_what_predict_gives_and_is_the_callers_own(make, kind):
    classifier = make(*kind)
    module = classifier.module().train()
    for images in (pictures(3), pictures(2, 32, 75)):
        expected, pixels = probabilities(classifier, images), as_tensor(images).requires_grad_()
        torch.testing.assert_close(module(pixels).log_softmax(1), expected.log(), atol=0.01, rtol=0)
    assert torch.autograd.grad(module(pixels)[0, 0], pixels)[0][0].any()
    assert module.to("meta")(pixels.to("meta")).shape == (2, 3)
    assert torch.equal(probabilities(classifier, images), expected)


def test_the_onnx_file_stands_alone_and_gives_what_predict_gives(make, command, tmp_path):
    classifier, file = make(on_object="beside"), tmp_path / "served" / "birds.onnx"
    save_classifier(classifier, tmp_path / "model")
    assert command("export", tmp_path, "--onnx", file) == 0
    assert [each.name for each in file.parent.glob("[!.]*")] == ["birds.onnx"]
    assert b"classifier_module.py" not in file.read_bytes()

    session, images = onnxruntime.InferenceSession(file.read_bytes()), pictures(3, 224, 224)
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("image", ["N", 3, 224, 224])]
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["class_names"] == list(NAMES)
    assert metadata["resize"] == {"size": 224, "mode": "squash", "filter": "bicubic"}
    (actual,) = session.run(["probabilities"], {"image": as_tensor(images).numpy()})
    torch.testing.assert_close(torch.tensor(actual), probabilities(classifier, images), atol=2e-3, rtol=0)


def test_a_file_is_put_in_place_only_if_it_is_right_and_the_place_is_despurs(make, tmp_path, monkeypatch):
    save_classifier(make("prompts", "centre"), tmp_path / "model")
    file, converted = tmp_path / "a.onnx", []
    convert = export._converted

    def convert_once(*arguments):
        converted[:] = converted or [convert(*arguments)]
        return converted[0]

    monkeypatch.setattr(export, "_converted", convert_once)
    written = despur.export(tmp_path, onnx=file).read_bytes()
    assert len(written) < 1e6  # the text tower's words alone take 6 MB
    assert b"centre crop" in written and b"tower.blocks.0.qkv" not in written
    despur.export(tmp_path, file)

    with monkeypatch.context() as patch:
        patch.setattr(export, "_MOST_BYTES", 1000)
        with pytest.raises(DespurError, match="one ONNX file holds 2"):
            despur.export(tmp_path, file)
    save_classifier(replace(make("prompts", "centre"), temperature=1.0), tmp_path / "model")
    with pytest.raises(DespurError, match="predicts otherwise"):
        despur.export(tmp_path, file)
    assert file.read_bytes() == written

    file.write_bytes(b"mine")
    with pytest.raises(DespurError, match="not as despur export wrote it"):
        despur.export(tmp_path, file)
    assert file.read_bytes() == b"mine"

    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(DespurError, match=r"onnxscript package is not installed.*\[onnx\]"):
        despur.export(tmp_path, tmp_path / "b.onnx")
