import json
import shutil

import pytest
import typer
from image_trees import listing, save_images
from typer.testing import CliRunner

from despur.cli.data import check
from despur.compat.coop.data import load_shots
from despur.data.benchmarks import benchmarks, find_benchmark, load_benchmark
from despur.data.load import load_dataset
from despur.data.sampling import draw_shots, subsample_classes
from despur.errors import DespurError
from despur.files import read_yaml, shipped

# CoOp's DATASET.NAME, folder and image folder.
SPLIT_FILE_SETS = [
    ("Caltech101", "caltech-101", "101_ObjectCategories"),
    ("OxfordPets", "oxford_pets", "images"),
    ("StanfordCars", "stanford_cars", ""),
    ("OxfordFlowers", "oxford_flowers", "jpg"),
    ("Food101", "food-101", "images"),
    ("SUN397", "sun397", "SUN397"),
    ("UCF101", "ucf101", "UCF-101-midframes"),
    ("DescribableTextures", "dtd", "images"),
    ("EuroSAT", "eurosat", "2750"),
]
WORDNET_NAMES = "n01 crane\nn02 great white shark\nn03 crane\n"


def split_file_tree(root, name="EuroSAT", folder="eurosat", images="2750"):
    names = ["sea_lion", "b", "c"]
    splits = {
        split: [[f"cars_{place}/{split}{label}.jpg", label, names[label]] for label in (2, 0, 1)]
        for split, place in (("train", "train"), ("val", "train"), ("test", "test"))
    }
    save_images(root / folder / images, *(row[0] for rows in splits.values() for row in rows))
    (root / folder / f"split_zhou_{name}.json").write_text(json.dumps(splits))
    return root / folder


def run_check(*arguments):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(("name", "folder", "images"), SPLIT_FILE_SETS)
def test_split_file_layouts(tmp_path, name, folder, images):
    own = split_file_tree(tmp_path, name, folder, images)
    dataset = load_benchmark(name, tmp_path)
    assert (dataset.class_names[0], dataset.class_words[0]) == ("sea_lion", "sea lion")
    assert (dataset.test[0].path, dataset.test[0].label) == (str(own / images / "cars_test/test2.jpg"), 2)
    assert dataset == load_benchmark(find_benchmark(name).stem, own) == load_dataset(own)
    assert load_dataset(own.rename(tmp_path / "mine")).template == dataset.template


def test_aircraft_layout(tmp_path):
    own = save_images(tmp_path / "fgvc_aircraft", "images/001.jpg", "images/002.jpg")
    (own / "variants.txt").write_text("Boeing 717\nF/A-18\n")
    for split in ("train", "val", "test"):
        (own / f"images_variant_{split}.txt").write_text("001 F/A-18\r\n002 Boeing 717\r\n")
    dataset = load_benchmark("FGVCAircraft", tmp_path)
    assert listing(dataset, "val") == {"images/001.jpg": "F/A-18", "images/002.jpg": "Boeing 717"}
    assert dataset.class_prompts[1] == "a photo of a F/A-18, a type of aircraft."
    assert load_dataset(own) == dataset


def test_imagenet_layout(tmp_path):
    files = [f"images/{split}/n0{number}/x.JPEG" for split in ("train", "val") for number in (1, 2, 3)]
    own = save_images(tmp_path / "imagenet", *files)
    (own / "classnames.txt").write_text(WORDNET_NAMES)
    dataset = load_benchmark("imagenet", tmp_path)
    assert dataset.class_words == ("crane", "great white shark", "crane")
    assert listing(dataset, "test") == dict(zip(files[3:], ["crane", "great white shark", "crane (2)"], strict=True))
    assert (list(listing(dataset)), dataset.val) == (files[:3], ())
    assert load_dataset(own) == dataset


@pytest.mark.parametrize(
    ("name", "folder", "images", "classes"),
    [
        ("ImageNetV2", "imagenetv2", "imagenetv2-matched-frequency-format-val", ["0", "1", "2"]),
        ("ImageNetSketch", "imagenet-sketch", "images", ["n01", "n02", "n03"]),
        ("ImageNetA", "imagenet-adversarial", "imagenet-a", ["n01", "n02"]),
        ("ImageNetR", "imagenet-rendition", "imagenet-r", ["n01", "n02"]),
    ],
)
def test_imagenet_variant_layouts(tmp_path, name, folder, images, classes):
    files = [f"{images}/{each}/x.jpg" for each in classes]
    own = save_images(tmp_path / folder, *files, f"{images}/README.txt")
    (own / "classnames.txt").write_text(WORDNET_NAMES)
    dataset = load_benchmark(name, tmp_path)
    assert listing(dataset, "test") == dict(zip(files, ["crane", "great white shark", "crane (2)"], strict=False))
    assert len(dataset.class_names) == len(classes)
    assert load_dataset(own, for_training=False) == dataset


