import pytest
import torch

from despur.shortcuts.findings import grade_links, to_train_against
from despur.shortcuts.harm import HarmTest
from despur.shortcuts.links import find_links
from despur.shortcuts.suspect import Suspect

LABELS = torch.arange(800) % 2


def agreeing(share, seed):
    return torch.where(torch.rand(800, generator=torch.Generator().manual_seed(seed)) < share, LABELS, 1 - LABELS)


def features_showing(*values):
    """Axis 0 holds the class, faintly, and each later axis one of `values`, plainly."""
    features = torch.randn(800, 16, generator=torch.Generator().manual_seed(0))
    features[:, 0] += 2.5 * LABELS
    for axis, each in enumerate(values, 1):
        features[:, axis] += 8 * each
    return features


@pytest.fixture
def grades(images_of):
    def grade(features, exact=False, **values):
        images = images_of(LABELS, features)
        suspects = [Suspect(name, "test", each, "ab", exact=exact) for name, each in values.items()]
        test = HarmTest(images)
        findings = grade_links(find_links(suspects, LABELS, torch.arange(800), 2), images, test)
        return {each.name: each.grade for each in findings}, [each.name for each in to_train_against(findings, test)]

    return grade


def test_what_the_model_uses_is_harmful_and_comes_before_a_stronger_link(grades):
    used = agreeing(0.8, 1)
    graded, treated = grades(features_showing(used), unseen=agreeing(0.86, 2), used=used, unrelated=agreeing(0.5, 3))
    assert list(graded.items()) == [("used", "harmful"), ("unseen", "linked")]
    assert treated == ["used"]


def test_two_shortcuts_are_both_treated_but_not_one_twice(grades):
    one, other = agreeing(0.88, 3), agreeing(0.88, 4)
    graded, treated = grades(features_showing(one, other), one=one, same=one.clone(), other=other)
    assert set(graded.values()) == {"harmful"}
    assert len(treated) == 2
    assert "other" in treated


def test_without_counter_examples_it_is_confounded(grades):
    assert grades(features_showing(LABELS), source=LABELS)[0] == {"source": "confounded"}


def test_inferred_counter_examples_never_clear_a_suspect_but_given_ones_do(grades):
    source = torch.cat([1 - LABELS[:70], LABELS[70:]])
    assert grades(features_showing(), source=source)[0] == {"source": "confounded"}
    assert grades(features_showing(), exact=True, source=source)[0] == {"source": "linked"}


def test_a_noisy_reading_of_the_class_itself_is_not_harmful(grades):
    features = features_showing()
    assert grades(features, itself=(features[:, 0] > 1.25).long())[0]["itself"] != "harmful"
