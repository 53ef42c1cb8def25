"""`sas_train.py --engine dassl`."""

from argparse import Namespace
from contextlib import redirect_stdout
from typing import Any

from despur.compat.coop.config import set_values
from despur.compat.coop.log import Log
from despur.errors import DespurError
from despur.training.parallel import process_count


def run_in_dassl(values: dict[str, Any], arguments: Namespace, log: Log) -> None:
    if process_count() > 1:
        raise DespurError("Dassl trains in one process. Start only one, or leave out --engine dassl.")
    try:
        from dassl.config import get_cfg_default
        from dassl.engine import build_trainer
        from dassl.utils import set_random_seed
    except ImportError as error:
        raise DespurError(
            f"Dassl cannot be imported ({error}). Install it and its requirements from "
            "https://github.com/KaiyangZhou/Dassl.pytorch, or leave out --engine dassl."
        ) from None
    from despur.compat.dassl.trainers import register, trainer_class

    register(trainer_class(values["TRAINER.NAME"]))
    cfg = set_values(get_cfg_default(), values)
    cfg.freeze()
    set_random_seed(cfg.SEED)  # Dassl's datasets draw their shots from the global generators
    with redirect_stdout(log):
        trainer = build_trainer(cfg)
        if arguments.eval_only:
            trainer.load_model(arguments.model_dir, arguments.load_epoch)
        else:
            trainer.host.check_training()
        if arguments.eval_only or not arguments.no_train:
            with trainer.host.running(log):
                (trainer.test if arguments.eval_only else trainer.train)()