def test_every_benchmark_has_a_config():
    configs = {path.stem: read_yaml(path)["DATASET"]["NAME"] for path in (shipped("configs") / "datasets").iterdir()}
    assert configs == {each.stem: each.name for each in benchmarks()}
    assert len(configs) == 15


def test_mistakes_are_named(tmp_path):
    own = split_file_tree(tmp_path)
    with pytest.raises(DespurError, match="holds whole datasets"):
        load_dataset(tmp_path)
    with pytest.raises(DespurError, match=r"'mnist' is not a known dataset.*eurosat"):
        load_benchmark("mnist", tmp_path)
    (own / "split_zhou_EuroSAT.json").write_text('{"train": []}')
    with pytest.raises(DespurError, match="must hold train, val and test"):
        load_dataset(own)
    (own / "split_zhou_EuroSAT.json").unlink()
    with pytest.raises(DespurError, match=r"split_zhou_EuroSAT\.json is missing\. Download it from https"):
        load_dataset(own)


def test_own_class_folders_may_have_a_benchmarks_name(tmp_path):
    assert load_dataset(save_images(tmp_path / "eurosat", "a/1.png", "b/1.png")).class_names == ("a", "b")


def test_the_coop_commands_keep_an_image_with_two_labels(tmp_path):
    own = split_file_tree(tmp_path)
    whole = load_dataset(own)
    shutil.copy(whole.test[0].path, whole.test[1].path)
    assert load_shots("", str(own), None, 1, "all") == load_shots("eurosat", str(tmp_path), None, 1, "all") == whole
    assert load_dataset(own).test == whole.test[2:]


def test_base_and_new_classes(tmp_path):
    dataset = load_dataset(split_file_tree(tmp_path))
    base, new = subsample_classes(dataset, "base"), subsample_classes(dataset, "new")
    assert (base.class_names, new.class_names) == (("sea_lion", "b"), ("c",))
    assert listing(new, "test") == {"2750/cars_test/test2.jpg": "c"}
    assert draw_shots(dataset, 16, seed=0) == dataset


@pytest.mark.parametrize(("name", "folder", "images"), [SPLIT_FILE_SETS[0], SPLIT_FILE_SETS[-1]])
def test_draws_equal_coops(tmp_path, real_data, name, folder, images):
    (tmp_path / folder / images).mkdir(parents=True)
    shutil.copy(real_data / f"splits/split_zhou_{name}.json", tmp_path / folder)
    dataset = load_benchmark(name, tmp_path)
    expected = json.loads((real_data / "splits/expected_16_shots.json").read_text())[name.lower()]
    for seed in (1, 2, 3):
        drawn = draw_shots(dataset, 16, seed)
        assert list(listing(drawn)) == [f"{images}/{path}" for path in expected[str(seed)]]
        assert len(drawn.val) == 4 * len(dataset.class_names)


def test_check_says_what_is_missing_and_where_to_get_it(tmp_path):
    own = split_file_tree(tmp_path)
    result = run_check(tmp_path)
    assert (result.exit_code, "train: 3 images" in result.stdout, "oxford_pets" in result.stdout) == (0, True, True)
    (own / "2750/cars_test/test0.jpg").unlink()
    result = run_check(own, "--quick")
    assert (result.exit_code, "test0.jpg is missing" in result.stdout, "EuroSAT.zip" in result.stdout) == (
        1,
        True,
        True,
    )
    result = run_check(tmp_path, "--dataset", "dtd")
    assert (result.exit_code, result.stdout.count("https://")) == (1, 2)


def test_check_lists_every_broken_image_as_plain_text(tmp_path):
    save_images(tmp_path, "a/1.png", "b\x1b[2J/1.png")
    assert run_check(tmp_path).stdout.endswith("No problems.\n")
    for name in ("a/empty.jpg", "b\x1b[2J/empty.png"):
        (tmp_path / name).touch()
    result = run_check(tmp_path)
    assert (result.exit_code, result.stdout.count("is damaged"), "\x1b" in result.stdout) == (1, 2, False)


def test_no_dataset_is_sent_for_at_an_address_known_to_be_dead():
    sources = " ".join(source for benchmark in benchmarks() for source in benchmark.needs.values())
    assert not [host for host in ("ai.stanford.edu", "vision.princeton.edu", "madm.dfki.de") if host in sources]
