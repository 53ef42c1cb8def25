import numpy as np
import pytest
import torch
from dicom_files import PERSONAL, save_dicom
from image_trees import save_all, texture
from PIL import Image

import despur
from despur.backbone.encoder import CENTRE
from despur.copies.search import near_copies
from despur.data.images import open_image
from despur.experiment.run import run


def test_predict_uses_the_scale_of_the_training_set(tmp_path, tiny_clip):
    greys = {f"{'ab'[n % 2]}/{n}.tif": np.float32(texture(n).convert("L")) / (1 + 7 * (n % 2)) for n in range(16)}
    save_all(tmp_path / "data", {name: Image.fromarray(grey * 16) for name, grey in greys.items()})
    run(tmp_path / "data", tmp_path / "run", backbone=str(tiny_clip), precision="fp32")
    dim = greys["b/1.tif"].round()
    deep, plain = save_all(tmp_path, {"dim.tif": Image.fromarray(dim * 16), "dim.png": Image.fromarray(np.uint8(dim))})
    model = despur.load(tmp_path / "run", precision="fp32")
    for predictions in (model.predict([deep, plain]), model.predict(deep) + model.predict(plain)):
        assert predictions[0].label == predictions[1].label
        assert predictions[0].confidence == pytest.approx(predictions[1].confidence, abs=1e-5)


def test_no_personal_detail_of_a_dicom_header_is_written_or_printed(tmp_path, tiny_clip, capsys):
    for n in range(20):
        values = np.uint16(texture(n).convert("L")) * 16
        save_dicom(
            tmp_path / "data" / "ab"[n % 2] / f"{n}.dcm", values, PatientID=f"MRN-77{n // 2}", Manufacturer="Acme"
        )
    run(tmp_path / "data", tmp_path / "run", backbone=str(tiny_clip), precision="fp32")
    written = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert b"data:image/jpeg" in written
    written += "".join(capsys.readouterr()).encode()
    assert [each for each in ("MRN-77", "Quixote", *PERSONAL.values()) if each.encode() in written] == []


@pytest.mark.parametrize("size", [(1, 60_000), (60_001, 2)])
def test_a_very_thin_image_is_never_enlarged_whole(tmp_path, encoder, monkeypatch, size):
    (path,) = save_all(tmp_path, {"thin.png": texture(0).resize(size)})
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda image, to, *rest: sizes.append(to) or resize(image, to, *rest))
    assert len(encoder.features([path])) == len(near_copies([path])) == 1
    assert max(width * height for width, height in sizes) <= 33 * encoder.backbone.image_size**2


def test_a_thin_image_still_shows_its_centre(tmp_path, encoder):
    (path,) = save_all(tmp_path, {"thin.png": texture(0).resize((2000, 16))})
    assert torch.equal(encoder.pixels([(path, CENTRE)])[0], encoder.backbone.pixels(open_image(path)))
