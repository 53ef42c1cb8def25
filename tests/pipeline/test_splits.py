import shutil

from despur.data.load import load_dataset
from despur.pipeline.splits import split_dataset
from image_trees import save_images


def test_copies_share_a_unit(tmp_path):
    save_images(tmp_path, *(f"{name}/{number}.png" for name in "ab" for number in range(5)))
    shutil.copy(tmp_path / "a/0.png", tmp_path / "a/again.png")
    split = split_dataset(load_dataset(tmp_path), None, 0)
    assert (len(split.units), len(set(split.units))) == (11, 10)
