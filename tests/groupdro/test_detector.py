import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from despur.compat.shortkit.synthetic import generate_linear_shortcut
from despur.evaluation.cells import Cells, CellScores
from despur.groupdro import GroupDROConfig, GroupDRODetector
from despur.training import parallel
from despur.training.cross_fit import EpochScores, fair_scores
from despur.training.stacked_heads import StackedHeads

X, Y, G = generate_linear_shortcut(2000, 20, 2)
BALANCED = generate_linear_shortcut(4000, 20, 2, seed=1, correlation=0.5)


def fit(x=X, y=Y, g=G, **options):
    return GroupDRODetector(GroupDROConfig(**options)).fit(x, y, g)


def report(*data, **options):
    return fit(*data, **options).get_report()["report"]


def worst_group(detector, x, y, g):
    correct = detector.predict(x) == y
    return min(correct[g == group].mean() for group in set(g))


@pytest.mark.parametrize("options", [{}, {"hidden_dim": 16, "dropout": 0.2}, {"automatic_adjustment": True}], ids=str)
def test_a_planted_shortcut_is_high_risk_though_the_robust_head_closes_the_gap(options):
    detector = fit(**options)
    results = detector.get_report()
    assert (results["risk_level"], results["shortcut_detected"]) == ("high", True)
    assert results["report"]["plain"]["worst_group_acc"] < 0.75
    assert worst_group(detector, *BALANCED) > 0.85  # 93% is the most that the core features allow


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clean", [{"shortcut_dims": 0}, {"correlation": 0.5}], ids=str)
def test_clean_data_is_low_risk(clean, seed):
    assert fit(*generate_linear_shortcut(600, 20, seed=seed, **clean)).get_report()["risk_level"] == "low"


def test_the_shortcut_is_found_from_the_context_alone():
    results = fit(X, Y, np.array(["land", "water"])[G % 2]).get_report()
    assert results["risk_level"] == "high"
    assert "class 0 in group water" in results["notes"] or "class 1 in group land" in results["notes"]


def test_a_rare_class_is_no_shortcut():
    x, y, g = generate_linear_shortcut(6000, 8, 2, correlation=0.5)
    kept = (y == 0) | (np.arange(len(y)) % 12 == 0)
    results = fit(x[kept], y[kept], g[kept]).get_report()
    assert results["report"]["plain"]["worst_group_acc"] < results["report"]["plain"]["avg_acc"] - 0.1
    assert results["risk_level"] == "low"


@pytest.mark.parametrize(("wrong", "level"), [(0.08, "low"), (0.14, "moderate"), (0.3, "high")])
def test_risk_follows_the_gap(wrong, level):
    """One of two equal groups has wrong labels, so it falls half their share below the average."""
    rows = np.arange(2000)
    labels, groups = rows % 2, rows // 1000
    embeddings = np.where(rows >= 2000 - 1000 * wrong, 1 - labels, labels)[:, None]
    results = GroupDRODetector().fit_with_val(*(embeddings, labels, groups) * 2).get_report()
    assert (results["metrics"]["plain_gap"], results["risk_level"]) == (pytest.approx(wrong / 2), level)


