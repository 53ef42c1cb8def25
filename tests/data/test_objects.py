import io
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from image_trees import listing, save_images, texture
from PIL import ExifTags, Image
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import datasets
from despur import Dataset, Sample
from despur.data.decoding import Deep, decode
from despur.data.images import open_image
from despur.data.load import data_path, load_dataset
from despur.data.unpacking import is_from_pixels
from despur.data.words import words_notice
from despur.errors import DespurError

FILES = ["im/1.png", "im/2.png", "im/3.png", "im/4.png"]
PICTURES = [texture(seed, (24, 16)) for seed in range(4)]
LABELS = ["dog", "cat", "dog", "cat"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(save_images(tmp_path, *FILES))
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))


def encoded(image, kind="JPEG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def frame_of(images, **columns):
    return pd.DataFrame({"image": pd.Series(images, dtype=object), "label": LABELS[: len(images)], **columns})


def pixels(samples):
    return [open_image(sample.path).tobytes() for sample in samples]


def test_a_frame_reads_as_the_csv_file_that_pandas_writes(tmp_path):
    frame = pd.DataFrame(
        {
            "File Name": list(map(Path, FILES)),
            "Class": pd.Categorical(LABELS),
            "is_test": [False, False, True, True],
            "group": [None, None, "sofa", "yard"],
            "patient_id": [7, np.nan, 8, 8],
            "age": pd.array([3, pd.NA, 5, 6], "Int64"),
            "dose": [0.5, 1.25, np.nan, 2],
        },
        index=[9, 3, 3, 1],
    )
    frame.to_csv("table.csv", index=False)
    dataset = load_dataset(frame)
    assert dataset == replace(load_dataset("table.csv"), root=tmp_path / "im")
    assert dataset.test[0] == Sample(str(tmp_path / FILES[2]), 1, "sofa", ("5", ""), "8")
    assert load_dataset(frame.set_index("File Name")) == dataset
    assert [sample.subject for sample in load_dataset(frame, subject="age").samples] == ["3", None, "5", "6"]
    assert (data_path(frame), data_path("table.csv")) == (None, tmp_path / "table.csv")


def test_masks_and_embeddings_beside_paths_are_not_the_images():
    frame = pd.DataFrame({"path": FILES, "label": LABELS, "mask": [np.eye(8)] * 4, "vector": [np.ones(8)] * 4})
    dataset = load_dataset(frame)
    assert (list(listing(dataset)), dataset.columns) == (["1.png", "2.png", "3.png", "4.png"], ())


@pytest.mark.parametrize(
    "held_as",
    [
        lambda image: image,
        lambda image: np.asarray(image),
        lambda image: torch.tensor(np.asarray(image)).permute(2, 0, 1),
        lambda image: encoded(image, "BMP"),
        lambda image: {"bytes": encoded(image, "PNG"), "path": "../../a.png"},
    ],
)
def test_images_in_memory_keep_their_pixels(held_as, tmp_path):
    dataset = load_dataset(frame_of([held_as(picture) for picture in PICTURES]))
    assert pixels(dataset.train) == [picture.tobytes() for picture in PICTURES]
    assert all(f"row-{row}_" in sample.path for row, sample in enumerate(dataset.train))
    assert {Path(sample.path).parent for sample in dataset.train} == {tmp_path / "cache/unpacked/memory"}


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "CMYK", "YCbCr", "HSV"])
def test_every_mode_looks_as_it_did(mode):
    images = [(picture.convert("P") if mode == "PA" else picture).convert(mode) for picture in PICTURES[:2]]
    assert pixels(load_dataset(frame_of(images)).train) == [image.convert("RGB").tobytes() for image in images]


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 3)])
@pytest.mark.parametrize("kind", ["uint16", ">u2", "int8", "int16", "uint32", "int64", "float16", "float32", "float64"])
def test_deep_arrays_keep_their_values(kind, shape):
    arrays = np.random.default_rng(0).uniform(0 if "u" in kind else -100, 100 if "8" in kind else 4000, (2, *shape))
    for sample, array in zip(load_dataset(frame_of(list(arrays.astype(kind)))).train, arrays, strict=True):
        assert isinstance(decoded := decode(sample.path), Deep)
        assert np.array_equal(decoded.values, array.astype(kind))


