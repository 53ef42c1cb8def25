"""One run of a trainer, apart from the loop that drives it: ours and Dassl's both train its stages."""

import hashlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from despur.compat.coop.checkpoints import find_checkpoint, saved_epochs
from despur.compat.coop.data import require_training_images
from despur.compat.coop.grouping import Groups, column_contexts, detect_flips
from despur.compat.coop.model import Model
from despur.compat.coop.probing import infer_contexts
from despur.compat.coop.record import (
    BACKBONE_WEIGHTS,
    TRAINING_IMAGES,
    backbone_digest,
    claim_folder,
    images_digest,
    run_outputs,
    run_record,
)
from despur.compat.coop.restore import restore
from despur.compat.coop.results import Results
from despur.compat.coop.settings import Settings
from despur.compat.coop.shield import build_shield, shield_digest, spurious_attributes
from despur.compat.coop.stage import Stage
from despur.data.dataset import Dataset, Sample
from despur.errors import DespurError
from despur.experiment.folder import digest, digest_of
from despur.files import write_json
from despur.learners.network import Network
from despur.learners.objective import Objective
from despur.shortcuts.groups.file import read_groups, write_groups
from despur.shortcuts.pseudo.categories import PseudoCategories
from despur.training.batches import Batches, PseudoImages
from despur.training.group_dro import GroupDROLoss
from despur.training.optimiser import Optimiser
from despur.training.parallel import is_main, process_count, wait_for_all
from despur.training.sampling import balanced_weights


