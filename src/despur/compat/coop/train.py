"""What `sas_train.py` does."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from despur.compat.coop.arguments import FLAG_KEYS
from despur.compat.coop.config import find_config, read_config_file, read_pairs
from despur.compat.coop.data import load_shots
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.log import COOP_END_OF_TRAINING, MAPLE_END_OF_TRAINING, Log
from despur.compat.coop.result_lines import result_lines
from despur.compat.coop.translation import translate
from despur.errors import DespurError
from despur.training.parallel import process_group


def run_command(arguments: Namespace) -> None:
    values = _values(arguments)
    config = translate(values)
    job = config.job
    if arguments.list_keys:
        print(*(f"{key}: {value!r}" for key, value in sorted(config.values.items())), sep="\n")
        return
    if not arguments.eval_only and (arguments.model_dir or arguments.load_epoch is not None):
        raise DespurError("--model-dir and --load-epoch are for testing. Add --eval-only, or use --resume to train on.")
    if arguments.eval_only and config.is_trained and not (arguments.model_dir or job.init_weights):
        raise DespurError(f"--eval-only would test an untrained {job.trainer}. Name a trained one with --model-dir.")
    log = Log()
    with process_group(job.use_cuda):
        if arguments.engine == "dassl":
            from despur.compat.dassl.engine import run_in_dassl

            run_in_dassl(values | config.values, arguments, log)
            return
        host = CoOpHost(config, load_shots(job.dataset, job.root, job.shots, job.seed, job.subsample), log)
        if arguments.eval_only:
            test(host, log, arguments.model_dir, arguments.load_epoch)
        elif arguments.no_train:
            host.check_training()
        else:
            train(host, log)


def train(host: CoOpHost, log: Log) -> None:
    host.check_training()
    with host.running(log):
        sas, descriptions = ("with" if each else "without" for each in (host.job.sas_weight, host.uses_descriptions))
        log(f"Learner: {host.config.title}, {sas} SAS, {descriptions} class descriptions")
        host.advance("train")
        host.log(MAPLE_END_OF_TRAINING)
        host.log(COOP_END_OF_TRAINING)
        if not host.job.no_test:
            _report(host)


def test(host: CoOpHost, log: Log, model_dir: str | None, epoch: int | None) -> None:
    if model_dir:
        host.load(Path(model_dir).expanduser(), epoch)
    with host.running(log):
        _report(host)


def _report(host: CoOpHost) -> None:
    host.log(f"Evaluate on the *{host.job.test_split}* set")
    figures = host.figures(host.job.test_split)
    for line in result_lines(figures, host.job.per_class_result):
        host.log(line)
    host.save_results(figures)


def _values(arguments: Namespace) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in filter(None, (arguments.dataset_config_file, arguments.config_file)):
        values |= read_config_file(find_config(name, arguments.trainer or "SAS"))
    flags = {key: getattr(arguments, name) for name, (key, _) in FLAG_KEYS.items()}
    return values | {key: value for key, value in flags.items() if value} | read_pairs(arguments.opts)
