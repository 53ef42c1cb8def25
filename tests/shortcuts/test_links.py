from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import fisher_exact

from despur.shortcuts import links
from despur.shortcuts.links import beside_the_class, find_links, joint_contexts, really_seen
from despur.shortcuts.suspect import UNKNOWN, Suspect, from_measure


def from_table(table, **details):
    counts = torch.tensor(table)
    cells = torch.arange(counts.numel()).repeat_interleave(counts.flatten())
    names = list("abcdef")[: counts.shape[1]]
    return Suspect("s", "test", cells % counts.shape[1], names, **details), cells // counts.shape[1]


def link_of(suspect, labels, rows=None):
    found = find_links([suspect], labels, torch.arange(len(labels)) if rows is None else rows, int(labels.max()) + 1)
    return found[0] if found else None


def test_p_values_are_fishers():
    # Two of the four cells are above expectation, and alike, so their adjusted value is twice the plain one.
    expected = fisher_exact([[8, 2], [1, 5]], "greater").pvalue
    assert links._adjusted_p_values(torch.tensor([[8, 2], [1, 5]]))[0, 0] == pytest.approx(2 * expected)


def test_strength_and_groups_on_celebas_published_table():
    # Sagawa et al. (2020): dark-haired women and men, then blond ones.
    suspect, labels = from_table([[71629, 66874], [22880, 1387]])
    link = link_of(suspect, labels)
    assert link.strength == pytest.approx(22880 / 24267 - 71629 / 138503, abs=1e-4)
    assert link.cells.tolist() == [[False, True], [True, False]]
    assert link.against(labels).sum() == 1387
    contexts, names = joint_contexts([link], labels)
    assert dict(zip(names, contexts.bincount().tolist(), strict=True)) == {"a": 94509, "b": 68261}


def test_a_sure_but_small_difference_is_no_link():
    assert link_of(*from_table([[5500, 4500], [4500, 5500]])) is None


def test_a_link_in_three_of_a_hundred_classes():
    link = link_of(*from_table([[1, 15]] * 3 + [[16, 0]] * 90 + [[15, 1]] * 7))
    assert link.classes.nonzero()[:, 0].tolist() == [0, 1, 2]
    assert link.strength == pytest.approx(15 / 16)
    assert link.counts[link.unusual].sum() == 3 + 7


