"""What SAS trains on: spurious attributes and their pseudo images, given by the user or else made here."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from despur.backbone.encoder import Encoder
from despur.compat.coop.data import class_attributes
from despur.compat.coop.probing import probe_shots
from despur.compat.coop.record import backbone_digest, images_digest, run_record
from despur.compat.coop.settings import Settings
from despur.data.dataset import Dataset
from despur.data.images import content_digest
from despur.errors import DespurError
from despur.experiment.folder import RunFolder, digest_of
from despur.shortcuts.attributes.spurious import Attributes, SpuriousAttributes, read_spurious
from despur.shortcuts.pseudo.categories import PseudoCategories, find_pseudo_images, pseudo_categories
from despur.shortcuts.pseudo.crops import mine_crops
from despur.shortcuts.pseudo.folder import attribute_folder
from despur.training.parallel import from_main, is_main

_NAMED_CLASSES = 10


def spurious_attributes(
    settings: Settings, encoder: Encoder, dataset: Dataset, folder: Path, log: Callable[[str], None]
) -> SpuriousAttributes:
    if settings.shield.spurious_attr_path:
        return read_spurious(settings.shield.spurious_attr_path, dataset.class_names)
    core = class_attributes(dataset, settings.dataset, "core", settings.shield.core_attr_path)
    noncore = class_attributes(dataset, settings.dataset, "noncore", settings.shield.noncore_attr_path)
    # Groups need the few attributes that matter, which the γ rule alone does not give.
    screen = settings.shield.screen or settings.group_source == "attributes"

    def probe(out: Path) -> None:
        log(f"Probing {len(dataset.train):,} training images" + ("" if noncore else " with the built-in vocabulary"))
        probe_shots(encoder, dataset, core, noncore, screen, settings.seed).save(out / "spurious_attrs.json")

    _update(folder, "probe", (_sources(settings, encoder, dataset), core, noncore), ["spurious_attrs*.json"], probe)
    return read_spurious(folder / "spurious_attrs.json", dataset.class_names)


def build_shield(
    settings: Settings, encoder: Encoder, dataset: Dataset, folder: Path, log: Callable[[str], None]
) -> PseudoCategories | None:
    """None if there is nothing to shield."""
    if not settings.shield.weight:
        return None
    findings = spurious_attributes(settings, encoder, dataset, folder, log)
    shielded = {name: findings.spurious[name] for name in findings.shielded_classes(settings.shield.class_fraction)}
    if settings.shield.pseudo_imgs_dir:
        images = _given_images(Path(settings.shield.pseudo_imgs_dir), findings.spurious, shielded, log)
    else:
        inputs, root = (_sources(settings, encoder, dataset), shielded), "pseudo_imgs"
        _update(
            folder, "crops", inputs, [f"{root}/*/*"], lambda out: mine_crops(encoder, dataset, shielded, out / root)
        )
        images = _mined_images(folder / root, shielded, log)
    if not images:
        log("No class has a spurious attribute with pseudo images, so training goes on without L_pse.")
        return None

    names, count = list(dict.fromkeys(name for name, _ in images)), sum(map(len, images.values()))
    listed = ", ".join(names[:_NAMED_CLASSES]) + (", ..." if len(names) > _NAMED_CLASSES else "")
    log(f"Shielding {len(names):,} classes from {len(images):,} attributes, with {count:,} images: {listed}")
    return pseudo_categories(encoder.backbone, dataset.class_names, images)


def shield_digest(shield: PseudoCategories) -> str:
    """An attribute is known by its images' folder, wherever that has moved to."""
    images = [(Path(path).parent.name, content_digest(path)) for path in shield.paths]
    return digest_of([shield.loss.owners.tolist(), shield.labels.tolist(), images])


def _sources(settings: Settings, encoder: Encoder, dataset: Dataset) -> object:
    return run_record(settings, dataset), images_digest(dataset, dataset.train), backbone_digest(encoder.backbone)


def _given_images(
    root: Path, spurious: Attributes, shielded: Attributes, log: Callable[[str], None]
) -> dict[tuple[str, str], list[str]]:
    if not root.expanduser().is_dir():
        raise DespurError(f"{root} is not a folder. Name the one that holds CLASS/ATTRIBUTE/*.jpg.")
    found = find_pseudo_images(root, spurious)
    empty = [pair for pair, paths in found.items() if not paths]
    if needed := [pair for pair in empty if pair[0] in shielded]:
        more = f" (nor for {len(needed) - 1:,} more)" if len(needed) > 1 else ""
        raise DespurError(
            f"There are no pseudo images for {needed[0][1]!r} of the class {needed[0][0]!r}{more}. "
            f"Put some in {attribute_folder(root, *needed[0])}, or remove the attribute from its file."
        )
    if empty:
        log(f"Not shielded, and without pseudo images: {_listing(empty)}")
    return {pair: paths for pair, paths in found.items() if pair[0] in shielded}


def _mined_images(root: Path, shielded: Attributes, log: Callable[[str], None]) -> dict[tuple[str, str], list[str]]:
    found = find_pseudo_images(root, shielded)
    if empty := [pair for pair, paths in found.items() if not paths]:
        log(f"Left out, because no crop shows them: {_listing(empty)}")
    return {pair: paths for pair, paths in found.items() if paths}


def _update(folder: Path, stage: str, inputs: object, outputs: list[str], make: Callable[[Path], object]) -> None:
    """The main process keeps the files. If it has to make them, the others take part, for their share of encoding."""
    if not is_main():
        while from_main(False):
            with TemporaryDirectory() as scratch:
                make(Path(scratch))
        return

    def call_others_and_make(out: Path) -> None:
        from_main(True)
        make(out)

    RunFolder(folder).update(stage, inputs, outputs, call_others_and_make)
    from_main(False)


def _listing(pairs: list[tuple[str, str]]) -> str:
    more = f", and {len(pairs) - _NAMED_CLASSES:,} more" if len(pairs) > _NAMED_CLASSES else ""
    return ", ".join(f"{attribute} ({name})" for name, attribute in pairs[:_NAMED_CLASSES]) + more
