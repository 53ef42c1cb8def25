import shutil

import pytest
from image_trees import listing, save_images

from despur.data.folders import OUTPUT_MARKER, find_images
from despur.data.load import load_dataset
from despur.data.overlap import drop_overlap
from despur.data.words import words_notice
from despur.errors import DespurError


def test_class_folders_among_clutter(tmp_path):
    images = {"cat/A.JPG": "cat", "cat/2019/summer trip/b.webp": "cat", "собака/犬 1.TIFF": "собака"}
    clutter = ["cat/._A.JPG", "__MACOSX/cat/A.JPG", ".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/a.png"]
    save_images(tmp_path, *images, *clutter, ".DS_Store", "cat/Thumbs.db", "README.txt")
    save_images(tmp_path, f"run/{OUTPUT_MARKER}", "run/pseudo_imgs/cat/sofa/0.jpg")
    assert listing(load_dataset(tmp_path)) == images


def test_links_are_followed_once(tmp_path):
    save_images(tmp_path, "store/cats/a.png", "store/b.png", "data/dog/c.png")
    (tmp_path / "data/cat").symlink_to(tmp_path / "store/cats")
    (tmp_path / "data/dog/b.png").symlink_to(tmp_path / "store/b.png")
    (tmp_path / "data/dog/loop").symlink_to(tmp_path / "data/dog")
    assert listing(load_dataset(tmp_path / "data")) == {"cat/a.png": "cat", "dog/b.png": "dog", "dog/c.png": "dog"}
    (tmp_path / "data/bird").symlink_to(tmp_path / "unmounted")
    with pytest.raises(DespurError, match="bird is a link to something that is not there"):
        load_dataset(tmp_path / "data")


