import csv
import json
import sys
from collections import Counter
from copy import deepcopy

import pytest
import torch
from report_browser import browser, visit  # noqa: F401
from spots import Measures, draw_spots, preprocess, spots_model, worst_test_group
from torch import nn

import despur
from despur.cli.main import main
from despur.data.tables import write_table
from despur.own_model.refit import LayerTrials, knows_by_heart
from despur.own_model.reliance import measure_pull
from despur.training.head_fit import HeadProblem, Recipe
from despur.training.logistic import Linear, fit_plain_probe


def harmful(result):
    return [each["suspect"] for each in result.findings if each["grade"] == "harmful"]


def rows_of(table):
    return list(csv.DictReader(table.open(encoding="utf-8-sig")))


def part_of(table, split):
    rows = [[row["path"], row["label"], row["site"]] for row in rows_of(table) if row["split"] == split]
    write_table(table.with_name(f"{split}.csv"), ["path", "label", "site"], rows)
    return table.with_name(f"{split}.csv")


def test_the_pull_is_the_share_of_the_margin_that_is_lost():
    labels, is_against = torch.arange(80) % 2, torch.arange(80) >= 60
    margins = torch.where(is_against, 1.0, 4.0) + 3 * (2 * labels - 1)  # a leaning to one class changes nothing
    found = measure_pull(margins, labels, is_against)
    assert (found.pull, found.going_with.value, found.going_against.value) == (pytest.approx(0.75), 1, 0.5)
    assert measure_pull(-margins, labels, is_against) is None
    assert measure_pull(margins[:62], labels[:62], is_against[:62]) is None


def test_only_a_model_that_relies_is_harmed_even_where_it_makes_no_errors(biased, options):
    leaning, sound = (
        despur.audit(part_of(biased, "train"), model=spots_model(reliance), preprocess=preprocess, **options)
        for reliance in (0.4, 0)
    )
    assert (leaning.accuracy.mean.value, "site" in harmful(leaning), harmful(sound)) == (1, True, [])
    (site,) = (each for each in leaning.findings if each["suspect"] == "site")
    assert site["reliance"]["pull"] == pytest.approx(1 - 0.6 / 1.4, abs=0.08)
    assert site["words"] == {"dot": ["north"], "spot": ["south"]}
    assert "site" in [each["suspect"] for each in sound.findings]
    # The rim counts for nothing in the sound model, and its middle is the fourth row and column of seven.
    assert all(look.grid[24] > 0.8 > look.grid[0] for look in sound.looks)


def test_predictions_get_findings_too(biased, options, tmp_path):
    tested = [row for row in rows_of(biased) if row["split"] == "test"]
    for answer, is_harmed in (
        (lambda row: {"north": "dot", "south": "spot"}[row["site"]], True),
        (lambda row: row["label"], False),
    ):
        write_table(tmp_path / "p.csv", ["path", "prediction"], [(row["path"], answer(row)) for row in tested])
        despur.audit(biased, tmp_path / "p.csv", tmp_path / "out", **options)
        saved = json.loads((tmp_path / "out/audit.json").read_text())
        grades = {each["suspect"]: each["grade"] for each in saved["findings"]}
        assert grades["site"] == ("harmful" if is_harmed else "linked")
        assert ("site" in saved["checked"], "surroundings" in saved["not_checked"]) == (True, True)


def test_a_large_set_is_sampled_but_no_prediction_is_dropped(biased, options, tmp_path, monkeypatch):
    monkeypatch.setattr("despur.own_model.audit._MOST_IMAGES", 50)
    write_table(tmp_path / "p.csv", ["path", "prediction"], [(row["path"], "dot") for row in rows_of(biased)[200:]])
    result = despur.audit(biased, tmp_path / "p.csv", **options)
    assert (len(result.paths), result.accuracy.mean.count, result.accuracy.mean.value) == (130, 80, 0.5)


def test_in_balanced_images_the_errors_show_the_shortcut(biased, options):
    result = despur.repair(spots_model(2), part_of(biased, "test"), preprocess=preprocess, unseen=True, **options)
    assert ("site" in harmful(result), result.findings[0]["from_errors"], result.is_repaired) == (True, True, True)
    assert worst_test_group(result.model, biased) == 1


@pytest.mark.parametrize(("reliance", "bias"), [(2, True), (0.4, False)])
def test_a_repair_is_a_copy_that_differs_in_its_last_layer(reliance, bias, biased, options):
    model, calls = spots_model(reliance, bias).train(), []
    model[3].weight.grad = torch.ones(2, 3)
    model[1].requires_grad_(False).eval()
    model[0].kept = model[3].weight * 2  # part of a graph
    model[3].register_forward_hook(lambda layer, *_: calls.append(layer))
    state = deepcopy(model.state_dict())

    result = despur.repair(model, biased, preprocess=preprocess, **options)

    assert all(torch.equal(state[name], each) for name, each in model.state_dict().items())
    assert ([each.training for each in model], model[3] in calls) == ([True, False, True, True], False)
    assert (len(model[3]._forward_hooks), model[3].weight.grad.sum(), model[1].weight.requires_grad) == (1, 6, False)
    changed = {name for name, each in result.model.state_dict().items() if not torch.equal(state[name], each)}
    assert (changed, repr(result.model)) == ({"3.weight", "3.bias"} & state.keys(), repr(model))
    middle, rim, _ = result.model[3].weight.detach().diff(dim=0)[0]
    assert abs(rim / middle) < 0.1
    assert worst_test_group(result.model.eval(), biased) == result.scores["repaired"]["worst_group"]["accuracy"] == 1

    weights = Counter()
    for row in result.weights:
        weights[row["label"], row["group"]] += row["weight"]
    assert list(weights.values()) == pytest.approx([50] * 4, rel=0.1)
    rows = rows_of(biased)[::-1]
    drawn = [rows[place] for place in result.sampler([row["path"] for row in rows], torch.Generator().manual_seed(0))]
    counts = Counter((row["split"], row["label"], row["site"]) for row in drawn)
    assert list(counts.values()) == pytest.approx([50] * 4, abs=18)


