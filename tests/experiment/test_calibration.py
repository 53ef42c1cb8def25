import json
import shutil

import pytest
import torch

import despur
from despur.errors import DespurError
from despur.experiment import calibration
from despur.training.temperature import fit_temperature


@pytest.mark.parametrize("temperature", [0.3, 4.0])
def test_a_known_temperature_is_found(temperature):
    generator = torch.Generator().manual_seed(0)
    true_logits = 2 * torch.randn(5000, 6, generator=generator)
    labels = true_logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    assert fit_temperature(temperature * true_logits, labels) == pytest.approx(temperature, rel=0.05)


@pytest.mark.parametrize(("count", "classes"), [(10, 2), (200, 7)])
def test_without_errors_confidence_follows_the_rule_of_succession(count, classes):
    labels = torch.arange(count) % classes
    logits = 30 * torch.eye(classes)[labels]
    confidence = (logits / fit_temperature(logits, labels)).softmax(1).max()
    assert confidence == pytest.approx((count + 1) / (count + 2), abs=1e-3)


def test_a_useless_model_becomes_unsure_and_keeps_its_labels():
    logits = torch.eye(2).repeat(10, 1)
    chances = (logits / fit_temperature(logits, logits.argmin(1))).softmax(1)
    assert chances.max() < 0.51 and torch.equal(chances.argmax(1), logits.argmax(1))
    assert fit_temperature(logits[:9], logits.argmin(1)[:9]) == 1


def test_a_solved_head_is_saved_with_its_temperature(start, out, photos):
    start()
    path = out / "model/model.json"
    description, classifier = json.loads(path.read_text()), despur.load(out)
    assert classifier.temperature == description["temperature"] != 1
    predictions = classifier.predict(photos)
    assert all(f"/{each.label}/" in each.path for each in predictions)
    assert 0.85 < sum(each.confidence for each in predictions) / len(predictions) < 0.995  # 24 images, no error
    path.write_text(json.dumps(description | {"temperature": -1}))
    with pytest.raises(DespurError, match="damaged"):
        despur.load(out)


@pytest.mark.parametrize("other", ["val", "test"])
def test_a_stepped_learner_is_calibrated_on_validation_images_and_never_on_test_images(
    photos, tiny_clip, tmp_path, monkeypatch, capsys, other
):
    data, fitted = tmp_path / "data", []
    for path in photos.glob("[do]*/*.png"):
        number = int(path.stem)
        folder = data / ("train" if number < 3 else "test" if number < 5 else other) / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    shutil.copy(photos / "owl/0.png", data / other / "owl/seen.png")
    monkeypatch.setattr(calibration, "fit_temperature", lambda *given: fitted.append(given) or fit_temperature(*given))
    options = {"backbone": str(tiny_clip), "precision": "fp32", "learner": "prompts", "optim": {"max_epoch": 1}}
    despur.run_stage("train", tmp_path / "run", data, **options)
    assert sorted(fitted[0][1].tolist()) == ([0] * 10 + [1] * 5 if other == "val" else [])
    is_calibrated = json.loads((tmp_path / "run/model/model.json").read_text())["temperature"] != 1
    assert is_calibrated == (other == "val") == ("not calibrated" not in capsys.readouterr().err)
