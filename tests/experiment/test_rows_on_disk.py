"""Features that are too many for memory give what they give in memory."""

import shutil

import pytest
import torch

import despur
from despur import rows
from despur.backbone import cache


def leave_on_disk(monkeypatch):
    monkeypatch.setattr(rows, "MOST_BYTES_HELD", 0)
    monkeypatch.setattr(cache, "MOST_BYTES_HELD", 0)
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 16)


def test_lazy_rows_behave_as_their_tensor(monkeypatch):
    leave_on_disk(monkeypatch)
    matrix, chosen = torch.randn(30, 5, generator=torch.Generator().manual_seed(0)), torch.tensor([29, 3, 3, 17])
    lazy = rows.held_if_small(matrix.__getitem__, 30, 5)
    assert isinstance(lazy, rows.LazyRows)
    for index in (chosen, [4, 2], slice(None), slice(0), slice(25, 99), slice(None, None, 4)):
        assert torch.equal(lazy[index], matrix[index])
    assert torch.allclose(lazy @ matrix.T, matrix @ matrix.T, atol=1e-5)
    assert torch.equal(torch.cat(list(rows.first_rows(lazy, 20).split(100))), matrix[:20])
    left, right = rows.split_columns(lazy, [2, 3])
    assert torch.equal(rows.side_by_side([right, left], chosen)[:], matrix[chosen].roll(3, 1))


@pytest.mark.parametrize("groups", ["attributes", "blur-flip"])
def test_a_run_is_the_same(out, photos, tiny_clip, tiny_dino, tmp_path, monkeypatch, groups):
    def outcome(folder):
        backbones = {"backbone": str(tiny_clip), "object_backbone": str(tiny_dino), "precision": "fp32"}
        result = despur.run(photos, folder, intervention="full", groups=groups, **backbones)
        return result, [each.confidence for each in sorted(despur.load(folder).predict(photos, top_k=3))]

    held, expected = outcome(shutil.copytree(out, tmp_path / "held"))
    leave_on_disk(monkeypatch)
    read, predicted = outcome(out)
    assert [(each["suspect"], each["grade"]) for each in read.findings] == [
        (each["suspect"], each["grade"]) for each in held.findings
    ]
    assert read.results["recipe"] == held.results["recipe"]
    assert predicted == pytest.approx(expected, abs=0.01)


def test_rows_that_the_cache_has_no_room_for_are_not_encoded_on_every_pass(encoder, photos, tmp_path, monkeypatch):
    leave_on_disk(monkeypatch)
    monkeypatch.setenv("DESPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DESPUR_CACHE_LIMIT", "0")
    monkeypatch.setattr(cache, "_MAX_BYTES_IN_MEMORY", -1)
    features = encoder.many_features([str(path) for path in photos.glob("*/*.png")])
    assert torch.equal(features[:], features[:])
    assert encoder.encoded_count == len(features) == 30
