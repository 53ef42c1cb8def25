"""A notebook makes call after call, and each loads gigabytes of weights, perhaps onto a GPU."""

import gc

import pytest
from spots import draw_spots, preprocess, spots_model

import despur
from despur.backbone.clip import Backbone

CALLS = {
    "scan": lambda data, **options: despur.scan(data, **options),
    "run": lambda data, **options: despur.run(data, data.parent.with_name("out"), **options),
    "audit": lambda data, **options: despur.audit(data, model=spots_model(2), preprocess=preprocess, **options),
    "repair": lambda data, **options: despur.repair(spots_model(2), data, preprocess=preprocess, **options),
}


def backbone_count():
    return sum(type(each) is Backbone for each in gc.get_objects())


@pytest.mark.parametrize("call", CALLS)
def test_a_call_frees_its_backbone_without_waiting_for_a_collection(call, tmp_path, tiny_clip):
    (tmp_path / "spots").mkdir()
    data = draw_spots(tmp_path / "spots", {"train": (90, 10), "test": (20, 20)})
    gc.collect()
    before = backbone_count()
    gc.disable()
    try:
        result = CALLS[call](data, backbone=str(tiny_clip), precision="fp32")
        assert result.findings
        assert backbone_count() == before
    finally:
        gc.enable()