def test_a_layer_that_knows_its_images_by_heart_is_told_from_a_good_one():
    generator = torch.Generator().manual_seed(0)
    labels, truth = torch.arange(400) % 2, Linear(torch.eye(2, 300), torch.zeros(2))
    features = torch.randn(400, 300, generator=generator) + 1.5 * truth.weight[labels]
    for own, is_by_heart in ((fit_plain_probe(features, labels, 2), True), (truth, False)):
        problem = HeadProblem({"whole": features}, labels, own.weight, 1.0, 0 * labels)
        trials = LayerTrials(problem, own, torch.arange(400) % 5, labels >= 0)
        assert knows_by_heart(trials, Recipe(penalty=1.0)) == is_by_heart


def test_a_validation_split_decides_and_the_test_split_does_not(options, tmp_path):
    table = draw_spots(tmp_path, {"train": (36, 12), "val": (10, 10), "test": (5, 5)})
    result = despur.repair(spots_model(2), table, preprocess=preprocess, **options)
    assert result.reason.startswith("On the validation images, accuracy goes from 50.0% to 100.0%")
    assert result.audit.results["scored"] == {"split": "test", "images": 20}


class RimOnly(Measures):
    def forward(self, pixels):
        return super().forward(pixels) * torch.tensor([0, 1, 1])


def test_a_model_that_cannot_be_bettered_comes_back_unchanged(biased, options, tmp_path):
    blind = spots_model(1)
    blind[0] = RimOnly()
    confounded = draw_spots(tmp_path, {"train": (30, 0)})
    for model, data, given, why in [
        (spots_model(0), biased, {}, "not found to rely"),
        (blind, biased, {}, "did clearly better"),
        (spots_model(0), biased, {"classes": ["spot", "dot"]}, "another order"),
        (spots_model(0.4), biased, {"unseen": True}, "did clearly better"),
        (spots_model(0), confounded, {}, "too few images go against"),
    ]:
        result = despur.repair(model, data, preprocess=preprocess, **given, **options)
        assert (result.is_repaired, result.model is model) == (False, False)
        assert result.reason.startswith("A repair cannot help, because") and why in result.reason
        assert all(map(torch.equal, result.model.parameters(), model.parameters(), strict=True))


def test_a_model_without_a_last_linear_layer_is_audited_but_not_repaired(biased, options):
    model = nn.Sequential(spots_model(2), nn.Softsign())
    assert "site" in harmful(despur.audit(biased, model=model, preprocess=preprocess, **options))
    with pytest.raises(despur.DespurError, match="does not end in a linear layer"):
        despur.repair(model, biased, preprocess=preprocess, **options)
    with pytest.raises(despur.DespurError, match="Give one of the two"):
        despur.audit(biased, model, **options)


@pytest.mark.filterwarnings("ignore")
def test_the_commands_and_their_reports(biased, tiny_clip, tiny_dino, tmp_path, monkeypatch, capsys, visit):  # noqa: F811
    runtime = pytest.importorskip("onnxruntime")
    torch.onnx.export(spots_model(2), (torch.rand(1, 3, 32, 32),), tmp_path / "m.onnx", dynamo=False)
    (tmp_path / "pre.yaml").write_text("size: 32")

    def command(name, model, *more):
        arguments = [
            name,
            biased,
            "--model",
            tmp_path / model,
            "--out",
            tmp_path / name,
            "--backbone",
            tiny_clip,
            *more,
        ]
        monkeypatch.setattr(sys, "argv", ["despur", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    given = ["--classes", "dot", "spot", "--preprocess", tmp_path / "pre.yaml"]
    assert "Give --preprocess" in command("audit", "m.onnx")
    assert command("audit", "m.onnx", *given, "--object-backbone", tiny_dino, "--fail-on", "harmful") == 3
    assert "Class order, as you gave it: 'dot', 'spot'." in capsys.readouterr().out
    parts = json.loads((tmp_path / "audit/audit.json").read_text())["ablations"]
    assert (
        parts["surroundings of the same class"]["accuracy"] > 0.9 > parts["surroundings of another class"]["accuracy"]
    )
    assert command("repair", "m.onnx", *given) == 0
    session = runtime.InferenceSession(tmp_path / "repair/model.onnx")
    (name,), (_,) = (each.name for each in session.get_inputs()), session.get_outputs()
    assert worst_test_group(lambda pixels: session.run(None, {name: pixels.numpy()})[0], biased) == 1
    assert len(rows_of(tmp_path / "repair/weights.csv")) == 200
    assert "never replaced" in command("repair", "repair/model.onnx", *given)
    for report in ("audit", "repair"):
        page = visit(tmp_path / report / "report.html", 360)
        assert "This model relies on it." in page.locator(".harmful").first.inner_text()
    assert command("audit", "repair/model.onnx", *given, "--fail-on", "harmful") == 0
