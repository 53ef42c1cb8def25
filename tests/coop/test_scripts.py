import csv
import sys
from statistics import harmonic_mean

import pytest
from coop_runs import CHECKOUT, RECIPE, call, results
from scipy.stats import ttest_rel

from despur.cli.benchmark import benchmark
from despur.compat.coop.tables import Variant, as_csv, as_latex, as_markdown, table_rows
from despur.errors import DespurError


def script(name, *words, **options):
    return call("bash", CHECKOUT / "scripts/SAS" / name, *words, **options)


def test_the_scripts_and_the_benchmark_command_share_their_runs(run, tmp_path, capsys):
    pairs = f"{RECIPE} MODEL.BACKBONE.NAME {run.backbone}"
    options = {"cwd": tmp_path, "DATA": run.root, "OUTPUT": "out put", "OPTS": pairs, "PYTHON": sys.executable}
    script("base2new_train.sh", "eurosat", 1, "vit_b16_ep25", **options)
    script("base2new_test.sh", "eurosat", 1, "vit_b16_ep25", **options)
    out = tmp_path / "out put"
    base, new = (out / "base2new" / part / "eurosat/shots_16/SAS/vit_b16_ep25" for part in ("train_base", "test_new"))
    expected = [results(part / "seed1")["accuracy"] for part in (base, new)]

    overrides = [f"{key}={value}" for key, value in zip(pairs.split()[::2], pairs.split()[1::2], strict=True)]
    benchmark(["eurosat"], run.root, out, "SAS,ZeroshotCLIP", seeds="1,2", overrides=overrides)
    assert "3 of 3 epochs are done" in (base / "seed1/log.txt").read_text()
    table = out / "base2new/SAS+ZeroshotCLIP_vit_b16_ep25_shots_16"
    assert capsys.readouterr().out == table.with_suffix(".md").read_text()
    row = next(csv.DictReader(table.with_suffix(".csv").read_text().splitlines()))
    for name, part, first in zip(("base", "new"), (base, new), expected, strict=True):
        assert float(row[name]) == pytest.approx((first + results(part / "seed2")["accuracy"]) / 2, abs=0.006)


def test_the_scripts_pass_on_what_they_are_given(tmp_path):
    options = {"cwd": tmp_path, "DATA": "d", "OUTPUT": "o", "PYTHON": "echo"}
    trained = script("base2new_train.sh", "dtd", 0, "my/cfg.yaml", "a.json", "b", **options)
    assert "--output-dir o/base2new/train_base/dtd/shots_16/SAS/cfg/seed0 " in trained
    assert "TRAINER.SAS.SPURIOUS_ATTR_PATH a.json TRAINER.SAS.PSEUDO_IMGS_DIR b" in trained
    assert "--output-dir o/imagenet/SAS/cfg_16shots/seed1 " in script("xd_train.sh", 1, "cfg", **options)
    tested = script("domain_shift.sh", 1, "cfg", LOADEP=7, **options).splitlines()
    for name, line in zip(("imagenetv2", "imagenet_sketch", "imagenet_a", "imagenet_r"), tested, strict=True):
        assert f"--model-dir o/imagenet/SAS/cfg_16shots/seed1 --load-epoch 7 DATASET.NAME {name} " in line


def test_a_missing_dataset_stops_the_benchmark_before_its_first_run(run):
    with pytest.raises(DespurError, match="is missing"):
        benchmark(["eurosat", "dtd"], run.root, run.folder / "out")
    assert not (run.folder / "out").exists()


def test_the_table_equals_a_worked_example():
    first, second = Variant("a_b|c", "SAS", "tower", True, "yes", 16), Variant("=d", "SAS", "tower", True, "no", 16)
    rows = table_rows({first: [(80, 60), (90, 70)], second: [(50, 50), (50, 50)]})
    assert as_markdown(rows).splitlines()[2:] == [
        r"| a\_b\|c | tower | yes | yes | 85.00 ± 5.00 | 65.00 ± 5.00 | 73.67 ± 5.09 |",
        "| =d | tower | yes | no | 50.00 ± 0.00 | 50.00 ± 0.00 | 50.00 ± 0.00 |",
        "| Average | tower | yes | some | 67.50 ± 2.50 | 57.50 ± 2.50 | 62.10 ± 2.52 |",
    ]
    assert as_csv(rows).splitlines()[2] == "'=d,SAS,2,50.0,0.0,50.0,0.0,50.0,0.0,tower,yes,no,16,,,"
    assert r"a\_b\textbar{}c & tower & yes & yes & 85.00 $\pm$ 5.00 & " in as_latex(rows)


def test_the_gain_from_sas_has_the_interval_of_a_paired_t_test():
    off, on = [(80, 60), (90, 70), (70, 71)], [(81, 62), (90, 73), (72, 70)]
    rows = table_rows({Variant("d", "CoOp", "CoOp", sas, "no", 16): own for sas, own in ((False, off), (True, on))})
    interval = ttest_rel(*([harmonic_mean(pair) for pair in own] for own in (on, off))).confidence_interval()
    assert (rows[0].gain, rows[1].gain[1:]) == ((), pytest.approx(tuple(interval)))
    assert f"({interval.low:+.2f} to {interval.high:+.2f}) |" in as_markdown(rows)


def test_one_command_pairs_each_learner_with_sas_and_draws_the_curves(run, tmp_path):
    pairs = f"{RECIPE} {run.given} OPTIM.MAX_EPOCH 1".split()
    overrides = [f"{key}={value}" for key, value in zip(pairs[::2], pairs[1::2], strict=True)]
    options = {"seeds": "1", "shots": "1,4", "overrides": overrides, "backbone": str(run.backbone)}
    benchmark(["eurosat"], run.root, tmp_path, "coop,ZeroshotCLIP", **options, compare_sas=True, few_shot=True)
    rows = list(csv.DictReader(next(tmp_path.glob("fewshot/*.csv")).read_text().splitlines()))
    assert [(row["learner"], row["shots"], row["sas"]) for row in rows] == [
        *(("CoOp", shots, sas) for shots in "14" for sas in ("no", "yes")),
        *(("ZeroshotCLIP", shots, "no") for shots in "14"),
    ]
    plain, shielded = (next(tmp_path.glob(f"fewshot/eurosat/shots_4/{name}/*/seed1")) for name in ("CoOp", "CoOp+SAS"))
    assert [" pse " in (folder / "log.txt").read_text() for folder in (plain, shielded)] == [False, True]
    gain = results(shielded)["accuracy"] - results(plain)["accuracy"]
    assert float(rows[3]["sas_gain"]) == pytest.approx(gain, abs=0.006)
    assert "CoOp + SAS" in next(tmp_path.glob("fewshot/*.svg")).read_text()