def test_an_opened_file_is_taken_upright_and_with_its_edits():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PICTURES[0].save("turned.png", exif=exif)
    turned, edited = Image.open("turned.png"), Image.open(FILES[0])
    edited.paste("red", (0, 0, 4, 4))
    dataset = load_dataset(frame_of([turned, edited, FILES[1]]))
    expected = [PICTURES[0].transpose(Image.Transpose.ROTATE_270), edited, Image.open(FILES[1])]
    assert pixels(dataset.train) == [image.tobytes() for image in expected]
    assert turned.size == (24, 16)
    assert [is_from_pixels(sample.path) for sample in dataset.train] == [True, True, False]


def test_files_follow_their_content_and_come_back_after_pruning(tmp_path):
    frame = frame_of([encoded(picture) for picture in PICTURES]).assign(label=[0, 1, 0, 1])
    dataset = load_dataset(frame)
    files = [Path(sample.path) for sample in dataset.train]
    assert ([file.read_bytes() for file in files], dataset.notices) == (list(frame["image"]), ())
    assert "cache" not in words_notice(dataset)
    written = files[1].stat().st_mtime_ns
    files[0].unlink()
    assert load_dataset(frame) == dataset
    assert files[1].stat().st_mtime_ns == written
    assert load_dataset(frame[::-1]).train[0].path != dataset.train[0].path
    shutil.rmtree(tmp_path / "cache")
    assert load_dataset(frame) == dataset


def hugging_face(images, labels):
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["wren", "gull"])}
    features |= {"site": datasets.ClassLabel(names=["north", "south"]), "box": datasets.Array2D((1, 2), "int32")}
    columns = {"image": images, "label": labels, "site": [1] * len(labels), "box": [[[1, 2]]] * len(labels)}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_a_hugging_face_dataset_as_selected(tmp_path):
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.write(FILES[1])
    images = [PICTURES[0], PICTURES[1], FILES[0], f"zip://{FILES[1]}::{tmp_path}/images.zip"]
    chosen = hugging_face(images, [0, 0, 1, 1]).select([3, 2, 0])
    dataset = load_dataset(chosen.with_transform(lambda batch: pytest.fail("The transform was applied")))
    assert (dataset.class_names, dataset.columns) == (("wren", "gull"), ("site",))
    assert [(each.label, each.columns) for each in dataset.train] == [(label, ("south",)) for label in (1, 1, 0)]
    assert pixels(dataset.train) == [row["image"].tobytes() for row in chosen]
    assert dataset.train[1].path == str(tmp_path / FILES[0])


@pytest.mark.parametrize("is_saved", [False, True])
def test_hugging_face_splits(is_saved):
    parts = {"train": ([0, 1], [1, 0]), "validation": ([2], [1]), "test": ([3], [-1]), "extra": ([0], [0])}
    data = datasets.DatasetDict(
        {name: hugging_face([PICTURES[row] for row in rows], labels) for name, (rows, labels) in parts.items()}
    )
    if is_saved:
        data.save_to_disk("saved", num_shards={name: len(part) for name, part in data.items()})
        assert len(load_dataset("saved/train").train) == 2
    dataset = load_dataset("saved" if is_saved else data)
    assert [dataset.class_names[sample.label] for sample in dataset.samples] == ["gull", "wren", "gull"]
    assert (len(dataset.val), pixels(dataset.samples)) == (1, [picture.tobytes() for picture in PICTURES[:3]])
    assert "1 test row(s), which have no labels" in dataset.notices[0]
    assert "not train, val or test: 'extra'" in dataset.notices[1]


def test_image_folders_and_their_subsets(tmp_path):
    save_images(tmp_path / "pets", "c10/1.png", "c10/2.png", "c2/3.png", "c2/4.png")
    (tmp_path / "pets/words.csv").write_text("label,words\nc2,cat\nc10,dog\n")
    whole = ImageFolder("pets", transform=lambda image: pytest.fail("The transform was applied"))
    dataset = load_dataset(whole)
    assert [(sample.path, sample.label) for sample in dataset.train] == ImageFolder(tmp_path / "pets").samples
    assert (dataset.class_names, dataset.class_words) == (("c10", "c2"), ("dog", "cat"))
    train = Subset(Subset(whole, torch.tensor([3, 1, 0])), [2, 0])
    dataset = load_dataset({"train": train, "test": Subset(whole, [1])})
    assert (list(listing(dataset)), list(listing(dataset, "test"))) == (["c10/1.png", "c2/4.png"], ["c10/2.png"])


