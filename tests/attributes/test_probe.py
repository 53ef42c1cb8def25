import math

import pytest
import torch
from torch.nn import functional

from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.shortcuts.attributes.probe import concept_probe, gamma_rule, spurious_correlation_ratio
from despur.shortcuts.attributes.spurious import SpuriousAttributes, read_spurious, weights_path
from despur.shortcuts.attributes.vocabulary import load_vocabulary, propose_attributes

WEIGHTS = {"beak": 0.9, "wings": 0.3, "water": 0.6, "boat": 0.3, "sand": 0.1, "trees": -0.4}


def test_gamma_is_the_least_core_weight():
    assert gamma_rule(WEIGHTS, ["beak", "wings"], ["sand", "boat", "trees", "water"]) == ["water", "boat"]
    assert gamma_rule(WEIGHTS, ["beak"], ["water", "boat"]) == []
    assert gamma_rule(WEIGHTS, [], ["water"]) == []


def test_scr_is_the_spurious_share_of_positive_weight():
    assert spurious_correlation_ratio(WEIGHTS, ["water", "boat"]) == pytest.approx(0.9 / 2.2)
    assert spurious_correlation_ratio({"trees": -1.0}, ["trees"]) == 0


@pytest.mark.parametrize("attributes", [5, 40])
def test_the_probe_equals_one_fitted_on_the_scores_themselves(attributes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 60 + [1] * 25 + [2] * 5)
    features = torch.randn(90, 12, generator=generator) + torch.randn(3, 12, generator=generator)[labels]
    vectors = torch.randn(attributes, 12, generator=generator)
    scores = (features @ vectors.T).double()
    scores = (scores - scores.mean(0)) / scores.std(0, correction=0) / math.sqrt(attributes)
    probe = torch.nn.Linear(attributes, 3).double()
    descent = torch.optim.SGD(probe.parameters(), lr=1.0, momentum=0.9)
    for _ in range(400):
        descent.zero_grad()
        loss = functional.cross_entropy(probe(scores), labels, weight=1 / labels.bincount().double())
        (loss + 0.05 / 3 / 2 * probe.weight.square().sum()).backward()
        descent.step()
    torch.testing.assert_close(concept_probe(features, labels, vectors, 3), probe.weight.float(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("classes", "fraction", "count"), [(30, 0.1, 3), (31, 0.1, 4), (2, 0.1, 1), (5, 0, 1), (5, 1, 5)]
)
def test_the_highest_ratios_are_shielded(classes, fraction, count):
    names = [f"class {number}" for number in range(classes)]
    findings = SpuriousAttributes(
        {name: ["water"] for name in names}, {name: (n + 1) / 100 for n, name in enumerate(names)}
    )
    assert findings.shielded_classes(fraction) == names[::-1][:count]


def test_a_class_without_images_gives_its_place_to_the_next_and_no_more_are_tried():
    ratios, asked = {"a": 0.1, "b": 0.4, "c": 0.3, "d": 0.2}, []
    findings = SpuriousAttributes({name: ["water"] for name in ratios}, ratios)
    assert findings.shielded_classes(0.5, lambda name: asked.append(name) or name != "b") == ["c", "d"]
    assert asked == ["b", "c", "d"]


def test_findings_read_back_with_or_without_their_weights(tmp_path):
    findings = SpuriousAttributes(
        {"duck": ["water"], "owl": []},
        {"duck": 0.4, "owl": 0.0},
        {"duck": WEIGHTS, "owl": {}},
    )
    findings.save(path := tmp_path / "spurious_attrs.json")
    assert read_spurious(path, ["duck", "owl"]) == findings
    weights_path(path).write_text('{"duck": 3}')
    with pytest.raises(DespurError, match=r"weights\.json"):
        read_spurious(path, ["duck", "owl"])
    weights_path(path).unlink()
    assert read_spurious(path, ["duck", "owl"]).shielded_classes(0.1) == ["duck"]


def test_a_word_that_is_part_of_the_class_is_never_non_core(real_backbone, tmp_path):
    names = ("motorbike", "forest", "red sports cars")
    dataset = Dataset(tmp_path, names, names, tuple(Sample("", label) for label in range(3)))
    core, noncore = propose_attributes(real_backbone, dataset, real_backbone.encode_texts(dataset.class_prompts))
    assert "motorcycle" in core["motorbike"]
    assert not {"motorcycle"} & set(noncore["motorbike"])
    assert not {"forest", "woodland"} & set(noncore["forest"])
    assert "car" not in noncore["red sports cars"]
    assert len(load_vocabulary()) > 300
