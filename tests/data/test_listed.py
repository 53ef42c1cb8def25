import os
import sys
from collections import Counter

import pytest
from image_trees import listing, save_images

from despur.data.load import load_dataset
from despur.errors import DespurError
from despur.shortcuts.groups.file import read_groups, write_groups

CLEAN = "path,label,split,group\nim/a.png,NA,train,land\nim/é.png,007,train,water\nim/c.png,None,train,water\nim/d.png,NA,test,land\n"  # noqa: E501


@pytest.fixture
def load(tmp_path):
    save_images(tmp_path, "im/a.png", "im/é.png", "im/c.png", "im/d.png")

    def load(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return load_dataset(tmp_path / "list.csv")

    return load


def test_labels_stay_as_typed(load):
    dataset = load(CLEAN)
    assert listing(dataset) == {"im/a.png": "NA", "im/é.png": "007", "im/c.png": "None"}
    assert listing(dataset, "test") == {"im/d.png": "NA"}
    assert [sample.group for sample in dataset.train] == ["land", "water", "water"]


@pytest.mark.parametrize(
    "text",
    [
        *[CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")],
        *[CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n", "\n,,,\n")],
        "My photos, 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label,split,group", "File Name,Class,SPLIT,Group"),
        CLEAN.replace("train", "Training"),
        CLEAN.replace("None,train,water", "None,train,Water"),
        CLEAN.replace("im/", ".\\im\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("007", '"007"'),
        CLEAN + CLEAN,
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_variants_give_the_clean_result(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_give_the_clean_result(load, encoding):
    assert load(CLEAN, encoding) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'path'"),
        ("path,kind\nim/a.png,x\n", "no column 'label'"),
        ("path,label\n", "no rows"),
        ("path,label,label\nim/a.png,x,y\n", "two columns called 'label'"),
        ("path,class,category\nim/a.png,x,u\nim/c.png,y,u\n", "'class', 'category' could be the label"),
        ("path,label\nim/a.png,cat\nim/c.png,cat\0\n", "is nearly 'cat'"),
        ("path,label\nim/a.png,1\nim/c.png,1.0\n", "'1.0' is nearly '1'"),
        ("path,label,a,b\nim/a.png,x,train,test\nim/c.png,y,test,train\n", "'a', 'b' could be the split"),
        ("path,label,partition\nim/a.png,x,0\nim/c.png,y,1\n", "line 2: the split is '0'"),
        ("path,label,use\nim/a.png,x,train\nim/c.png,y,test\nim/d.png,y,\n", "line 4: the split is ''"),
        ("path,label,is_valid\nim/a.png,x,1\nim/c.png,y,1\nim/d.png,y,0\n", "'is_valid' marks most rows"),
        (CLEAN.replace("c.png", "x.png").replace("d.png", "y.png"), "line 4: .*nor for 1 later row"),
        ("path,label\nim/a.png,x\n", "only one class"),
        ("path,label\nim/a.png,Cat\nim/c.png,cat\n", "line 3: the label 'cat' is nearly 'Cat'"),
        ("path,label\nim/a.png,x\nim/c.png,cat, tabby\n", "line 3 has more cells"),
        ("path,label,\nim/a.png,x,\nim/c.png,cat, tabby\n", "line 3 has more cells"),
        ('path,label\nim/a.png,x\nim/c.png,"cat\nim/d.png,dog\n', "line 3.*never closed"),
        (CLEAN.replace("007", ""), "line 3 has no label"),
        (CLEAN.replace("007", "x" * 1001), "line 3.*limit is 1,000"),
        (CLEAN.replace("c.png", "gone.png"), "line 4: there is no file 'im/gone.png'"),
        (CLEAN.replace("test", "2"), "line 5: the split is '2'"),
        (CLEAN.replace("None,train,water", "None,train,"), "line 4 has no group"),
        (CLEAN.replace("None,train", "None,test"), "no training image of 'None'"),
        (CLEAN + "im/a.png,NA,train,water\n", "line 6 lists .* again"),
    ],
)
def test_ambiguous_files_name_the_cause(load, text, message):
    with pytest.raises(DespurError, match=f"list.csv.*{message}"):
        load(text)


@pytest.mark.parametrize(("label", "encoding", "read"), [("pré", "cp1252", "pré"), ("čáp", "cp1250", "èáp")])
def test_an_assumed_code_page_is_shown_with_the_labels(load, capsys, label, encoding, read):
    dataset = load(f"path,label\nim/a.png,{label}\nim/c.png,x\n", encoding)
    assert set(dataset.class_names) == {read, "x"}
    assert "code page 1252" in dataset.notices[0]
    assert "save it as UTF-8" in dataset.notices[0]
    assert dataset.notices[1] == f"The labels read as {read!r}, 'x'."
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("heading", "train", "test"),
    [
        ("subset", "train", "test"),
        ("Usage", "Training", "PrivateTest"),
        ("group", "train", "holdout"),
        ("is_train", "1", "0"),
        ("isTest", "False", "True"),
    ],
)
def test_a_split_under_any_heading(load, heading, train, test):
    dataset = load(f"path,label,{heading}\nim/a.png,x,{train}\nim/c.png,y,{train}\nim/d.png,y,{test}\n")
    assert (list(listing(dataset)), listing(dataset, "test")) == (["im/a.png", "im/c.png"], {"im/d.png": "y"})
    assert (dataset.columns, dataset.train[0].group) == ((), None)
    assert repr(heading) in dataset.notices[0]


def test_a_column_that_merely_mentions_a_train(load):
    dataset = load("path,label,vehicle\nim/a.png,x,train\nim/c.png,y,bus\n")
    assert (len(dataset.train), dataset.columns) == (2, ("vehicle",))


def test_paths_into_split_folders_are_a_split(load, tmp_path):
    save_images(tmp_path, "d/train/1.png", "d/train/2.png", "d/test/3.png")
    dataset = load("path,label\nd/train/1.png,x\nd/train/2.png,y\nd/test/3.png,x\n")
    assert (len(dataset.train), listing(dataset, "test")) == (2, {"d/test/3.png": "x"})


def test_images_beside_the_listed_ones_are_counted(load, tmp_path):
    dataset = load("path,label\nim/a.png,x\nim/c.png,y\n")
    assert dataset.notices == (f"Left out 2 image(s) that no row labels: 2 in {tmp_path / 'im'}.",)


def test_the_lesion_stands_in_for_an_unknown_patient(load):
    rows = "im/a.png,x,L1,P01,yes\nim/c.png,y,L2,p01,no\nim/d.png,x,L3,NA,no\n"
    dataset = load("path,label,lesion_id,PatientID,case\n" + rows)
    assert [sample.subject for sample in dataset.train] == ["P01", "P01", "lesion_id L3"]
    assert dataset.columns == ("case",)


def test_what_a_spreadsheet_leaves_among_numbers(load):
    dataset = load("path,label,subject_id\nim/a.png,0,7\nim/c.png,1,7.0\nim/d.png,#N/A,8\n")
    assert [sample.subject for sample in dataset.train] == ["7", "7", "8"]
    assert "'#N/A' stands among numbers" in dataset.notices[0]


def test_other_columns_and_the_subject(load, tmp_path):
    dataset = load("Site,path,label,Patient ID,visit\nnorth,im/a.png,x,p1,v1\nsouth,im/c.png,y,,v2\n")
    assert dataset.columns == ("Site", "visit")
    assert [(each.columns, each.subject) for each in dataset.train] == [
        (("north", "v1"), "p1"),
        (("south", "v2"), None),
    ]
    by_visit = load_dataset(tmp_path / "list.csv", subject="Visit")
    assert (by_visit.columns, by_visit.train[1].subject) == (("Site", "Patient ID"), "v2")
    with pytest.raises(DespurError, match="no column 'ward'"):
        load_dataset(tmp_path / "list.csv", subject="ward")


def test_waterbirds_layout(tmp_path):
    save_images(tmp_path, "001.Gull/a.jpg", "002.Wren/b.jpg", "002.Wren/c.jpg")
    rows = "1,001.Gull/a.jpg,1,0,0,x\n2,002.Wren/b.jpg,0,0,1,x\n3,002.Wren/c.jpg,0,2,0,x\n"
    (tmp_path / "metadata.csv").write_text("img_id,img_filename,y,split,place,place_filename\n" + rows)
    dataset = load_dataset(tmp_path)
    assert listing(dataset) == {"001.Gull/a.jpg": "waterbird", "002.Wren/b.jpg": "landbird"}
    assert [sample.group for sample in dataset.train + dataset.test] == ["land", "water", "land"]
    assert load_dataset(tmp_path / "metadata.csv") == dataset


def test_real_waterbirds_has_the_published_group_sizes(real_data):
    train = load_dataset(real_data / "waterbirds").train
    sizes = Counter((sample.label, sample.group) for sample in train)
    assert sizes == {(0, "land"): 3498, (0, "water"): 184, (1, "land"): 56, (1, "water"): 1057}


def test_groups_file_survives_editing(load, tmp_path):
    dataset, path = load(CLEAN), tmp_path / "run/groups.csv"
    write_groups(path, dataset, dataset.train, ["=sea", "sky", "sky"], {"score": [-0.5, 1, 2]})
    header, *rows = path.read_text().splitlines()
    assert (header, rows[0]) == ("path,label,group,score", "im/a.png,NA,'=sea,-0.5")
    path.write_text("\r\n".join([header, rows[2].replace("sky", "grass"), rows[1], rows[0]]).replace(",", ";"))
    assert read_groups(path, dataset, dataset.train) == ["=sea", "sky", "grass"]
    with pytest.raises(DespurError, match=r"no row for .*d\.png"):
        read_groups(path, dataset, dataset.test)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_groups_file_with_a_name_that_is_not_utf8(tmp_path):
    save_images(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "a/1.png").rename(tmp_path / os.fsdecode(b"a/caf\xe9.png"))
    dataset = load_dataset(tmp_path)
    write_groups(tmp_path / "groups.csv", dataset, dataset.train, ["x", "y"])
    assert read_groups(tmp_path / "groups.csv", dataset, dataset.train) == ["x", "y"]
