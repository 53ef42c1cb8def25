import json
import shutil

import pyarrow as pa
import pytest
from image_trees import listing, save_images
from pyarrow import parquet

from despur.data.load import load_dataset
from despur.errors import DespurError


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))


def test_hugging_face_folder_with_other_columns(tmp_path):
    save_images(tmp_path, "train/1.png", "train/more/2.png", "train/stray.png", "validation/1.png", "test/1.png")
    rows = [
        {"file_name": "1.png", "label": 7, "site": "north"},
        {"file_name": "more/2.png", "label": [10], "age": 1.50},
    ]
    write(tmp_path / "train/metadata.jsonl", *rows, "")
    write(tmp_path / "validation/metadata.csv", "file_name,site,label", "1.png,south,10")
    write(tmp_path / "test/metadata.jsonl", {"file_name": "1.png", "label": None})
    dataset = load_dataset(tmp_path)
    assert listing(dataset) == {"train/1.png": "7", "train/more/2.png": "10"}
    assert (listing(dataset, "val"), dataset.test) == ({"validation/1.png": "10"}, ())
    assert dataset.columns == ("site", "age")
    assert [sample.columns for sample in dataset.samples] == [("north", ""), ("", "1.5"), ("south", "")]
    assert "1 test row(s), which have no labels" in dataset.notices[0]
    assert "2 image(s) that no row labels" in dataset.notices[1]


def test_metadata_without_labels_describes_class_folders(tmp_path):
    save_images(tmp_path, "cat/1.png", "cat/2.png", "dog/1.png")
    write(tmp_path / "metadata.csv", "file_name,site,patient_id", "cat/1.png,north,p1", "dog/1.png,south,p1")
    dataset = load_dataset(tmp_path)
    assert listing(dataset) == {"cat/1.png": "cat", "cat/2.png": "cat", "dog/1.png": "dog"}
    assert [(*each.columns, each.subject) for each in dataset.train] == [("north", "p1"), ("", None), ("south", "p1")]


def test_metadata_outranks_folders_that_are_no_classes(tmp_path):
    save_images(tmp_path, "part1/1.png", "part1/2.png", "part2/3.png")
    write(tmp_path / "metadata.csv", "file_name,label", "part1/1.png,cat", "part1/2.png,dog", "part2/3.png,cat")
    assert listing(load_dataset(tmp_path)) == {"part1/1.png": "cat", "part1/2.png": "dog", "part2/3.png": "cat"}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("metadata.csv", ["species,wingspan", "cat,0"]),
        ("answers.csv", ["path,label", "cat/1.png,dog", "dog/1.png,dog"]),
    ],
)
def test_other_tables_leave_class_folders_as_they_are(tmp_path, name, lines):
    save_images(tmp_path, "cat/1.png", "dog/1.png")
    write(tmp_path / name, *lines)
    dataset = load_dataset(tmp_path)
    assert listing(dataset) == {"cat/1.png": "cat", "dog/1.png": "dog"}
    assert f"Not used: {name}" in dataset.notices[0]


