"""An experiment as CoOp keeps one: its output folder, its log, and its checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch import Tensor

from despur.compat.coop.data import experiment_on, require_training_images
from despur.compat.coop.log import Log
from despur.compat.coop.record import (
    BACKBONE_WEIGHTS,
    COMMAND,
    TRAINING_IMAGES,
    claim_folder,
    images_digest,
    migrated,
    model_differences,
    run_outputs,
    run_record,
    saved_record,
)
from despur.compat.coop.translation import Config
from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.evaluation.figures import Figures
from despur.experiment.changes import locked
from despur.experiment.checkpoint_files import find_checkpoint, read_checkpoint, saved_epochs
from despur.experiment.checkpoints import Checkpoints, Record
from despur.experiment.classifier import Classifier
from despur.experiment.experiment import MODEL
from despur.experiment.folder import RunFolder
from despur.experiment.host import Host
from despur.experiment.ownership import digest, digest_of
from despur.experiment.saved_model import read_classifier
from despur.experiment.stages import run_stages
from despur.experiment.steps import check_validation, classifier_of
from despur.experiment.treatments import check_abilities
from despur.files import write_json
from despur.learners.phase import Phase
from despur.training.loop import fit
from despur.training.parallel import is_main, process_count


class CoOpHost(Host):
    """`other_loop` takes the steps in place of despur's own."""

    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        write: Callable[[str], None],
        other_loop: Callable[[Checkpoints], None] | None = None,
    ) -> None:
        self.config, self.job, self.dataset, self._write, self._other_loop = (
            config,
            config.job,
            dataset,
            write,
            other_loop,
        )
        self.folder = Path(self.job.output_dir).expanduser()
        self.experiment = experiment_on(dataset, self.job.dataset, self.folder, config.settings, self)
        sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
        self.log(f"{dataset.root}: {len(dataset.class_names):,} classes; {sizes}")
        task, learner = self.experiment.task, self.experiment.learner
        self.log(f"{self.job.backbone} on {task.device} in {task.dtype}; processes: {process_count()}")
        if learner.frozen_towers:
            self._note_preprocessing()
        descriptions = digest_of(task.descriptions) if task.descriptions else None
        self._record = run_record(config, dataset) | {"loaded weights": None, "core attributes": descriptions}
        self._sources = {BACKBONE_WEIGHTS: digest_of(learner.pretrained_fingerprints())}  # digests of its inputs
        if self.job.init_weights:
            path = Path(self.job.init_weights).expanduser()
            self._restore(path)
            self._sources["the initial weights"] = str(digest(path))

    def log(self, line: str) -> None:
        self._write(line)

    def checkpoints(self, out: Path, phase: Phase) -> Checkpoints:
        record, kept = self._record | self._sources | phase.contents, self.job.epochs_per_kept_checkpoint
        return Checkpoints(phase, out, Path(phase.name), record, self.log, kept, COMMAND, self._resumable_record)

    def loop(self, checkpoints: Checkpoints) -> None:
        if self._other_loop:
            self._other_loop(checkpoints)
            return
        phase, job = checkpoints.phase, self.job
        done = checkpoints.resume(Path(job.resume).expanduser() if job.resume else None)
        fit(phase.objective, phase.batches, phase.optimiser, done, checkpoints.end_epoch, self.log, job.steps_per_line)

    def check_training(self) -> None:
        """Refuse now what would otherwise stop the run later, and note what it learns from."""
        job, dataset, settings = self.job, self.dataset, self.config.settings
        require_training_images(dataset)
        if not job.no_test:
            self.samples(job.test_split)
        if settings.groups == "column" and any(sample.group is None for sample in dataset.train):
            raise DespurError(
                f"GroupDRO needs the train images' groups, and {dataset.root} has none. "
                "Set TRAINER.GROUPDRO.GROUPS to attributes or blur_flip."
            )
        check_abilities(self.experiment)
        check_validation(self.experiment)
        resume = Path(job.resume).expanduser()
        if job.resume and resume.resolve() != self.folder.resolve() and not saved_epochs(resume / "erm"):
            find_checkpoint(resume, None)
        if self.config.is_trained:
            learned_from = dataset.train + (dataset.val if settings.uses_validation else ())
            self._sources[TRAINING_IMAGES] = images_digest(dataset, learned_from)

    def claim_folder(self) -> None:
        claim_folder(self.folder, self._record, self._sources)

    @contextmanager
    def running(self, log: Log) -> Iterator[None]:
        """With the folder locked and claimed, and the log going to its file."""
        started, folder = time.monotonic(), self.folder
        with locked(folder) if is_main() else nullcontext():
            if is_main() and (folder / "log.txt").exists() and not saved_record(folder):
                raise DespurError(f"{folder} holds the log of another program's run. Use another output folder.")
            self.claim_folder()
            with log.start(folder):
                yield
                log(f"Elapsed: {timedelta(seconds=round(time.monotonic() - started))}")

    def advance(self, last: str) -> None:
        """Training is always taken up again: its checkpoints say what is left to do, and refuse another's work."""
        run_stages(self.experiment, RunFolder(self.folder), last, redo=["train"])

    def load(self, run: Path, epoch: int | None) -> None:
        if not self.config.settings.is_stepped:
            self._load_solved(run / MODEL)
            return
        path = find_checkpoint(run, epoch)
        checkpoint = self._restore(path)
        planned = checkpoint.get("record", {}).get("OPTIM.MAX_EPOCH")
        if epoch is None and planned and planned not in saved_epochs(run):
            raise DespurError(
                f"Training in {run} has not finished. Run it again, or choose an epoch with --load-epoch."
            )
        self.log(f"Loaded {path} (epoch {checkpoint.get('epoch')})")
        if run.resolve() != self.folder.resolve() or epoch not in (None, planned):
            self._record["loaded weights"] = digest(path)

    @property
    def uses_descriptions(self) -> bool:
        learner = self.experiment.learner
        return any(learner.task.descriptions.values()) and getattr(learner.settings, "describe_classes", False)

    @property
    def classifier(self) -> Classifier:
        return replace(self.experiment.trained or classifier_of(self.experiment), batch_size=self.job.test_batch_size)

    def samples(self, split: str) -> tuple[Sample, ...]:
        if not self.dataset.splits[split]:
            raise DespurError(f"{self.dataset.root} has no {split} images. Add some, or set TEST.NO_TEST True.")
        return self.dataset.splits[split]

    def figures(self, split: str, predicted: Tensor | None = None) -> Figures:
        samples = self.samples(split)
        predicted = self.classifier.labels([sample.path for sample in samples]) if predicted is None else predicted
        return Figures(samples, predicted, self.dataset.class_names)

    def save_results(self, figures: Figures) -> None:
        if is_main():
            with run_outputs(self.folder).writing("set aside") as into:
                write_json(into / "results.json", figures.as_json())

    def _load_solved(self, folder: Path) -> None:
        """A head that was solved exactly has no checkpoints, only the saved model."""
        classifier = read_classifier(folder, self.experiment.task, lambda name: self.experiment.object_encoder)
        if classifier.class_names != self.dataset.class_names:
            raise DespurError(f"{folder} was trained on other classes than these. Test it on its own classes.")
        self.experiment.trained, self._record["loaded weights"] = classifier, digest(folder)

    def _restore(self, path: Path) -> dict[str, Any]:
        """Put a checkpoint's weights into the learner, unless they were learned for something else."""
        checkpoint, learner = read_checkpoint(path), self.experiment.learner
        saved = migrated(checkpoint.get("record", {}))
        if changed := model_differences(saved, self._record | self._sources, self.config.learner_keys):
            raise DespurError(
                f"{path} was trained as another model ({changed}). Use the settings that it was trained with."
            )
        own_classes = list(self.dataset.class_names)
        if (reason := learner.cannot.get("new classes")) and checkpoint.get("classes", own_classes) != own_classes:
            raise DespurError(
                f"{path} was trained on other classes than these, and cannot take new ones, because {reason}. "
                "Test it on its own classes, or train shared prompts or the image tower."
            )
        try:
            learner.load_state_dict(learner.adopt(checkpoint["state_dict"]))
        except (DespurError, RuntimeError) as error:
            raise DespurError(
                f"{path} does not fit this model ({str(error).splitlines()[:2][-1].strip()}). "
                "Use the trainer, backbone and keys that it was trained with."
            ) from None
        return checkpoint

    def _resumable_record(self, path: Path, checkpoint: dict[str, Any]) -> Record:
        if "record" not in checkpoint:
            raise DespurError(
                f"{path} cannot be resumed here. To start from its weights, set MODEL.INIT_WEIGHTS to it."
            )
        if TRAINING_IMAGES not in checkpoint["record"]:
            self.log(f"{path} knows its images by name alone. If their content has changed, use another output folder.")
        return migrated(checkpoint["record"])

    def _note_preprocessing(self) -> None:
        backbone, job = self.experiment.task.backbone, self.job
        own = backbone.preprocessing
        for key, given, used in (
            ("SIZE", job.size[0], backbone.image_size),
            ("INTERPOLATION", job.interpolation, own.interpolation),
            ("PIXEL_MEAN", job.pixel_mean, tuple(own.mean)),
            ("PIXEL_STD", job.pixel_std, tuple(own.std)),
        ):
            if given and given != used:
                self.log(f"INPUT.{key} is {given}, but {backbone.name} was trained with {used}, which is used.")
