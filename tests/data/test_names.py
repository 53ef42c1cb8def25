from pathlib import PureWindowsPath
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_trees import save_images

from despur.names import Spellings, folder_name, is_meaningless, latex_text, name_to_words, unique_names
from despur.shortcuts.pseudo.folder import attribute_folder, pseudo_images

AWKWARD = ["..", "../x", "a/b", "a%2Fb", "F/A-18", "C:\\x", "CON", "nul.txt", "end.", " pad ", ".hidden", "Cat", "cat"]
LONG = ["x" * 500, "x" * 501, "猫" * 500]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("03_sea_lion", "sea lion"),
        ("1 - cats", "cats"),
        ("AnnualCrop", "Annual Crop"),
        *[(name, name) for name in ("2012 Audi", "3-wheeler", "737-800", "iPhone", "McLaren", "1.5 litre", "007", "_")],
    ],
)
def test_words_from_folder_names(name, words):
    assert name_to_words(name) == words


def test_codes_are_meaningless():
    assert all(map(is_meaningless, ["0", "n0144", "class 3", "-1"]))
    assert not any(map(is_meaningless, ["cat", "Boeing 717", "猫"]))


def test_spellings_are_matched_only_where_clear():
    spellings = Spellings(["sea_lion", "1", "Cat", "cat"])
    assert [spellings.find(text) for text in ("Sea-Lion", "-1", "cat", "CAT")] == ["sea_lion", None, "cat", None]


def test_unique_names():
    assert unique_names(["crane", "hen", "crane"]) == ("crane", "hen", "crane (2)")


@settings(max_examples=200)
@given(st.text(min_size=1) | st.sampled_from(AWKWARD + LONG))
def test_a_folder_name_is_one_safe_part_that_maps_back(text):
    name = folder_name(text)
    assert PureWindowsPath(name).parts == (name,)
    assert name.split(".")[0].upper() not in ("", "CON", "NUL")
    assert name == name.rstrip(". ")
    assert len(name.encode()) <= 100
    assert unquote(name) == text or "~" in name


def test_awkward_names_keep_their_own_images(tmp_path):
    pairs = [pair for text in AWKWARD + LONG for pair in ((text, "sky"), ("plane", text))]
    folders = [save_images(attribute_folder(tmp_path, *pair), "0.jpg") for pair in pairs]
    assert len({str(folder).casefold() for folder in folders}) == len(pairs)
    for pair, folder in zip(pairs, folders, strict=True):
        assert folder.resolve().parents[1] == tmp_path
        assert pseudo_images(tmp_path, *pair) == [str(folder / "0.jpg")]


def test_hand_made_folders_are_found(tmp_path):
    save_images(tmp_path, "Sea_Lion/Blue-Sky/a.PNG", "F_A-18/runway/b.jpg", "crane/mud/c.jpg")
    assert pseudo_images(tmp_path, "sea lion", "blue sky") == [str(tmp_path / "Sea_Lion/Blue-Sky/a.PNG")]
    assert pseudo_images(tmp_path, "F/A-18", "runway") == [str(tmp_path / "F_A-18/runway/b.jpg")]
    assert pseudo_images(tmp_path, "crane (2)", "mud") == [str(tmp_path / "crane/mud/c.jpg")]
    assert pseudo_images(tmp_path, "sea lion", "rocks") == pseudo_images(tmp_path / "gone", "a", "b") == []
    assert attribute_folder(tmp_path, "Annual Crop", "dry soil") == tmp_path / "Annual Crop/dry soil"


def test_latex_text():
    assert latex_text("a_b & 5%\n\\input{x}") == r"a\_b \& 5\% \textbackslash{}input\{x\}"
