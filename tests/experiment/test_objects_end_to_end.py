import json
import shutil

import pandas as pd
import pytest
from image_trees import save_all, texture
from PIL import Image
from torchvision.datasets import ImageFolder

import datasets
import despur
from despur.data.load import load_dataset


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """All the ants are small and all the bees large."""
    root, sides = tmp_path_factory.mktemp("photos"), {"ant": 32, "bee": 64}
    names = [(name, number) for name in sides for number in range(20)]
    save_all(root, {f"{name}/{n:02}.jpg": texture([sides[name], n], (sides[name],) * 2) for name, n in names})
    return root


@pytest.fixture
def options(tiny_clip):
    return {"backbone": str(tiny_clip)}


def frame_of(photos, held_as):
    files = sorted(photos.glob("*/*.jpg"))
    return pd.DataFrame({"image": list(map(held_as, files)), "label": [file.parent.name for file in files]})


def hugging_face(photos):
    frame = frame_of(photos, lambda file: file.read_bytes())
    return datasets.Dataset.from_pandas(frame).cast_column("image", datasets.Image()).class_encode_column("label")


@pytest.mark.parametrize("make", [lambda photos: frame_of(photos, str), hugging_face, ImageFolder, load_dataset])
def test_an_object_scans_as_its_folder_does(make, photos, options):
    result = despur.scan(make(photos), **options)
    assert result.results == despur.scan(photos, **options).results
    assert result.to_frame().set_index("suspect").loc["image size", "grade"] == "confounded"


def test_a_run_on_pixels_carries_on_after_the_cache_is_emptied(photos, options, tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    frame, out = frame_of(photos, lambda file: Image.open(file).copy()), tmp_path / "run"
    result = despur.run(frame, out, **options)
    assert {"JPEG quality", "file format", "camera"} <= set(result.results["not_checked"])
    assert "These images are confounded" in repr(result) and "<td>image size</td>" in result._repr_html_()
    assert set(result.scores_frame()["model"]) == {"zero-shot", "plain", "shielded"}
    predicted = pd.read_csv(out / "predictions.csv")
    rows = predicted["path"].str.extract(r"^row-(\d+)_")[0].astype(int)
    assert list(frame["label"][rows]) == list(predicted["label"])

    stages, trained = json.loads((out / "run.json").read_text())["stages"], (out / "training").stat().st_mtime_ns
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(despur.DespurError, match="data in memory"):
        despur.run_stage("report", out)
    assert despur.run_stage("report", out, frame).results == result.results
    assert json.loads((out / "run.json").read_text())["stages"] == stages
    assert (out / "training").stat().st_mtime_ns == trained
