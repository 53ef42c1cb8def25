import json
import random
import shutil

import pytest
import torch
from PIL import Image

import despur
from despur.backbone.timm_tower import TimmTower
from despur.errors import DespurError
from despur.experiment import plan, train
from despur.training.head_fit import ZERO_SHOT


@pytest.fixture
def table(photos):
    """Ducks and owls, each class from its own site."""
    sites = {"duck": "Leeds", "owl": "York"}
    rows = [
        f"{path.relative_to(photos)},{path.parent.name},{sites[path.parent.name]},{int(path.stem) % 2}"
        for path in sorted(photos.glob("[do]*/*"))
    ]
    (photos / "all.csv").write_text("\n".join(["path,label,Site,shift", *rows]))
    return photos / "all.csv"


def grades(result):
    return {finding["suspect"]: finding["grade"] for finding in result.findings}


def test_a_scan_grades_columns_and_writes_nothing_unless_asked(table, tiny_clip, tmp_path):
    before = set(tmp_path.rglob("*"))
    result = despur.scan(table, backbone=tiny_clip)
    assert set(tmp_path.rglob("*")) == before
    (site,) = (finding for finding in result.findings if finding["suspect"] == "Site")
    assert (site["grade"], site["strength"], site["words"]) == ("confounded", 1, {"duck": ["Leeds"], "owl": ["York"]})
    assert "shift" in result.results["checked"]
    assert "shift" not in grades(result)
    assert "surroundings" in result.results["not_checked"]


def test_ignore_lists_a_suspect_as_not_checked_and_refuses_a_typing_error(table, tiny_clip):
    result = despur.scan(table, backbone=tiny_clip, ignore=["site"])
    assert "Site" not in grades(result)
    assert "Site" in result.results["not_checked"]
    with pytest.raises(DespurError, match="'sight' names no suspect"):
        despur.scan(table, backbone=tiny_clip, ignore="sight")


def test_naming_a_suspect_overrules_the_judgement_that_it_restates_the_label(table, tiny_clip):
    table.write_text(table.read_text().replace("Site", "clinic class"))
    assert "clinic class" not in grades(despur.scan(table, backbone=tiny_clip))
    assert "clinic class" in grades(despur.scan(table, backbone=tiny_clip, suspect=["clinic class"]))


@pytest.mark.parametrize(("grade", "status"), [("linked", 3), ("confounded", 3), ("harmful", 0)])
def test_fail_on(command, table, tiny_clip, tmp_path, grade, status):
    assert command("scan", table, "--out", tmp_path / "scan", "--backbone", tiny_clip, "--fail-on", grade) == status
    assert json.loads((tmp_path / "scan/results.json").read_text())["findings"][0]["grade"] == "confounded"
    assert "Which images to collect" in (tmp_path / "scan/report.html").read_text()
    assert not (tmp_path / "scan/model").exists()


def test_a_scan_becomes_a_run_whose_accuracy_carries_the_warning(command, table, tiny_clip, tmp_path, capsys):
    arguments = table, "--out", tmp_path / "both", "--backbone", tiny_clip
    assert command("scan", *arguments) == command("report", tmp_path / "both") == 0
    assert not (tmp_path / "both/model").exists()
    assert command("run", *arguments) == 0
    assert "confounded: not to be trusted" in capsys.readouterr().out
    assert "Site" in json.loads((tmp_path / "both/results.json").read_text())["scored"]["confounded_by"]
    assert "holds a run" in command("scan", *arguments)


@pytest.mark.parametrize("call", [despur.scan, despur.run])
def test_a_gap_between_the_users_groups_is_in_the_verdict(photos, tiny_clip, tmp_path, call):
    from despur.report.verdict import run_verdict

    # At night every owl looks like a duck.
    rows = [f"{name}/{number}.png,{name},train," for name in ("duck", "owl") for number in range(5)]
    rows += [f"owl/{number}.png,owl,test,day" for number in range(5, 10)]
    rows += [f"duck/{number}.png,owl,test,night" for number in range(5, 15)]
    (photos / "all.csv").write_text("\n".join(["path,label,split,group", *rows]))
    verdict = run_verdict(call(photos / "all.csv", tmp_path / "gap", backbone=tiny_clip).content)
    assert verdict.tone == "bad"
    assert "0.0% of “owl” in “night” (10) right, and 100.0% of “owl” in “day”" in " ".join(verdict.sentences)


