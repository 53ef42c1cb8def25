"""SAS where places go with classes: Waterbirds and BAR at 16 shots, with one of its parts changed at a time.

python benchmarks/shielding.py DATA OUT [--pool FOLDER] [--learner head|prompts] [--row START_OF_NAME]...

DATA is laid out as for natural.py. Runs that OUT already holds are not repeated.
"""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Literal

import natural
import torch
import typer
from base_to_new import NO_SAS, SAS, SHOTS, config_of, correct, paired, prepared, probed, saved_or_run, trained

from despur.backbone.encoder import WHOLE
from despur.backbone.object_views import object_encoder_beside, object_mask
from despur.backbone.views import CORNERS
from despur.data.dataset import Dataset, Sample
from despur.data.images import picture_digest
from despur.data.sampling import draw_shots
from despur.errors import plain_errors
from despur.evaluation.accuracy import score
from despur.experiment.experiment import PSEUDO
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.shortcuts.pseudo.folder import attribute_folder
from despur.shortcuts.pseudo.purify import write_pseudo_images
from despur.shortcuts.swaps import Pasted

SETS = {"Waterbirds": natural.waterbirds, "BAR": natural.bar}
EVERY_RUN = "MODEL.BACKBONE.NAME ViT-B/32 INPUT.TRANSFORMS ['normalize']"
ALL = f"{SAS}CLASS_FRACTION 1"
MASKED, POOL, PROMPTED = "All classes, object masked out", "All classes, retrieved", "All classes, prompted categories"
ROWS = {
    "Without SAS": NO_SAS,
    "A tenth of the classes": "",
    "All classes": ALL,
    "All classes, λ = 0.5": f"{ALL} {SAS}LAMBDA 0.5",
    "All classes, λ = 8": f"{ALL} {SAS}LAMBDA 8",
    PROMPTED: f"{ALL} {SAS}PROMPTED_CATEGORIES True",
    MASKED: ALL,
    POOL: ALL,
}
_UNSEEN_PER_CLASS = 12
mask_encoder = cache(object_encoder_beside)


@cache
def dataset_of(name, data):
    photos = SETS[name](data, 0)
    names = tuple(sorted({photo.label for photo in photos["train"]}))
    splits = (
        tuple(Sample(str(photo.path), names.index(photo.label), photo.group) for photo in photos[split])
        for split in ("train", "validation", "test")
    )
    return Dataset(data, names, names, *splits)


def write_masked_images(probe, folder):
    """Each training image with its object smeared away, under the spurious attribute that it shows most."""
    masker, dataset = mask_encoder(probe.encoder.backbone), probe.dataset
    for label, name in enumerate(dataset.class_names):
        if not (attributes := probe.spurious.spurious[name]):
            continue
        paths = [sample.path for sample in dataset.train if sample.label == label]
        masks = 255 * object_mask(masker.backbone.split(masker.rows([(p, WHOLE) for p in paths])[:]).attention).byte()
        items = [
            (path, Pasted(path, picture_digest(path), bytes(len(mask)), bytes(mask)))
            for path, mask in zip(paths, masks.tolist(), strict=True)
        ]
        shown = (probe.encoder.rows(items)[:] @ attribute_vectors(probe.encoder.backbone, attributes).T).argmax(1)
        for number in shown.unique().tolist():
            own = [item for item, best in zip(items, shown.tolist(), strict=True) if best == number]
            write_pseudo_images(attribute_folder(folder, name, attributes[number]), probe.encoder.pictures(own))


def measure(whole, config, row, split, scratch):
    """Worst group, mean, and the share of unseen training images' corners that are given their image's class."""
    settings = config.settings.changed(view="whole")
    dataset = replace(draw_shots(whole, SHOTS, settings.seed), val=(), test=())
    experiment = prepared(dataset, "", settings, scratch / "run")
    if row == MASKED:
        probe = probed(dataset, "", settings, scratch / "probe")
        write_masked_images(probe, experiment.out / PSEUDO)
        folders = {name: experiment.out / PSEUDO / name for name in dataset.class_names}
        kept = {name: sorted(each.name for each in folder.glob("*")) for name, folder in folders.items()}
        replace(probe.spurious, spurious=kept).save(path := scratch / "masked.json")
        given = settings.changed(spurious_attributes=path, pseudo_images=experiment.out / PSEUDO)
        experiment = prepared(dataset, "", given, scratch / "masked")
    classifier, samples = trained(experiment), whole.splits[split]
    scores = score(correct(classifier, samples).tolist(), [(sample.label, sample.group) for sample in samples])
    unseen = [sample for sample in draw_shots(whole, _UNSEEN_PER_CLASS, 0).train if sample not in dataset.train]
    paths, labels = [sample.path for sample in unseen], torch.tensor([sample.label for sample in unseen])
    by_corner = torch.cat([classifier.labels(paths, corner) == labels for corner in CORNERS])
    return [100 * scores.worst.value, 100 * scores.mean.value, 100 * by_corner.double().mean().item()]


def main(
    data: Path,
    out: Path,
    pool: Path | None = None,
    learner: Literal["head", "prompts"] = "head",
    dataset: list[str] = tuple(SETS),
    row: list[str] = (),
    seeds: int = 3,
    split: Literal["test", "val"] = "test",
) -> None:
    def figures(name, title, seed):
        pairs = f"{EVERY_RUN} {SAS}LEARNER {learner} {SAS}LAMBDA 2 {ROWS[title]}"
        config = config_of("CoOp" if learner == "prompts" else "SAS", pairs, seed)
        config = replace(config, settings=config.settings.changed(pool=pool if title == POOL else None))
        run = partial(measure, dataset_of(name, data), config, title, split)
        return saved_or_run(out, [name, title, split, config.recorded], run)

    absent = {POOL: not pool, PROMPTED: learner != "prompts"}
    reference, *titles = (title for title in ROWS if not absent.get(title))
    print("| Set | Row | Worst group | Mean | Corners |\n" + "|---" * 5 + "|")
    for name in dataset:
        columns = {}
        for title in [reference, *(title for title in titles if not row or title.startswith(tuple(row)))]:
            columns[title] = list(zip(*(figures(name, title, seed) for seed in range(1, seeds + 1)), strict=True))
            pairs = zip(columns[title], columns[reference], strict=True)
            cells = [f"{fmean(own):.1f}" if title == reference else paired(own, plain) for own, plain in pairs]
            print("|", " | ".join([name, title, *cells]), "|", flush=True)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
