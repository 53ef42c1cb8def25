"""What `sas_train.py` does."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from despur.compat.coop.arguments import FLAG_KEYS
from despur.compat.coop.config import find_config, read_config_file, read_pairs, to_settings, to_values
from despur.compat.coop.data import load_shots
from despur.compat.coop.experiment import Experiment
from despur.compat.coop.log import COOP_END_OF_TRAINING, MAPLE_END_OF_TRAINING, Log, logged_run
from despur.errors import DespurError
from despur.training.loop import fit
from despur.training.parallel import process_group


def run_command(arguments: Namespace) -> None:
    values = _values(arguments)
    settings = to_settings(values)
    if arguments.list_keys:
        print(*(f"{key}: {value!r}" for key, value in sorted(to_values(settings).items())), sep="\n")
        return
    if not arguments.eval_only and (arguments.model_dir or arguments.load_epoch is not None):
        raise DespurError("--model-dir and --load-epoch are for testing. Add --eval-only, or use --resume to train on.")
    if arguments.eval_only and not (arguments.model_dir or settings.init_weights or settings.trainer == "ZeroshotCLIP"):
        raise DespurError(
            f"--eval-only would test an untrained {settings.trainer}. Name a trained one with --model-dir."
        )
    log = Log()
    with process_group(settings.use_cuda):
        if arguments.engine == "dassl":
            from despur.compat.dassl.engine import run_in_dassl

            run_in_dassl(settings, values, arguments, log)
            return
        dataset = load_shots(settings.dataset, settings.root, settings.shots, settings.seed, settings.subsample)
        experiment = Experiment(settings, dataset, log)
        if arguments.eval_only:
            test(experiment, log, arguments.model_dir, arguments.load_epoch)
        elif arguments.no_train:
            experiment.check_training()
        else:
            train(experiment, log)


def train(experiment: Experiment, log: Log) -> None:
    experiment.check_training()
    settings = experiment.settings
    with logged_run(experiment, log):
        for stage in experiment.stages():
            done = stage.resume(Path(settings.resume).expanduser() if settings.resume else None)
            fit(stage.method, stage.batches, stage.optimiser, done, stage.end_epoch, log, settings.steps_per_line)
        log(MAPLE_END_OF_TRAINING)
        log(COOP_END_OF_TRAINING)
        if not settings.no_test:
            _report(experiment, log)


def test(experiment: Experiment, log: Log, model_dir: str | None, epoch: int | None) -> None:
    if model_dir:
        experiment.load(Path(model_dir).expanduser(), epoch)
    with logged_run(experiment, log):
        _report(experiment, log)


def _report(experiment: Experiment, log: Log) -> None:
    log(f"Evaluate on the *{experiment.settings.test_split}* set")
    results = experiment.results(experiment.settings.test_split)
    for line in results.lines(experiment.settings.per_class_result):
        log(line)
    experiment.save_results(results)


def _values(arguments: Namespace) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in filter(None, (arguments.dataset_config_file, arguments.config_file)):
        values |= read_config_file(find_config(name, arguments.trainer or "SAS"))
    flags = {key: getattr(arguments, name) for name, (key, _) in FLAG_KEYS.items()}
    return values | {key: value for key, value in flags.items() if value} | read_pairs(arguments.opts)