def test_the_object_view_is_saved_and_predict_computes_no_other(start, out, photos, tiny_dino, tmp_path, monkeypatch):
    weights = shutil.copytree(tiny_dino, tmp_path / "dino")
    monkeypatch.setattr(plan, "tune", lambda trials, recipe, *rest: recipe)
    result = start(object_backbone=weights, intervention="full")
    assert result.results["recipe"]["views"] == ["whole", "object"]
    assert "surroundings" in result.results["checked"]
    expected = despur.load(out).predict(photos)

    passes, real = [], TimmTower.class_token
    monkeypatch.setattr(TimmTower, "class_token", lambda tower, x: passes.append(x.shape[1] - 5) or real(tower, x))
    moved = despur.load(out, object_backbone=str(weights.rename(tmp_path / "moved")))
    assert moved.predict(expected[0].path)[0].confidence == pytest.approx(expected[0].confidence, abs=0.01)
    assert passes == [64, 14]  # the mask and the object
    moved.predict(expected[0].path, classes=["owl", "heron"])
    assert len(passes) == 2


@pytest.mark.parametrize(
    "recipe", [ZERO_SHOT, plan.Recipe(("object",)), plan.Recipe(("whole", "object"), 0.5, erase=True)], ids=str
)
def test_a_saved_model_gives_the_logits_of_the_head_that_was_solved(start, out, tiny_dino, monkeypatch, recipe):
    seen, make_plan = [], train.make_plan
    monkeypatch.setattr(plan, "choose", lambda *arguments: (recipe, ""))
    monkeypatch.setattr(train, "make_plan", lambda treatments: seen.append(treatments) or make_plan(treatments))
    start(object_backbone=tiny_dino)
    problem, rows = seen[0].problem(), (out / "groups.csv").read_text()
    paths = [str(out.parent / "photos" / line.split(",")[0]) for line in rows.splitlines()[1:]]
    logits = torch.cat(list(despur.load(out, precision="fp32").logits(paths)))
    torch.testing.assert_close(logits, problem.solve(torch.arange(30), recipe)(problem.views), atol=1e-3, rtol=0)


def test_a_mark_at_the_edge_of_a_wide_image_is_seen(start, out, tmp_path):
    start()
    plain = Image.new("RGB", (120, 30), "grey")
    plain.save(tmp_path / "plain.png")
    plain.paste("red", (0, 0, 30, 30))
    plain.save(tmp_path / "marked.png")
    first, second = despur.load(out).predict([tmp_path / "plain.png", tmp_path / "marked.png"])
    assert first.confidence != second.confidence


@pytest.mark.parametrize("seed", range(6))
def test_small_and_odd_sets_give_a_model_and_a_report(tmp_path, tiny_clip, tiny_dino, seed):
    draw, rows = random.Random(seed), ["path,label,split,group,site,patient_id"]
    has_test, has_groups, has_subjects, is_flat = (draw.random() < 0.4 for _ in range(4))
    for label in range(draw.choice([2, 2, 3, 5])):
        for number in range(draw.choice([1, 2, 3, 9, 16])):
            size = draw.choice([(30, 30), (30 + 20 * label, 30)])
            image = (
                Image.new("RGB", size, (60 * label, number, 9))
                if is_flat
                else Image.frombytes("RGB", size, draw.randbytes(3 * size[0] * 30))
            )
            image.point(lambda level, label=label: level // (1 + label % 2)).save(tmp_path / f"{label}-{number}.png")
            split, site = (
                "test" if has_test and number % 3 == 2 else "train",
                draw.choice(["", "a", "ab"[label % 2], "ab"[label % 2]]),
            )
            group, subject = draw.choice("xy") * has_groups, f"{label}-{number // (8 if has_subjects else 1)}"
            rows.append(f"{label}-{number}.png,c{label},{split},{group},{site},{subject}")
    (tmp_path / "all.csv").write_text("\n".join(rows))
    options = {"backbone": tiny_clip, "object_backbone": draw.choice([tiny_dino, None]), "suspect": ["a|b", "ruler"]}
    scanned = despur.scan(tmp_path / "all.csv", **options)
    result = despur.run(tmp_path / "all.csv", tmp_path / "run", intervention=draw.choice(["auto", "full"]), **options)
    assert all(0 < each["strength"] <= 1 for each in scanned.findings + result.findings)
    assert "NaN" not in (tmp_path / "run/results.json").read_text()
    assert 0 < despur.load(tmp_path / "run").predict(tmp_path / "0-0.png")[0].confidence <= 1
