import csv
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from despur.data.tables import read_table, write_table
from despur.errors import DespurError
from despur.files import read_json, read_text, read_yaml
from despur.shortcuts.attributes.files import read_attributes

TEXTS = st.text(min_size=1) | st.text("'\"=+-@ ,;\t\r\n1a", min_size=1)


@settings(max_examples=200)
@given(st.lists(TEXTS, min_size=1, max_size=4))
@example(["=1+1", "-1", "' a", "'=x", "👩‍💻 ✅", "label"])
def test_a_written_table_reads_back_and_holds_no_formula(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    write_table(path, ["path", "label"], [(f"{number}.jpg", label) for number, label in enumerate(labels)])
    assert [row.cells["label"] for row in read_table(path, ["path", "label"])] == labels
    with path.open(newline="", encoding="utf-8") as file:
        for _, cell in csv.reader(file):
            assert not cell.lstrip().startswith(("=", "+", "-", "@")) or float(cell) is not None


@pytest.mark.parametrize("word", ["piña", "crème brûlée", "Bär", "maçã", "Wilson\u2019s"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_files_are_not_garbled(tmp_path, word, encoding):
    (tmp_path / "a").write_bytes(f"a.jpg,{word}\n".encode(encoding))
    assert read_text(tmp_path / "a") == f"a.jpg,{word}\n"


@pytest.mark.parametrize(("word", "encoding"), [("кошка", "cp1251"), ("ねこ", "shift_jis"), ("猫咪", "gbk")])
def test_other_code_pages_are_shown_as_read(tmp_path, capsys, word, encoding):
    (tmp_path / "a").write_bytes(f"a.jpg,{word}\n".encode(encoding))
    read = read_text(tmp_path / "a")[6:-1]
    assert f"1252 (Western Windows) was assumed, which gives {read!r}. If that is wrong" in capsys.readouterr().err


def test_text_in_no_known_encoding_is_refused(tmp_path):
    (tmp_path / "a").write_bytes("a.jpg,ťuhýk\n".encode("cp1250"))
    with pytest.raises(DespurError, match="Save it as UTF-8"):
        read_text(tmp_path / "a")


@given(st.dictionaries(TEXTS, st.lists(TEXTS | st.sampled_from(["a,]", "http://x", "#1", '\\",}']))), st.booleans())
def test_valid_json_is_read_unchanged(tmp_path_factory, value, ascii_only):
    path = tmp_path_factory.getbasetemp() / "value.json"
    path.write_text(json.dumps(value, ensure_ascii=ascii_only), encoding="utf-8")
    assert read_json(path) == value


def test_yaml_has_types_unless_asked_not_to(tmp_path):
    (tmp_path / "a.yaml").write_text("a: 007\nb: no\n")
    assert read_yaml(tmp_path / "a.yaml", as_typed=True) == {"a": "007", "b": "no"}
    assert read_yaml(tmp_path / "a.yaml") == {"a": 7, "b": False}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"F/A-18": ["blue sky", "runway"], "sea_lion": ["no"], "007": [], "other": ["x"]}'),
        ("a.json", '\ufeff// mine\r\n{"f/a-18": [" blue  sky", "runway", "Runway",], "Sea Lion": "no", "007": null,}'),
        ("a.yaml", "F/A-18: [blue sky, runway]\nsea_lion: no\n'007': null\n"),
        ("a.YML", "F/A-18:\n  - blue sky\n  - runway\nsea_lion: [no]\n007:\n"),
    ],
)
def test_attribute_files_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    expected = {"F/A-18": ["blue sky", "runway"], "sea_lion": ["no"], "007": []}
    assert read_attributes(tmp_path / name, list(expected)) == expected


def test_classes_with_one_name_share_attributes_unless_told_apart(tmp_path):
    (tmp_path / "a.json").write_text('{"crane": ["a"], "maillot": ["b"], "maillot (2)": ["c"], "A": ["d"], "a": ["e"]}')
    found = read_attributes(tmp_path / "a.json", ["crane", "crane (2)", "maillot", "maillot (2)", "A", "a"])
    assert list(found.values()) == [["a"], ["a"], ["b"], ["c"], ["d"], ["e"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"dog": []}', "lacks the class 'cat'"),
        ("a.json", '["cat"]', "does not map names"),
        ("a.json", '{"cat": "sofa, bed"}', "not a list of texts"),
        ("a.json", '{"cat": [{"sofa": 1}]}', "not a list of texts"),
        ("a.json", '{"cat": ["a"], "cat": ["b"]}', "'cat' twice"),
        ("a.json", '{\n"cat": [“sofa”]}', "line 2.*straight double quotes"),
        ("a.json", json.dumps({"cat": ["x" * 1001]}), "limit is 1,000"),
        ("a.json", json.dumps({"cat": [str(number) for number in range(100_001)]}), "limit is 100,000"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.yaml", "cat: [a]\ncat: [b]\n", "'cat' twice"),
        ("a.yaml", "cat:\n\t- a\n", "line 2"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_attribute_files_name_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(DespurError, match=f"{name}.*{message}"):
        read_attributes(tmp_path / name, ["cat"])