def test_a_table_beside_class_folders_gives_subjects_and_a_split(tmp_path):
    save_images(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    write(tmp_path / "info.csv", "id,target,video_id,set", "1,0,v1,train", "2,0,v2,test", "3,1,v3,train")
    dataset = load_dataset(tmp_path)
    assert (listing(dataset, "test"), [each.subject for each in dataset.train]) == ({"cat/2.png": "cat"}, ["v1", "v3"])


def test_roboflow_columns_of_ticks(tmp_path):
    names = ["a_jpg.rf.01.jpg", "a_jpg.rf.02.jpg", "b_jpg.rf.03.jpg", "both.jpg", "none.jpg"]
    save_images(tmp_path, *(f"train/{name}" for name in names), "valid/c.jpg", "README.roboflow.txt")
    ticks = ["0, 1, 0", "0, 1, 0", "0, 0, 1", "0, 1, 1", "1, 0, 0"]
    rows = map(", ".join, zip(names, ticks, strict=True))
    write(tmp_path / "train/_classes.csv", "filename, Unlabeled, group, train", *rows)
    write(tmp_path / "valid/_classes.csv", "train, filename, remark", "1, c.jpg, blurred")
    dataset = load_dataset(tmp_path)
    assert (list(listing(dataset).values()), dataset.columns) == (["group", "group", "train"], ("remark",))
    assert listing(dataset, "val") == {"valid/c.jpg": "train"}
    assert [sample.subject for sample in dataset.train] == ["group/a_jpg", "group/a_jpg", None]
    assert "2 image(s) with no class or several" in dataset.notices[0]


@pytest.mark.parametrize(
    "lines",
    [
        ["image_id,label", "1,rust", "2.5,scab"],
        ["id_code,diagnosis", "1.png,rust", "2.5.jpg,scab"],
        ["ImageId,rust,scab", "1,1.0,0.0", "2.5,0.0,1.0"],
    ],
)
def test_kaggle_ids(tmp_path, lines):
    save_images(tmp_path, "train_images/1.png", "train_images/2.5.jpg", "test_images/1.png")
    write(tmp_path / "train.csv", *lines)
    write(tmp_path / "test.csv", lines[0].split(",")[0], "1")
    write(tmp_path / "sample_submission.csv", lines[0], lines[1])
    for given in (tmp_path, tmp_path / "train.csv"):
        dataset = load_dataset(given)
        assert (listing(dataset), dataset.test) == ({"train_images/1.png": "rust", "train_images/2.5.jpg": "scab"}, ())


def test_names_that_repeat_in_class_and_split_folders(tmp_path):
    save_images(tmp_path, "im/train/cat/0.png", "im/train/dog/0.png", "im/test/dog/0.png")
    write(tmp_path / "all.csv", "file,label,split", "0.png,cat,train", "0.png,dog,train", "0.png,dog,test")
    dataset = load_dataset(tmp_path / "all.csv")
    assert listing(dataset) == {"im/train/cat/0.png": "cat", "im/train/dog/0.png": "dog"}
    assert listing(dataset, "test") == {"im/test/dog/0.png": "dog"}


IDS = ["id,label", "1,cat", "2,dog"]


@pytest.mark.parametrize(
    ("images", "tables", "message"),
    [
        (["train/1.png", "test/2.png"], {"train.csv": IDS}, "line 3: there is no file '2'"),
        (["im/1.png", "im/1.jpg", "im/2.png"], {"train.csv": IDS}, "line 2: '1' could be"),
        (["im/1.png", "im/2.png"], {"a.csv": IDS, "b.csv": IDS}, "could each list the images"),
        (["x/1.png", "x/2.png", "y/3.png"], {"a.csv": IDS}, "class folders 'x', 'y', but a.csv gives the labels"),
        (["1.png"], {"metadata.jsonl": [{"file_name": "1.png", "text": "a cat"}]}, "only 'file_name', 'text'"),
        (["1.png"], {"metadata.jsonl": [{"file_name": "1.png", "labels": [1, 2]}]}, "line 1 has several labels"),
        (["1.png"], {"metadata.jsonl": ["", "[1]"]}, "line 2 is not one JSON object"),
        (["1.png"], {"_classes.csv": ["filename,a,b", "1.png,1,1"]}, "line 2 has 2 classes, and most rows"),
        ([], {"train.parquet": ["cut off"]}, "cannot be read as Parquet"),
    ],
)
def test_unclear_exports_name_the_cause(tmp_path, images, tables, message):
    save_images(tmp_path, *images)
    for name, lines in tables.items():
        write(tmp_path / name, *lines)
    with pytest.raises(DespurError, match=message):
        load_dataset(tmp_path)


def save_shard(path, contents, labels, names):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["wren", "gull"]}}
    images = [{"bytes": content, "path": name} for content, name in zip(contents, names, strict=True)]
    table = pa.table({"image": images, "label": labels, "site": ["north"] * len(labels), "box": [[1, 2]] * len(labels)})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path
    )


def test_parquet_shards_with_the_images_inside(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    names = [f"{number}.png" for number in range(6)]
    contents = [(save_images(tmp_path / "source", name) / name).read_bytes() for name in names]
    data = tmp_path / "set/data"
    save_shard(data / "train-00000-of-00002.parquet", contents[:3], [0, 1, 1], ["a/x.png", "b/x.png", "../y.png"])
    save_shard(data / "train-00001-of-00002.parquet", contents[3:4], [0], [None])
    save_shard(data / "validation-00000-of-00001.parquet", contents[4:5], [1], [None])
    save_shard(data / "test-00000-of-00001.parquet", contents[5:], [-1], [None])
    dataset = load_dataset(data.parent)
    assert (dataset.class_names, dataset.columns) == (("wren", "gull"), ("site",))
    assert ([each.label for each in dataset.samples], len(dataset.val)) == ([0, 1, 1, 0, 1], 1)
    files = [tmp_path / sample.path for sample in dataset.samples]
    assert [file.read_bytes() for file in files] == contents[:5]
    assert all(file.parent.parent == tmp_path / "cache/unpacked" for file in files)

    written = files[-1].stat().st_mtime_ns
    files[0].unlink()
    shutil.rmtree(files[3].parent)
    assert load_dataset(data.parent) == dataset
    assert files[-1].stat().st_mtime_ns == written


def test_a_parquet_table_of_paths(tmp_path):
    save_images(tmp_path, "a.png", "b.png")
    table = pa.table({"path": ["a.png", "b.png"], "label": ["007", "NA"], "dose": [1.5, float("nan")]})
    parquet.write_table(table, tmp_path / "labels.parquet")
    dataset = load_dataset(tmp_path / "labels.parquet")
    assert listing(dataset) == {"a.png": "007", "b.png": "NA"}
    assert [sample.columns for sample in dataset.train] == [("1.5",), ("",)]
