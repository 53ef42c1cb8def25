import pytest
from coop_runs import CHECKOUT
from hypothesis import given
from hypothesis import strategies as st
from yacs.config import CfgNode

from despur.compat.coop.arguments import train_parser
from despur.compat.coop.config import extend_cfg, flatten, read_config_file, read_pairs
from despur.compat.coop.keys import all_keys
from despur.compat.coop.train import run_command
from despur.compat.coop.translation import translate
from despur.errors import DespurError


def listed(capsys, *words):
    run_command(train_parser().parse_args(["--list-keys", *map(str, words)]))
    return dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())


def test_later_sources_win(tmp_path, capsys):
    (tmp_path / "data.yaml").write_text("SEED: 1\nOUTPUT_DIR: a\nDATASET: {NAME: a, ROOT: a}")
    (tmp_path / "trainer.yaml").write_text("SEED: 2\nOUTPUT_DIR: b\nDATASET: {ROOT: b}")
    files = "--dataset-config-file", tmp_path / "data.yaml", "--config-file", tmp_path / "trainer.yaml"
    keys = listed(capsys, *files, "--seed", 0, "--output-dir", "c", "OUTPUT_DIR", "d")
    assert [keys[key] for key in ("DATASET.NAME", "DATASET.ROOT", "SEED", "OUTPUT_DIR")] == ["'a'", "'b'", "0", "'d'"]


def test_values_are_read_as_yacs_reads_them(tmp_path):
    (tmp_path / "a.yaml").write_text("INPUT:\n  SIZE: (224, 224)\nOPTIM:\n  WARMUP_CONS_LR: 2e-5\n  STEPSIZE: [3, 5]")
    pairs = ["TRAINER.SAS.LAMBDA", "1", "TRAINER.COOP.CSC", "true", "TRAINER.COOP.CTX_INIT", "1", "TRAINER.NAME", "sas"]
    settings = translate(read_config_file(tmp_path / "a.yaml") | read_pairs(pairs))
    job, optim, learner = settings.job, settings.settings.optim_settings(1), settings.settings.learner_settings
    assert (job.size, optim.warmup_cons_lr, optim.stepsize) == ((224, 224), 2e-5, (3, 5))
    assert (settings.settings.sas_weight, learner.csc, learner.ctx_init) == (1.0, True, "1")
    assert (optim.momentum, optim.weight_decay, job.trainer) == (0.9, 5e-4, "SAS")


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("configs/**/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_load_here_and_into_yacs(path):
    cfg = extend_cfg(CfgNode())
    cfg.merge_from_file(str(path))
    assert translate(flatten(cfg)) == translate(read_config_file(path))


def test_the_coop_trainer_is_text_prompts_with_any_config():
    settings = translate({"TRAINER.NAME": "CoOp", "TRAINER.SAS.LEARNER": "tower", "TRAINER.COOP.N_CTX": 3}).settings
    assert (settings.learner, settings.learner_settings.n_ctx, settings.sas_weight) == ("prompts", 3, 0)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("OPTIM.MAX_EPOCHS 3", "Unknown key OPTIM.MAX_EPOCHS in the command line. Did you mean OPTIM.MAX_EPOCH?"),
        ("OPTIM.LR", "Give each key one value"),
        ("OPTIM.LR 1 --eval-only", "Put every flag before them"),
        ("OPTIM.LR fast", "OPTIM.LR is 'fast'. It must be a valid number"),
        ("OPTIM.LR -1", "OPTIM.LR is -1. It must be greater than or equal to 0"),
        ("OPTIM.MAX_EPOCH 2.5", "valid integer"),
        ("TRAINER.NAME ProGrad", "Use one of SAS, BlurFlip, GroupDRO, .*CoOp"),
        ("TRAINER.COOP.CLASS_TOKEN_POSITION back", "TRAINER.COOP.CLASS_TOKEN_POSITION is 'back'"),
        ("INPUT.TRANSFORMS cutout", "random_resized_crop"),
        ("DATALOADER.TRAIN_X.BATCH_SIZE 0", "greater than or equal to 1"),
    ],
)
def test_a_bad_pair_is_named(pairs, message):
    with pytest.raises(DespurError, match=message):
        translate(read_pairs(pairs.split()))


def test_an_unknown_key_in_a_file_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text("TRAINER:\n  COOP:\n    NCTX: 4")
    with pytest.raises(DespurError, match=r"TRAINER\.COOP\.NCTX in .*a\.yaml\. Did you mean TRAINER\.COOP\.N_CTX"):
        read_config_file(tmp_path / "a.yaml")


@given(
    st.sampled_from(sorted(all_keys())),
    st.sampled_from(["", "0", "-1", "1e999", "None", "()", "[[1]]", "{1}", "x", "\0"]),
)
def test_any_value_gives_settings_or_one_line(key, value):
    try:
        settings = translate({key: value})
    except DespurError as error:
        assert "\n" not in str(error)
    else:
        assert translate(settings.values) == settings


def test_extending_a_config_keeps_what_it_has():
    cfg = extend_cfg(CfgNode({"OPTIM": {"LR": 0.5}, "TRAINER": {"MAPLE": {"N_CTX": 2}}}))
    assert (cfg.OPTIM.LR, cfg.TRAINER.MAPLE.N_CTX, cfg.TRAINER.SAS.CLASS_FRACTION) == (0.5, 2, 0.1)
    assert translate(flatten(cfg)).settings.sas_weight == 2
    cfg.merge_from_list(["TRAINER.SAS.LAMBDA", "1", "TRAINER.NAME", "CoOp"])
    assert translate(flatten(cfg)).settings.sas_weight == 1