def test_the_plain_head_is_logistic_regression_on_the_data_as_it_is():
    x, y = torch.from_numpy(X), torch.from_numpy(Y)
    head = nn.Linear(20, 2)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        (loss := functional.cross_entropy(head(x), y)).backward()
        return loss

    optimiser.step(closure)
    expected = (head(torch.from_numpy(BALANCED[0])).argmax(1).numpy() == BALANCED[1]).mean()
    detector = GroupDRODetector(GroupDROConfig(n_epochs=40)).fit_with_val(X, Y, G, *BALANCED)
    assert detector.get_report()["report"]["plain"]["avg_acc"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("hidden_dim", [None, 7])
def test_the_saved_module_is_the_mean_of_the_first_heads(hidden_dim):
    draw, x = torch.Generator().manual_seed(0), torch.from_numpy(X[:50])
    heads = StackedHeads(4, *torch.randn(2, 20, generator=draw), 3, hidden_dim, dropout=0.5).eval()
    for parameter in heads.parameters():
        nn.init.normal_(parameter, std=0.1, generator=draw)
    torch.testing.assert_close(heads.averaged(2)(x), heads(x)[:2].mean(0).T)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_trains_where_the_caller_has_turned_gradients_off(mode):
    with mode():
        inside = report(torch.from_numpy(X) + 0, n_epochs=1)
    assert inside["final"] == report(n_epochs=1)["final"]


def test_one_process_of_a_distributed_run_fits_by_itself(monkeypatch):
    expected = report(n_epochs=1)["final"]
    monkeypatch.setattr(parallel, "process_count", lambda: 2)
    assert report(n_epochs=1)["final"] == expected


def test_a_hidden_layer_learns_what_a_line_cannot():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    assert report(x, x[:, 0] * x[:, 1] > 0, x[:, 2] > 0, hidden_dim=32)["final"]["worst_group_acc"] > 0.9


def test_the_units_of_the_features_do_not_matter():
    rescaled = np.column_stack([X * np.logspace(-4, 4, 20) + np.logspace(-2, 6, 20), np.full(len(X), 0.1)])
    assert (fit(rescaled).predict(rescaled) == fit().predict(X)).mean() > 0.995


def test_the_reported_weights_are_the_trained_ones():
    x, y, _ = BALANCED
    groups = np.arange(len(y)) % 2
    noisy = np.where(np.arange(len(y)) % 6 == 1, 1 - y, y)
    short, long = (report(x, noisy, groups, n_epochs=epochs) for epochs in (1, 10))
    assert 0.5 < short["final_adv_probs"][1] < long["final_adv_probs"][1] - 0.05
    assert long["final_adv_probs"][1] == long["history"][-1]["adv_prob_group:1"]


@pytest.mark.parametrize("options", [{}, {"stage_loader_overrides": {"train": {}}, "val_fraction": 0.4}], ids=str)
def test_figures_come_from_rows_that_the_head_did_not_train_on(options):
    draw = np.random.default_rng(0)
    memorised = report(draw.normal(size=(400, 2000)), *draw.integers(2, size=(2, 400)), n_epochs=2, **options)
    assert memorised["history"][-1]["train_avg_acc"] > 0.95
    assert memorised["final"]["avg_acc"] < 0.62
    assert memorised["plain"]["avg_acc"] < 0.62


def test_a_group_missing_from_validation_has_no_score_and_does_not_freeze_selection():
    seen = BALANCED[2] != 1
    x, y, g = (part[seen] for part in BALANCED)
    detector = GroupDRODetector(GroupDROConfig(lr=1e-5, automatic_adjustment=True)).fit_with_val(X, Y, G, x, y, g)
    found = detector.get_report()["report"]
    assert math.isnan(found["final"]["avg_acc_group:1"])
    assert found["best_epoch"] > 0
    best = max(epoch["val_worst_group_acc"] for epoch in found["history"])
    assert found["final"]["worst_group_acc"] == best == pytest.approx(worst_group(detector, x, y, g))
    assert "no held-out row" in detector.summary()


def test_a_group_or_class_seen_only_in_validation_is_scored():
    x, y, g = (part.copy() for part in BALANCED)
    y[:10], g[:10] = 2, 9
    found = GroupDRODetector().fit_with_val(X, Y, G, x, y, g).get_report()["report"]
    assert (found["final"]["avg_acc_group:4"], found["final_adv_probs"][4]) == (0, 0)


def test_groups_are_drawn_equally_unless_that_is_turned_off():
    def minority_share(**options):
        first = report(n_epochs=1, **options)["history"][0]
        counts = [first[f"train_count_group:{group}"] for group in range(4)]
        return (counts[1] + counts[2]) / sum(counts)

    assert minority_share() == pytest.approx(0.5, abs=0.05)
    assert minority_share(balanced_sampling=False) == pytest.approx(0.05, abs=0.02)
    assert minority_share(robust=False) == pytest.approx(0.05, abs=0.02)


def test_strings_work_as_labels_and_as_groups():
    labels, groups = np.array(["cat", "dog"])[Y], [["a", "b", "c", "d"][group] for group in G]
    detector = fit(X, labels, groups)
    assert detector.get_report()["report"]["group_id_map"] == {"a": 0, "b": 1, "c": 2, "d": 3}
    assert np.array_equal(detector.predict(X), np.array(["cat", "dog"])[fit().predict(X)])


def test_a_one_member_group_and_batches_that_lack_a_group_work():
    found = report(X[:400], Y[:400], np.r_[99, G[1:400]], batch_size=3, n_epochs=2, lr=1e-4)
    assert (found["group_id_map"][99], found["final"]["count_group:4"]) == (4, 0)
    assert found["final"]["worst_group_acc"] > 0.6
    assert found["final_adv_probs"].sum() == pytest.approx(1)


def test_fitting_repeats_itself_and_leaves_the_global_generators_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    first, other_seed = (report(hidden_dim=4, dropout=0.5, n_epochs=1, seed=seed)["final"] for seed in (0, 1))
    assert states() == before
    torch.rand(3)
    assert first == report(hidden_dim=4, dropout=0.5, n_epochs=1)["final"] != other_seed


def test_the_defaults_fit_a_small_set():
    x, y, g = generate_linear_shortcut(2060, 20, 0, correlation=0.5)
    x = x / 100 + 5
    assert (fit(x[:60], y[:60], g[:60]).predict(x[60:]) == y[60:]).mean() > 0.85


def test_waterbirds_reaches_eighty_percent_in_its_worst_group(real_data, request):
    from despur.backbone.encoder import Encoder
    from despur.data.load import load_dataset

    dataset, encoder = load_dataset(real_data / "waterbirds"), Encoder(request.getfixturevalue("real_backbone"))
    cells = {}
    for sample in dataset.train:
        cells.setdefault(f"{sample.label} {sample.group}", []).append(sample)
    rows = [(sample, group) for group, samples in cells.items() for sample in samples[:: 1 + len(samples) // 150]]
    features = encoder.features([sample.path for sample, _ in rows])
    final = report(features, [sample.label for sample, _ in rows], [group for _, group in rows])["final"]
    assert final["worst_group_acc"] > 0.8


def test_a_folds_lucky_epoch_does_not_count_for_that_fold():
    cells, epochs = Cells([0], [0], torch.tensor([0]), torch.tensor([0])), []
    for correct in ([9, 5], [5, 8]):  # of ten rows in each of two folds
        by_fold = torch.tensor([[[10.0], [count], [0]] for count in correct])
        scores = CellScores(cells, by_fold.sum(0))
        epochs.append(EpochScores(scores, scores, scores, torch.ones(1), by_fold))
    assert fair_scores(epochs).worst == 0.5