def made(*samples, names=("cat", "dog"), **more):
    return Dataset("im", names, names, [Sample("1.png", 0), *samples], **more)


def test_a_dataset_is_taken_as_it_is(tmp_path):
    (tmp_path / "im/words.csv").write_text("label,words\ncat,lion\n")
    dataset = load_dataset(made(Sample(Path("2.png"), np.int64(1), subject=0)))
    assert dataset.train == (Sample(str(tmp_path / FILES[0]), 0), Sample(str(tmp_path / FILES[1]), 1, subject="0"))
    assert dataset.class_words == ("cat", "dog")
    deep = load_dataset(frame_of([np.eye(8) * 1000, np.eye(8)[::-1] * 300]))
    again = load_dataset(deep)
    assert (again, pixels(again.train)) == (deep, pixels(deep.train))
    part = load_dataset(replace(deep, train=deep.train[1:]), for_training=False)
    assert (part.scale, pixels(part.train)) == (deep.scale, pixels(deep.train[1:]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "cannot read the type NoneType. Give the path"),
        (lambda: FILES, "cannot read the type list. Give the path"),
        (lambda: {"path": FILES, "label": LABELS}, r"type list \(the dict's 'path'\)"),
        (lambda: {}, "no named splits"),
        (lambda: Subset(TensorDataset(torch.ones(2)), [0]), "type Subset of TensorDataset"),
        (lambda: hugging_face(PICTURES[:2], [0, 1]).to_iterable_dataset(), "type IterableDataset"),
        (lambda: {"a": frame_of(FILES), "b": frame_of(FILES)}, "has the parts 'a', 'b'"),
        (lambda: frame_of([]), "the DataFrame has no rows"),
        (lambda: frame_of(FILES).drop(columns="image"), "the DataFrame has no column 'path'"),
        (lambda: frame_of(FILES).drop(columns="label"), "the DataFrame has no column 'label'"),
        (lambda: frame_of([FILES[0], "gone.png"]), "the DataFrame, position 1: there is no file 'gone.png'"),
        (lambda: frame_of([PICTURES[0], None]), "the DataFrame, position 1 has no path"),
        (lambda: frame_of(FILES).assign(label=["a", None, "b", "b"]), "position 1 has no label"),
        (lambda: frame_of(FILES).assign(label=[np.array([1, 2])] * 4), "position 0 has several labels"),
        (lambda: frame_of([PICTURES[0], np.ones((8, 8, 7))]), r"position 1 \(a ndarray of shape \(8, 8, 7\)\)"),
        (lambda: frame_of([PICTURES[0], 7]), "no usable image at position 1"),
        (lambda: frame_of([PICTURES[0], b"junk"]), "images of 'cat' cannot be used.*remove it.$"),
        (lambda: pd.DataFrame({"a": [b"1"], "b": [b"2"]}), "holds images under 'a', 'b'"),
        (lambda: pd.DataFrame([[1, 2]], columns=["path", "path"]), "two columns called 'path'"),
        (lambda: ImageFolder(save_images(Path("set"), "train/a/1.png", "test/a/2.png")), "takes the splits"),
        (lambda: made(Sample("2.png", "dog")), "the label 'dog'. Give its place in class_names"),
        (lambda: made(Sample("2.png", -1)), "the label -1"),
        (lambda: made(("2.png", 1)), "no despur.Sample"),
        (lambda: made(Sample("2.png", 1, "yard")), "1.png no group"),
        (lambda: made(columns=["site"]), "1.png a cell for each"),
        (lambda: made(names=["cat", "cat"]), "two or more different class_names"),
    ],
)
def test_what_cannot_be_read_names_the_cause(make, message):
    with pytest.raises(DespurError, match=message):
        load_dataset(make())


def test_reading_a_saved_dataset_imports_neither_datasets_nor_torch():
    hugging_face(PICTURES[:2], [0, 1]).save_to_disk("saved")
    program = "import sys; sys.modules.update(pandas=None, datasets=None, torch=None)\n"
    program += "from despur.data.load import load_dataset; print(*load_dataset('saved').class_names)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "wren gull\n"