def test_nothing_is_written_into_the_dataset(tmp_path):
    save_images(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/2.png")
    before = sorted(tmp_path.rglob("*"))
    drop_overlap(load_dataset(tmp_path))
    assert sorted(tmp_path.rglob("*")) == before


def test_split_folders_in_other_spellings(tmp_path):
    save_images(tmp_path, "Training/a b/1.png", "Training/c/1.png", "valid/A_B/2.png", "TEST/c/3.png")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("a b", "c")
    assert listing(dataset, "val") == {"valid/A_B/2.png": "a b"}
    assert listing(dataset, "test") == {"TEST/c/3.png": "c"}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("trainset/{}", "TestSet/{}"),
        ("Training Data/{}", "hold-out/{}"),
        ("train2017/{}", "eval/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("my_train/{}", "final_test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_as_people_name_them(tmp_path, train, test):
    trained, tested = ({f"{place.format(name)}/1.png": name for name in ("cat", "dog")} for place in (train, test))
    dataset = load_dataset(save_images(tmp_path, *trained, *tested))
    assert (listing(dataset), listing(dataset, "test"), dataset.notices) == (trained, tested, ())


def test_eval_beside_test_is_for_validation(tmp_path):
    dataset = load_dataset(save_images(tmp_path, "train/a/1.png", "train/b/1.png", "eval/a/1.png", "test/a/1.png"))
    assert (listing(dataset, "val"), listing(dataset, "test")) == ({"eval/a/1.png": "a"}, {"test/a/1.png": "a"})


@pytest.mark.parametrize("classes", [("freight_train", "test_tube"), ("invalid", "valid")])
def test_classes_that_only_sound_like_splits(tmp_path, classes):
    assert load_dataset(save_images(tmp_path, *(f"{name}/1.png" for name in classes))).class_names == classes


def test_such_classes_may_share_their_subfolders(tmp_path):
    classes = ("bullet_train", "goose", "test_tube")
    assert load_dataset(save_images(tmp_path, *(f"{name}/images/1.png" for name in classes))).class_names == classes


def test_classes_with_the_same_subfolders_are_pointed_out(tmp_path):
    save_images(tmp_path, "lernen/cat/1.png", "lernen/dog/1.png", "probe/cat/1.png", "probe/dog/1.png")
    assert "'lernen', 'probe', and not the subfolders" in load_dataset(tmp_path).notices[0]


def test_other_files_and_unlabelled_images_are_counted(tmp_path, capsys):
    save_images(tmp_path, "a/1.png", "b/1.png", "a/1.CR2", "b/raw/2.cr2", "b/1.mov", "b/Thumbs.db", "Unlabeled/1.png")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("a", "b")
    assert dataset.notices == (
        f"Left out 1 image(s) that have no class: 1 in {tmp_path / 'Unlabeled'}.",
        "Left out 3 file(s) of kinds that despur does not read: 2 .cr2, 1 .mov.",
    )
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("trains", [["train/1.png"], ["train/steam/1.png", "train/diesel/1.png"]])
def test_a_class_called_train(tmp_path, trains):
    save_images(tmp_path, "bus/1.png", "car/1.png", *trains)
    assert load_dataset(tmp_path).class_names == ("bus", "car", "train")


def test_images_outside_classes_and_splits_are_reported(tmp_path):
    save_images(tmp_path, "train/a/1.png", "train/b/1.png", "test/1.png", "extra/1.png")
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, dataset.test) == (("a", "b"), ())
    said = " ".join(dataset.notices)
    assert "extra" in said
    assert f"1 in {tmp_path / 'test'}" in said


def test_numbered_classes_are_in_order_and_can_be_given_words(tmp_path):
    save_images(tmp_path, "10/a.png", "2/a.png", "007/a.png")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("2", "007", "10")
    assert "words.csv" in words_notice(dataset)
    (tmp_path / "words.csv").write_text("Label;Words\n10;cat\n007;sports car\n")
    dataset = load_dataset(tmp_path)
    assert (dataset.class_words, words_notice(dataset)) == (("2", "sports car", "cat"), None)
    (tmp_path / "other.yaml").write_text("007: no\n")
    assert load_dataset(tmp_path, words=tmp_path / "other.yaml").class_words == ("2", "no", "10")
    (tmp_path / "typo.json").write_text('{"7": "spy"}')
    with pytest.raises(DespurError, match="names '7', which is no class"):
        load_dataset(tmp_path, words=tmp_path / "typo.json")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png"], "no class folders"),
        (["cat/a.png"], "only one class folder, 'cat'"),
        (["a/1.png", "b/1.png", "test/1.png"], "no train/"),
        (["train/a/1.png", "site2/a/1.png", "site3/a/1.png"], "could be splits or classes"),
        (["a/train/1.png", "a/test/1.png", "b/1.png"], "b has no train/"),
        (["annual_crop/1.png", "AnnualCrop/1.png"], "'annual_crop' is nearly 'AnnualCrop'"),
        (["train/sea lion/1.png", "train/Sea-Lion/1.png"], "'sea lion' is nearly 'Sea-Lion'"),
        (["cat/1.png", "dog/1.nef", "dog/2.NEF"], r"dog holds no images that despur reads, only 2 \.nef"),
        (["unzipped/cat/a.png", "unzipped/dog/a.png"], "give .*unzipped if"),
        (["cat/a.png", "dog/notes.txt"], "dog holds no images"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "test/c is not a class"),
        (["a/1.png", "b/1.png", "test/a/1.png", "test/b/1.png"], "no train/"),
        (["train/a/1.png", "val/a/1.png", "valid/a/1.png"], "both the val split"),
    ],
)
def test_bad_layouts_are_named(tmp_path, files, message):
    with pytest.raises(DespurError, match=message):
        load_dataset(save_images(tmp_path, *files))


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "does not exist"), ("a.zip", "Unpack"), ("a.png", "single"), ("a.xlsx", "as CSV")]
)
def test_other_paths_are_named(tmp_path, name, message):
    save_images(tmp_path, "a.zip", "a.png", "a.xlsx")
    with pytest.raises(DespurError, match=f"{name}.*{message}"):
        load_dataset(tmp_path / name)


def test_too_many_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("despur.data.class_names.MAX_CLASSES", 2)
    with pytest.raises(DespurError, match="3 classes, and the limit is 2"):
        load_dataset(save_images(tmp_path, "a/1.png", "b/1.png", "c/1.png"))


def test_find_images_is_absolute_and_sorted(tmp_path, monkeypatch):
    monkeypatch.chdir(save_images(tmp_path, "b.png", "a/z.jpeg"))
    assert find_images(".") == [str(tmp_path / "a/z.jpeg"), str(tmp_path / "b.png")]


def test_copies_of_training_images_are_reported_and_not_scored(tmp_path, capsys):
    save_images(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/new.png", "val/a/new.png")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "test/a/renamed.png")
    shutil.copy(tmp_path / "val/a/new.png", tmp_path / "test/a/selected-on.png")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "val/a/copy.png")
    dataset, overlaps = drop_overlap(load_dataset(tmp_path))
    assert (list(listing(dataset, "test")), list(listing(dataset, "val"))) == (["test/a/new.png"], ["val/a/new.png"])
    assert len(dataset.train) == 2
    assert overlaps[0][:2] == (str(tmp_path / "test/a/renamed.png"), str(tmp_path / "train/a/1.png"))
    assert "Not scored: 2 test" in capsys.readouterr().err
