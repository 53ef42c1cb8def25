import json

import numpy as np
import pytest
import torch
import typer
from safetensors.torch import load_file
from typer.testing import CliRunner

from despur import ShortcutDetector, generate_linear_shortcut
from despur.cli.embeddings import embeddings
from despur.compat.shortkit.groupdro import GroupDROConfig, GroupDRODetector
from despur.errors import DespurError

X, Y, G = generate_linear_shortcut(n_samples=800, embedding_dim=20, shortcut_dims=1)


def test_results_have_every_key_that_shortkit_documents():
    detector = ShortcutDetector(methods=["groupdro"], groupdro_n_epochs=5, groupdro_robust_step_size=0.05)
    report = detector.fit(X, Y, group_labels=G).get_results()["groupdro"]["report"]
    direct = GroupDRODetector(GroupDROConfig(n_epochs=5, robust_step_size=0.05)).fit(X, Y, G)
    assert report is detector.results_["groupdro"]["report"]
    assert report["final"] == direct.get_report()["report"]["final"]
    assert (report["success"], report["method"], report["n_groups"]) == (True, "groupdro", 4)
    assert report["final_adv_probs"].shape == (4,)
    assert [epoch["epoch"] for epoch in report["history"]] == [0, 1, 2, 3, 4]
    figures = {"avg_acc", "worst_group_acc", "avg_acc_group:3", "avg_loss_group:0"}
    assert figures <= report["final"].keys()
    assert {f"{split}_{figure}" for split in ("train", "val") for figure in figures} <= report["history"][0].keys()
    assert detector.summary().startswith("GroupDRO shortcut risk: HIGH")
    assert f"{report['final']['worst_group_acc']:.1%}" in detector.summary().splitlines()[-1]


def test_the_page_has_both_plots_and_keeps_names_as_text(tmp_path):
    names = np.array(["<b>bold</b>", "b\x1b[2J", "c", "d"])
    detector = ShortcutDetector().fit(X, Y, names[G])
    detector.generate_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "High risk of a shortcut" in page
    assert page.count('class="line c') == 2
    for weight in detector.results_["groupdro"]["report"]["final_adv_probs"]:
        assert f"width:{weight:.1%}" in page
    assert "&lt;b&gt;bold" in page
    assert "<b>bold" not in page
    assert "\x1b" not in detector.summary()


def test_a_summary_of_many_groups_lists_the_worst():
    groups = np.where(G % 3, 1000 + G, np.arange(len(G)) % 100)
    lines = ShortcutDetector(groupdro_n_epochs=1).fit(X, Y, groups).summary().splitlines()
    assert [line.split()[0] for line in lines[-5:-3]] == ["1001", "1002"]
    assert lines[-3] == "and 62 more"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ShortcutDetector().fit(X, Y), "group_labels is missing"),
        (lambda: ShortcutDetector(methods=["hbac"]), "only GroupDRO"),
        (lambda: ShortcutDetector(groupdro_epochs=3), "groupdro_epochs"),
        (lambda: ShortcutDetector().generate_report("report.pdf", format="pdf"), "Use html"),
        (lambda: generate_linear_shortcut(10, 4, 4), "below embedding_dim"),
    ],
)
def test_bad_use_is_explained(action, message):
    with pytest.raises(DespurError, match=message):
        action()


def run_command(folder, groups, *options):
    for name, array in ("x", X), ("y", Y), ("g", groups):
        np.save(folder / name, array)
    app = typer.Typer()
    app.command()(embeddings)
    paths = [str(folder / f"{name}.npy") for name in "xyg"]
    return CliRunner().invoke(app, [*paths, *map(str, options)], catch_exceptions=False)


def test_the_command_prints_a_summary_and_saves_a_usable_head(tmp_path):
    groups = np.r_[["alone"], G[1:].astype(str)]
    for _ in range(2):
        result = run_command(tmp_path, groups, "--out", tmp_path / "out", "--epochs", 3)
    assert result.stdout.startswith("GroupDRO shortcut risk: HIGH")
    results = json.loads((tmp_path / "out/results.json").read_text(), parse_constant=pytest.fail)
    assert (len(results["report"]["history"]), results["report"]["final"]["avg_acc_group:4"]) == (3, None)
    head = torch.nn.Linear(20, 2)
    head.load_state_dict(load_file(tmp_path / "out/head.safetensors"))
    assert (np.array(results["classes"])[head(torch.from_numpy(X)).argmax(1)] == Y).mean() > 0.85
    assert "High risk" in (tmp_path / "out/report.html").read_text()


def test_the_command_loads_no_pickle_and_spares_another_commands_results(tmp_path):
    with pytest.raises(DespurError, match=r"g\.npy .* needs \.astype\(str\)"):
        run_command(tmp_path, G.astype(object))
    (tmp_path / "results.json").write_text("{}")
    with pytest.raises(DespurError, match="not as despur embeddings wrote it"):
        run_command(tmp_path, G, "--out", tmp_path)
