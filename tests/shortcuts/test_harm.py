"""The probes' answers are given here, so that the figures can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from despur.shortcuts.evidence import summary_of
from despur.shortcuts.findings import Finding, grade_links, to_train_against
from despur.shortcuts.harm import Harm, HarmTest
from despur.shortcuts.links import find_links
from despur.shortcuts.suspect import Suspect

ROWS = torch.arange(2000)
LABELS, AGAINST = ROWS % 2, ROWS < 400


def link_against(against, name="s", **details):
    suspect = Suspect(name, "test", torch.where(against, 1 - LABELS, LABELS), "ab", **details)
    return find_links([suspect], LABELS, ROWS, 2)[0]


def margins(right_against, right_with):
    """How far the true class's logit leads in each image: by 1 in those shares of each group, and else by -1."""
    return torch.where(torch.where(AGAINST, 400 * right_against > ROWS, 1600 * right_with > ROWS - 400), 1.0, -1.0)


@pytest.fixture
def harm_of(images_of):
    test, link = HarmTest(images_of(LABELS)), link_against(AGAINST)

    def measure(before, after, fitter=None, exact=False):
        def logits(links, penalty=None):
            leads = after if links else before if fitter is None or penalty is None else fitter
            return (torch.eye(2)[LABELS] * leads[:, None])[test._rows]

        test._held_out_logits = logits
        return test(replace(link, suspect=replace(link.suspect, exact=exact)))

    return measure


def test_accuracy_is_the_mean_over_groups_and_the_p_value_a_stratified_paired_z_test(harm_of):
    before, after = margins(0.6, 0.95), margins(0.7, 0.9)
    harm = harm_of(before, after)
    assert (harm.before, harm.after) == pytest.approx((0.775, 0.8), abs=1e-3)
    gains = (2 * after).sigmoid() - (2 * before).sigmoid()
    groups = [gains[group == (2 * LABELS + AGAINST)] for group in range(4)]
    z = sum(each.mean() for each in groups) / sum(each.var() / len(each) for each in groups).sqrt()
    assert norm.isf(harm.p_value) == pytest.approx(float(z), rel=0.02)
    assert (harm.doubt, harm.counted_p_value) == (None, harm.p_value)


def test_p_values_are_uniform_between_two_equally_good_probes(harm_of):
    generator = torch.Generator().manual_seed(0)
    p_values = [harm_of(*(1 + torch.randn(2, 2000, generator=generator))).p_value for _ in range(200)]
    assert np.quantile(p_values, [0.05, 0.5, 0.95]) == pytest.approx([0.05, 0.5, 0.95], abs=0.06)


def test_a_gain_that_a_closer_fit_also_brings_is_in_doubt_and_keeps_its_p_value(harm_of):
    before, after = margins(0.5, 1), margins(0.9, 0.9)
    harm = harm_of(before, after, fitter=after)
    assert (harm.gain, harm.counted_p_value) == (0, 1)
    assert harm.p_value == harm_of(before, after).p_value < 1e-6
    written = summary_of(Finding(link_against(AGAINST), "linked", 400, harm, None), "xy", False)["harm"]
    assert written["p_value"] == harm.p_value
    assert "standard error" in written["doubt"]


def test_a_gain_from_guessing_is_in_doubt_unless_the_values_were_given(harm_of):
    """The plain probe is 50 points above chance on ordinary images, so 20 must be left."""
    assert "the class itself" in harm_of(margins(0, 1), margins(0.68, 0.68)).doubt
    assert harm_of(margins(0, 1), margins(0.72, 0.72)).doubt is None
    assert harm_of(margins(0, 1), margins(0.68, 0.68), exact=True).doubt is None


def test_without_held_out_images_there_is_no_p_value(images_of):
    harm = HarmTest(images_of(LABELS, units=LABELS.tolist()))(link := link_against(AGAINST))
    assert (harm.p_value, harm.counted_p_value) == (None, 1)
    assert summary_of(Finding(link, "linked", 400, harm, None), "xy", False)["harm"] is None


@pytest.fixture
def graded(images_of):
    """Links with different counter-examples, each with a harm alone and perhaps one beside another link."""

    def grade(alone, beside=()):
        links = [link_against(number == ROWS // 400, str(number)) for number in range(len(alone))]

        def test(link, others=()):
            return dict(beside if others else enumerate(alone)).get(links.index(link), Harm(0.7, 0.7, 0.5))

        findings = grade_links(links, images_of(LABELS), test)
        harmful = [int(each.name) for each in findings if each.grade == "harmful"]
        return harmful, [int(each.name) for each in to_train_against(findings, test)]

    return grade


@pytest.mark.parametrize(
    ("p_values", "harmful"),
    [
        ([0.012, 0.026, 0.038, 0.051], [0]),  # the bars are 0.0125, 0.025, 0.0375 and 0.05
        ([0.02, 0.03, 0.037, 0.9], [0, 1, 2]),
        ([0.013, 0.9, 0.9, 0.9], []),
    ],
)
def test_harm_is_found_by_benjamini_and_hochbergs_step_up(graded, p_values, harmful):
    assert graded([Harm(0.7, 0.8, p_value) for p_value in p_values])[0] == harmful


def test_a_small_or_doubtful_gain_is_no_harm_and_the_doubtful_one_lowers_no_bar(graded):
    assert graded([Harm(0.7, 0.719, 1e-9)])[0] == []
    assert graded([Harm(0.7, 0.8, 1e-9, "a doubt"), Harm(0.7, 0.8, 0.03)])[0] == []


@pytest.mark.parametrize(("p_value", "harmful"), [(0.024, [0, 1]), (0.026, [0])])
def test_harm_that_shows_only_beside_the_worst_link_passes_bonferronis_bar(graded, p_value, harmful):
    alone = [Harm(0.7, 0.9, 1e-9), Harm(0.7, 0.71, 0.4)]
    assert graded(alone, {1: Harm(0.9, 0.95, p_value)}) == (harmful, harmful)


@pytest.mark.parametrize(("against", "grade"), [(198, "confounded"), (202, "linked")])
def test_a_link_is_confounded_up_to_a_tenth_of_counter_examples(images_of, against, grade):
    (finding,) = grade_links([link_against(against > ROWS)], images_of(LABELS), lambda link: Harm(0.7, 0.7, 0.5))
    assert (finding.grade, finding.against) == (grade, against)
    assert finding.link.strength == pytest.approx(1 - against / 1000)


@pytest.mark.parametrize(("shared", "twins"), [(300, 1), (260, 0)])
def test_twins_share_over_seven_tenths_of_their_counter_examples(images_of, shared, twins):
    links = [link_against(AGAINST), link_against(AGAINST.roll(400 - shared), "other")]
    findings = grade_links(links, images_of(LABELS), lambda link: Harm(0.7, 0.8, 1e-9))
    assert sum(each.twin_of is not None for each in findings) == twins


@pytest.mark.parametrize(("sureness", "is_harm"), [(0.5, True), (1.0, False)])
def test_a_small_rise_in_accuracy_counts_if_a_closer_fit_still_wavers_against_the_link(harm_of, sureness, is_harm):
    fitter = margins(0.88, 0.9)
    fitter = torch.where(AGAINST & (fitter > 0), sureness, fitter)
    harm = harm_of(margins(0.5, 1), margins(0.9, 0.9), fitter=fitter)
    assert harm.gain == pytest.approx(0.01, abs=1e-3)
    assert (harm.is_large and harm.doubt is None) == is_harm