def test_copies_are_no_further_evidence(images_of):
    suspect, labels = from_table([[40, 0], [0, 40]])
    assert link_of(suspect, labels)
    independent = images_of(labels, units=[row // 20 for row in range(80)]).is_independent
    assert link_of(suspect, labels, independent.nonzero()[:, 0]) is None


def test_what_is_part_of_a_class_is_taken_out():
    inherent = torch.tensor([[True], [False], [False], [False]])
    suspect, labels = from_table([[30, 0], [30, 0], [0, 30], [0, 30]], inherent=inherent)
    link = beside_the_class(link_of(suspect, labels), labels)
    assert link.classes.tolist() == [False, True, True, True]
    assert (link.suspect.values[labels == 0] == UNKNOWN).all()
    suspect, labels = from_table([[30, 0], [0, 30]], inherent=inherent[:2])
    assert beside_the_class(link_of(suspect, labels), labels) is None


def test_a_measure_is_cut_around_a_middle_range(images_of):
    labels = torch.tensor([0] * 40 + [1] * 40)
    sizes = torch.cat([torch.full((40,), 300.0), torch.linspace(100, 290, 20), torch.linspace(310, 900, 20)])
    suspect = from_measure("size", "test", sizes, images_of(labels), unit=" px")
    assert suspect.value_names == ["100 to 290 px", "300 px", "310 to 900 px"]


@pytest.mark.parametrize(("count", "classes"), [(32, 2), (300, 10)])
def test_noise_is_linked_in_at_most_one_run_in_twenty(images_of, count, classes):
    labels, generator, alarms = torch.arange(count) % classes, torch.Generator().manual_seed(0), 0
    images = images_of(labels)
    for _ in range(60):
        suspects = [from_measure("m", "test", torch.randn(count, generator=generator), images) for _ in range(5)]
        suspects += [Suspect("s", "test", torch.randint(3, (count,), generator=generator), "abc") for _ in range(5)]
        alarms += bool(find_links(suspects, labels, torch.arange(count), classes))
    assert alarms <= 3


def test_suspects_that_are_spread_evenly_give_nothing():
    suspect, labels = from_table([[5, 5], [5, 5]], tries=50)
    assert find_links([suspect, suspect], labels, torch.arange(20), 2) == []


def test_many_discoveries_in_one_source_do_not_carry_a_lone_suspect_of_another():
    word, labels = from_table([[20, 0], [0, 20]])
    lone = replace(from_table([[13, 7], [7, 13]])[0], source="other")
    found = find_links([*[word] * 100, lone], labels, torch.arange(40), 2)
    assert [link.suspect.source for link in found] == ["test"] * 100


def test_each_cell_of_a_wide_table_is_tested_against_the_rest():
    table = np.array([[12, 3, 1, 0], [2, 9, 6, 0], [4, 4, 11, 0], [0, 0, 0, 0]])
    plain = np.ones((3, 3))
    for (row, column), count in np.ndenumerate(table[:3, :3]):
        in_row, in_column = table[row].sum() - count, table[:, column].sum() - count
        rest = table.sum() - count - in_row - in_column
        if count * rest > in_row * in_column:
            plain[row, column] = fisher_exact([[count, in_row], [in_column, rest]], "greater").pvalue
    # Benjamini and Hochberg over the nine cells that can occur: the least p·m/rank at or above each p.
    expected = [[min(q * 9 / (plain <= q).sum() for q in plain[plain >= p]) for p in row] for row in plain]
    adjusted = links._adjusted_p_values(torch.from_numpy(table))
    assert adjusted[:3, :3] == pytest.approx(np.array(expected))
    assert (adjusted[3] == 1).all()
    assert (adjusted[:, 3] == 1).all()


def test_a_suspect_pays_for_the_forms_of_it_that_were_tried():
    table = [[15, 5], [5, 15]]
    affordable = int(links.LEVEL / (2 * fisher_exact(table, "greater").pvalue))
    assert link_of(*from_table(table, tries=affordable))
    assert link_of(*from_table(table, tries=affordable + 1)) is None


def test_few_discoveries_are_false_when_some_suspects_are_real():
    labels, generator, shares = torch.arange(40) % 2, torch.Generator().manual_seed(0), []
    for _ in range(20):
        suspects = [
            Suspect(name, "test", torch.where(torch.rand(40, generator=generator) < agrees, labels, 1 - labels), "ab")
            for name, agrees in [("real", 0.9)] * 5 + [("noise", 0.5)] * 15
        ]
        names = [link.suspect.name for link in find_links(suspects, labels, torch.arange(40), 2)]
        assert names.count("real") >= 4
        shares.append(names.count("noise") / len(names))
    assert np.mean(shares) <= links.LEVEL


def test_with_more_than_two_values_a_context_is_usual_or_not():
    suspect, labels = from_table([[30, 2, 1], [3, 30, 0], [0, 4, 30]])
    contexts, names = joint_contexts([link_of(suspect, labels)], labels)
    assert dict(zip(names, contexts.bincount().tolist(), strict=True)) == {"usual s": 90, "unusual s": 10}


def test_only_words_that_are_seen_stay_linked():
    suspect, labels = from_table([[30, 0], [0, 30]], are_seen=lambda cells: [value == 1 for _, value in cells])
    assert really_seen(link_of(suspect, labels)).cells.tolist() == [[False, False], [False, True]]
    assert really_seen(link_of(replace(suspect, words=[["a"], None]), labels)) is None
