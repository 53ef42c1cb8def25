import io

import pytest
import torch
from yacs.config import CfgNode

from despur.dassl import CurrentTorch


class Trainer:
    """As much of Dassl's as bears on the schedule."""

    def __init__(self, cfg):
        self.cfg = cfg
        self.build_model()

    def build_model(self):
        if self.cfg.OPTIM.WARMUP_EPOCH > 0:
            raise TypeError("Dassl's warm-up scheduler")
        self.optim = torch.optim.SGD([torch.zeros(1)], self.cfg.OPTIM.LR)
        self.sched = torch.optim.lr_scheduler.CosineAnnealingLR(self.optim, self.cfg.OPTIM.MAX_EPOCH)
        self._scheds = {"prompts": self.sched, "frozen": None}


def test_a_trainer_warms_up_at_dassls_rates_and_its_schedule_loads():
    keys = {"LR": 0.4, "MAX_EPOCH": 4, "LR_SCHEDULER": "cosine", "WARMUP_EPOCH": 1, "WARMUP_TYPE": "constant"}
    cfg = CfgNode({"OPTIM": keys})
    cfg.freeze()
    trainer, rates = type("Mended", (CurrentTorch, Trainer), {})(cfg), []
    for _ in range(4):
        rates.append(trainer.optim.param_groups[0]["lr"])
        trainer.optim.step()
        trainer._scheds["prompts"].step()
    assert rates == pytest.approx([1e-5, 0.4, 0.2 + 0.2 * 0.5**0.5, 0.2])
    torch.save(trainer.sched.state_dict(), saved := io.BytesIO())
    assert torch.load(io.BytesIO(saved.getvalue()), weights_only=True)["last_epoch"] == 4
    assert trainer.cfg.OPTIM.WARMUP_EPOCH == 1
