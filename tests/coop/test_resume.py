import shutil
import subprocess
import sys
import time

import pytest
from coop_runs import CHECKOUT, assert_same_run, python

from despur.errors import DespurError
from despur.experiment.checkpoint_files import saved_epochs
from despur.experiment.checkpoints import Checkpoints

GROUPED = "DATASET.NAME grouped.csv"
CASES = {
    "fresh views": ("CoOp", "INPUT.CACHED_VIEWS 0"),
    "sas": ("SAS", "{given} TRAINER.SAS.CLASS_FRACTION 1"),
    "tower, best epoch": ("SAS", "{given} TRAINER.SAS.LEARNER tower OPTIM.NAME adamw TEST.FINAL_MODEL best_val"),
    "group dro": ("GroupDRO", f"{GROUPED} TRAINER.GROUPDRO.AUTOMATIC_ADJUSTMENT True"),
    "blur-flip network": ("BlurFlip", f"{GROUPED} MODEL.BACKBONE.NAME {{network}} TRAINER.BLURFLIP.ERM_EPOCHS 2"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_run_stopped_after_every_epoch_equals_an_uninterrupted_one(run, tiny_network, monkeypatch, case):
    trainer, pairs = CASES[case]
    pairs = pairs.format(given=run.given, network=tiny_network)
    whole = run("whole", trainer, pairs)
    end_epoch = Checkpoints.end_epoch

    def end_and_stop(stage, done):
        end_epoch(stage, done)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "end_epoch", end_and_stop)
    for _ in range(5 if trainer == "BlurFlip" else 3):
        with pytest.raises(KeyboardInterrupt):
            run("stopped", trainer, pairs)
    assert_same_run(run("stopped", trainer, pairs), whole)


def test_a_killed_process_carries_on_to_the_same_result(run):
    pairs = f"{run.given} OPTIM.MAX_EPOCH 30"
    words = [sys.executable, CHECKOUT / "sas_train.py", *run.words("killed", "SAS", pairs)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and max(saved_epochs(run.folder / "killed"), default=0) < 2:
            time.sleep(0.005)
        process.kill()
    assert 2 <= max(saved_epochs(run.folder / "killed")) < 30
    assert_same_run(run("killed", "SAS", pairs), run("whole", "SAS", pairs), tolerance=1e-6)


def test_resume_takes_up_another_folder_and_leaves_it_alone(run):
    whole = run("whole", pairs="TRAIN.CHECKPOINT_FREQ 2")
    assert list(saved_epochs(whole)) == [2, 3]
    early = shutil.copytree(whole, run.folder / "early")
    saved_epochs(early)[3].unlink()
    with pytest.raises(DespurError, match="has not finished"):
        run("tested", flags=f"--eval-only --model-dir {early}")
    with pytest.raises(DespurError, match=r"OPTIM\.LR: 0.02 there, 0.5 now"):
        run("other", pairs="OPTIM.LR 0.5", flags=f"--resume {early}")
    resumed = run("resumed", flags=f"--resume {early}")
    assert_same_run(resumed, whole)
    assert "epoch [2/3]" not in (resumed / "log.txt").read_text()
    assert list(saved_epochs(early)) == [2]


def test_two_processes_give_the_result_of_one(run, tmp_path):
    # Odd batches and class counts, so that the shares are padded. SAS probes and mines for itself in the first.
    cases = {
        "sas": ("SAS", "DATASET.SUBSAMPLE_CLASSES base TRAINER.SAS.CLASS_FRACTION 1 TRAINER.SAS.PSEUDO_BATCH_SIZE 3"),
        "tower": ("SAS", f"{run.given} TRAINER.SAS.LEARNER tower INPUT.CACHED_VIEWS 0 OPTIM.LR 0.001"),
        "cocoop": ("SAS", f"{run.given} TRAINER.SAS.LEARNER cocoop TRAINER.SAS.PROMPTED_CATEGORIES True"),
        "promptsrc": ("SAS", f"{run.given} TRAINER.SAS.LEARNER promptsrc OPTIM.MAX_EPOCH 2"),
        "dro": ("GroupDRO", "TRAINER.GROUPDRO.GROUPS blur_flip TEST.FINAL_MODEL best_val"),
    }
    driver = tmp_path / "driver.py"
    driver.write_text(
        "from despur.compat.coop.commands import sas_train\n"
        "from despur.training.parallel import process_group\n"
        "with process_group(use_cuda=False):\n"
        + "".join(f"    sas_train({run.words(name + '2', *case)})\n" for name, case in cases.items())
    )
    python("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, driver)
    for name, case in cases.items():
        assert_same_run(tmp_path / f"{name}2", run(name, *case), tolerance=1e-4)
        log = (tmp_path / f"{name}2/log.txt").read_text()
        assert "processes: 2" in log
        assert log.count("=> result") == 1
        assert (" pse " in log) == (case[0] == "SAS")
