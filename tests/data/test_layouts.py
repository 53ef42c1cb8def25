import json

import pytest
from image_trees import listing, save_all, save_images, texture

import despur
from despur.data.layouts import LAYOUTS
from despur.data.load import load_dataset


@pytest.fixture(autouse=True)
def only_despurs_layouts_afterwards():
    own = set(LAYOUTS)
    yield
    for name in set(LAYOUTS) - own:
        del LAYOUTS._parts[name]


def read_manifest(path, subject):
    if not (path / "manifest.json").is_file():
        return None
    rows = json.loads((path / "manifest.json").read_text())
    names = sorted({row["kind"] for row in rows})
    samples = [despur.Sample(row["file"], names.index(row["kind"]), columns=[row["site"]]) for row in rows]
    return despur.Dataset(path, names, names, samples, columns=["site"])


def test_a_layout_from_outside_the_package_is_scanned(tmp_path, tiny_clip):
    rows = [{"file": f"{n % 3}/{n}.png", "kind": ["ant", "bee"][n % 2], "site": "xy"[n % 2]} for n in range(40)]
    save_all(tmp_path, {row["file"]: texture(seed, (32, 32)) for seed, row in enumerate(rows)})
    (tmp_path / "manifest.json").write_text(json.dumps(rows))
    assert load_dataset(tmp_path).class_names == ("0", "1", "2")
    despur.register_layout("manifest")(read_manifest)
    result = despur.scan(tmp_path, backbone=str(tiny_clip), object_backbone="none")
    assert (result.results["classes"], result.results["training_images"]) == (["ant", "bee"], 40)
    assert {finding["suspect"]: finding["grade"] for finding in result.findings}["site"] == "confounded"


def test_other_paths_go_on_to_despurs_layouts(tmp_path):
    despur.register_layout("manifest")(read_manifest)
    assert listing(load_dataset(save_images(tmp_path, "a/1.png", "b/2.png"))) == {"a/1.png": "a", "b/2.png": "b"}


def test_a_layouts_slips_are_named(tmp_path):
    with pytest.raises(despur.DespurError, match="data layout named 'table' already"):
        despur.register_layout("table")(read_manifest)
    with pytest.raises(despur.DespurError, match="needs a name"):
        despur.register_layout(read_manifest)
    despur.register_layout("rows")(lambda path, subject: [])
    with pytest.raises(despur.DespurError, match=r"layout 'rows' read from .* is a list"):
        load_dataset(tmp_path)
