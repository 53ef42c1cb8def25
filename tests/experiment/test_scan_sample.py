import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from coop_runs import python
from PIL import Image

import despur
from despur.experiment import scan_sample
from despur.shortcuts.harm import Harm


@pytest.fixture
def large(tmp_path, monkeypatch):
    """240 ducks and 60 owls. Every owl but one is from York, and the first sample takes 40 images."""
    monkeypatch.setattr(scan_sample, "_FIRST_SIZE", 40)
    monkeypatch.setattr(scan_sample, "_FIRST_PER_CLASS", 1)
    noise, rows = np.random.default_rng(1), ["path,label,site"]
    for number in range(300):
        is_owl = number >= 240
        Image.fromarray(noise.integers(0, 255, (24, 24, 3), dtype=np.uint8)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{'owl' if is_owl else 'duck'},{'York' if number > 240 else 'Leeds'}")
    (tmp_path / "all.csv").write_text("\n".join(rows))
    return tmp_path / "all.csv"


def test_a_scan_encodes_a_sample_and_takes_columns_from_every_row(large, tiny_clip, tmp_path, capsys):
    sampled = despur.scan(large, tmp_path / "out", backbone=tiny_clip)
    looked_at = sampled.results["images_looked_at"]
    assert (sampled.results["training_images"], looked_at) in ((300, 80), (300, 160))
    assert f"A sample of {looked_at} of the 300 images" in (tmp_path / "out/report.html").read_text()
    labels = Counter(line.split(",")[1] for line in (tmp_path / "out/groups.csv").read_text().splitlines()[1:])
    assert labels["owl"] == min(looked_at // 2, 60)

    whole = despur.scan(large, backbone=tiny_clip, all=True)
    assert whole.results["images_looked_at"] == 300
    assert whole.encoded_images >= 300 - looked_at
    for result in (sampled, whole):
        (site,) = (each for each in result.findings if each["suspect"] == "site")
        assert (site["grade"], site["images"], site["against"]) == ("confounded", 300, 1)

    capsys.readouterr()
    assert despur.scan(large, tmp_path / "out", backbone=tiny_clip).results == sampled.results
    assert "suspects" not in capsys.readouterr().err


def finding(name, grade, gain=0.0, p_value=0.5, strength=0.3):
    return SimpleNamespace(
        name=name, grade=grade, harm=Harm(0.5, 0.5 + gain, p_value), link=SimpleNamespace(strength=strength)
    )


@pytest.mark.parametrize(
    ("first", "second", "settled"),
    [
        ([finding("sex", "harmful")], [finding("sex", "harmful"), finding("hat", "linked")], 20),
        ([], [], 20),
        ([finding("sex", "linked")], [finding("sex", "harmful")], 40),
        ([], [finding("hat", "linked", strength=0.6)], 40),
        # z = 1.28 would be 1.81 in twice the images, and z = 0.84 only 1.19.
        ([finding("hat", "linked")], [finding("hat", "linked", gain=0.03, p_value=0.1)], 40),
        ([finding("hat", "linked")], [finding("hat", "linked", gain=0.03, p_value=0.2)], 20),
    ],
)
def test_sampling_stops_only_when_grades_repeat_and_no_harm_is_in_sight(first, second, settled):
    assert scan_sample.settled_size([10, 20, 40], {10: first, 20: second}.get) == settled


def test_two_processes_give_the_findings_and_the_model_of_one(photos, tiny_clip, tmp_path):
    options = {"backbone": str(tiny_clip), "precision": "fp32", "device": "cpu"}
    driver = tmp_path / "driver.py"
    driver.write_text(
        f"import despur\nassert despur.scan({str(photos)!r}, **{options}).findings\n"
        f"despur.run({str(photos)!r}, {str(tmp_path / 'two')!r}, **{options})\n"
    )
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2
    python(*launch, driver, DESPUR_CACHE=tmp_path / "cold")
    one, two = (
        despur.run(photos, tmp_path / "one", **options).results,
        json.loads((tmp_path / "two/results.json").read_text()),
    )
    assert [(each["suspect"], each["grade"]) for each in two["findings"]] == [
        (each["suspect"], each["grade"]) for each in one["findings"]
    ]
    assert (two["recipe"], two["models"]) == (one["recipe"], one["models"])
