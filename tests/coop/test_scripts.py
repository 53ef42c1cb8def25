import csv
import sys

import pytest
from coop_runs import CHECKOUT, RECIPE, call, results

from despur.cli.benchmark import benchmark
from despur.compat.coop.tables import as_csv, as_latex, as_markdown, table_rows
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
    rows = table_rows({("a_b|c", "SAS"): [(80, 60), (90, 70)], ("=d", "SAS"): [(50, 50), (50, 50)]})
    assert as_markdown(rows).splitlines()[2:] == [
        r"| a\_b\|c | SAS | 85.00 ± 5.00 | 65.00 ± 5.00 | 73.67 ± 5.09 |",
        "| =d | SAS | 50.00 ± 0.00 | 50.00 ± 0.00 | 50.00 ± 0.00 |",
        "| Average | SAS | 67.50 ± 2.50 | 57.50 ± 2.50 | 62.10 ± 2.52 |",
    ]
    assert as_csv(rows).splitlines()[2] == "'=d,SAS,2,50.0,0.0,50.0,0.0,50.0,0.0"
    assert r"a\_b\textbar{}c & SAS & 85.00 $\pm$ 5.00 & " in as_latex(rows)