class Experiment:
    def __init__(self, settings: Settings, dataset: Dataset, log: Callable[[str], None] = print) -> None:
        self.settings, self.dataset, self.log = settings, dataset, log
        self.folder = Path(settings.output_dir).expanduser()
        self.record = run_record(settings, dataset) | {"loaded weights": None}
        sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
        log(f"{dataset.root}: {len(dataset.class_names):,} classes; {sizes}")
        self.model = Model(settings, dataset, log)
        self.record["core attributes"] = self.model.descriptions and digest_of(self.model.descriptions)
        log(f"{settings.backbone} on {self.model.device} in {self.model.dtype}; processes: {process_count()}")
        self.sources = {BACKBONE_WEIGHTS: self._backbone_digest()}
        if settings.init_weights:
            path = Path(settings.init_weights).expanduser()
            restore(self.model, dataset, self.record | self.sources, path)
            self.sources["the initial weights"] = str(digest(path))

    def claim_folder(self) -> None:
        claim_folder(self.folder, self.record, self.sources)

    def check_training(self) -> None:
        """Refuse now what would otherwise stop the run later, and note what it learns from."""
        settings, dataset = self.settings, self.dataset
        require_training_images(dataset)
        if not settings.no_test:
            self.samples(settings.test_split)
        if settings.final_model != "last_step" and not dataset.val:
            raise DespurError(f"{dataset.root} has no validation images to select on. Set TEST.FINAL_MODEL last_step.")
        if settings.final_model == "best_val_group":
            column_contexts(dataset, "val", "best_val_group", "Set TEST.FINAL_MODEL to best_val or last_step.")
        if settings.group_source == "column":
            column_contexts(dataset, "train", "GroupDRO", "Set TRAINER.GROUPDRO.GROUPS to attributes or blur_flip.")
        if settings.trainer == "GroupDRO" and settings.group_dro.automatic_adjustment:
            column_contexts(dataset, "val", "Automatic adjustment", "Turn it off.")
            if settings.groups != "column":
                raise DespurError("Automatic adjustment needs true groups. Turn it off, or take groups from a column.")
        resume = Path(settings.resume).expanduser()
        if settings.resume and resume.resolve() != self.folder.resolve() and not saved_epochs(resume / "erm"):
            find_checkpoint(resume, None)
        if settings.trainer != "ZeroshotCLIP" and TRAINING_IMAGES not in self.sources:
            validates = settings.final_model != "last_step" or settings.group_dro.automatic_adjustment
            self.sources[TRAINING_IMAGES] = images_digest(dataset, dataset.train + (dataset.val if validates else ()))

    def stages(self) -> Iterator[Stage]:
        """Train each before asking for the next."""
        if self.settings.trainer == "ZeroshotCLIP":
            return
        shield = groups = None
        if self.settings.trainer == "SAS":
            shield = build_shield(self.settings, self.model.encoder, self.dataset, self.folder, self.log)
        if self.settings.group_source == "column":
            groups = Groups.of(self.dataset.train, [str(sample.group) for sample in self.dataset.train])
        elif self.settings.group_source:
            groups_file = self.folder / "groups.csv"
            missing = not groups_file.exists()
            wait_for_all()
            if missing:
                yield from self._infer_groups(groups_file)
            groups = Groups.of(self.dataset.train, read_groups(groups_file, self.dataset, self.dataset.train))
            self.log(f"The groups are inferred, and stand in {groups_file}")
        if groups:
            self.log(groups.describe(self.dataset.class_names))
        stage = self._stage(self.settings, "", shield, groups)
        stage.validate = lambda: self._validate(stage, groups)
        yield stage
        if self.settings.final_model != "last_step":
            self.load(self.folder, None)

    def load(self, run: Path, epoch: int | None) -> None:
        path = find_checkpoint(run, epoch)
        checkpoint = restore(self.model, self.dataset, self.record | self.sources, path)
        planned = checkpoint.get("record", {}).get("OPTIM.MAX_EPOCH")
        if epoch is None and planned and planned not in saved_epochs(run):
            raise DespurError(
                f"Training in {run} has not finished. Run it again, or choose an epoch with --load-epoch."
            )
        self.log(f"Loaded {path} (epoch {checkpoint.get('epoch')})")
        if run.resolve() != self.folder.resolve() or epoch not in (None, planned):
            self.record["loaded weights"] = digest(path)

    def samples(self, split: str) -> tuple[Sample, ...]:
        if not self.dataset.splits[split]:
            raise DespurError(f"{self.dataset.root} has no {split} images. Add some, or set TEST.NO_TEST True.")
        return self.dataset.splits[split]

    def results(self, split: str, predicted: Tensor | None = None) -> Results:
        samples = self.samples(split)
        predicted = self.model.predict([sample.path for sample in samples]) if predicted is None else predicted
        return Results(samples, predicted, self.dataset.class_names)

    def save_results(self, results: Results) -> None:
        if is_main():
            with run_outputs(self.folder).writing("set aside") as into:
                write_json(into / "results.json", results.figures())

    def _backbone_digest(self) -> str:
        if not isinstance(network := self.model.learner, Network):
            return backbone_digest(self.model.encoder.backbone)
        weights = network.body.state_dict().values()
        return digest_of([hashlib.sha256(each.cpu().numpy().tobytes()).hexdigest() for each in weights])

    def _infer_groups(self, path: Path) -> Iterator[Stage]:
        settings, dataset, columns = self.settings, self.dataset, None
        if settings.group_source == "attributes":
            encoder = self.model.encoder
            spurious = spurious_attributes(settings, encoder, dataset, self.folder, self.log).spurious
            contexts = infer_contexts(encoder, dataset, spurious, settings.seed)
        else:
            initial = deepcopy(self.model.learner.state_dict())
            epochs, lr = settings.erm_epochs or settings.optim.max_epoch, settings.erm_lr or settings.optim.lr
            self.log("Plain training, to find the images whose prediction blur changes")
            yield self._stage(replace(settings, optim=replace(settings.optim, max_epoch=epochs, lr=lr)), "erm")
            flips = detect_flips(self.model, dataset, self.log)
            contexts, columns = flips.contexts, flips.columns
            self.model.learner.load_state_dict(initial)
        if is_main():
            with run_outputs(path.parent).writing("keep") as into:
                write_groups(into / path.name, dataset, dataset.train, contexts, columns)
        wait_for_all()

    def _stage(
        self, settings: Settings, subfolder: str, shield: PseudoCategories | None = None, groups: Groups | None = None
    ) -> Stage:
        model, train = self.model, self.dataset.train
        group_loss = pseudo = None
        if shield:
            pseudo = PseudoImages(model.inputs(shield.paths), shield.labels, settings.shield.pseudo_batch_size)
        if groups and settings.trainer == "GroupDRO":
            group_loss = GroupDROLoss(groups.ids.bincount(), settings.group_dro)
        method = Objective(model.learner, shield.loss if shield else None, settings.shield.weight, group_loss)
        batches = Batches(
            model.training_inputs([sample.path for sample in train], settings.optim.max_epoch),
            torch.tensor([sample.label for sample in train]),
            settings.batch_size,
            settings.seed,
            weights=balanced_weights(groups.ids) if groups else None,
            groups=groups.ids if groups else None,
            pseudo=pseudo,
            device=model.device,
            workers=settings.workers,
        )
        contents = {
            "attributes and pseudo images": shield and shield_digest(shield),
            "groups": groups and digest_of(groups.ids.tolist()),
        }
        return Stage(
            model,
            method.to(model.device),
            batches,
            Optimiser(model.learner, settings.optim, fp16=model.dtype == torch.float16),
            self.folder,
            subfolder,
            self.record | self.sources | contents,
            self.dataset.class_names,
            self.log,
        )

    def _validate(self, stage: Stage, groups: Groups | None) -> float | None:
        if (
            groups
            and isinstance(stage.method.group_loss, GroupDROLoss)
            and self.settings.group_dro.automatic_adjustment
        ):
            stage.method.group_loss.adjust(groups.mean_losses(self.model, self.dataset.val))
        if self.settings.final_model == "last_step":
            return None
        name = "accuracy" if self.settings.final_model == "best_val" else "worst_group_accuracy"
        figure = float(self.results("val").figures()[name])
        self.log(f"validation {name} {figure:.2f}%")
        return figure
