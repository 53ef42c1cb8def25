"""The stages that find the shortcuts. Each writes its files into the folder that it is given."""

from pathlib import Path

from despur.errors import DespurError
from despur.experiment.experiment import CORE, GROUPS, NONCORE, PSEUDO, SPURIOUS, Experiment
from despur.files import write_json
from despur.shortcuts.attributes.probe import probe_attributes
from despur.shortcuts.attributes.vocabulary import propose_attributes
from despur.shortcuts.groups.file import write_groups
from despur.shortcuts.pseudo.crops import mine_crops
from despur.shortcuts.pseudo.folder import pseudo_images
from despur.shortcuts.pseudo.retrieval import retrieve_images
from despur.terminal import say


def make_attributes(run: Experiment, into: Path) -> None:
    features = run.images.whole[: len(run.dataset.train)]
    if vlm := run.settings.vlm_settings:
        from despur.shortcuts.attributes.vlm.ask import ask_attributes

        core, noncore = ask_attributes(run.encoder, run.dataset, features, vlm)
    else:
        core, noncore = propose_attributes(run.encoder.backbone, run.dataset, features)
    write_json(into / CORE, core)
    write_json(into / NONCORE, noncore)


def make_spurious(run: Experiment, into: Path) -> None:
    dataset, requests = run.dataset, run.requests
    named = run.found.spurious(dataset.class_names) if run.settings.screen else None
    features = run.images.whole[: len(dataset.train)]
    probe_attributes(run.encoder.backbone, dataset, features, requests.core, requests.noncore, named).save(
        into / SPURIOUS
    )


def make_pseudo_images(run: Experiment, into: Path, own_folders: set[Path]) -> None:
    """`own_folders` are those that an earlier pass wrote. Images anywhere else are the user's, and are enough."""

    def is_supplied(name: str, attribute: str) -> bool:
        return any(Path(path).parent not in own_folders for path in pseudo_images(run.out / PSEUDO, name, attribute))

    settings = run.settings
    wanted = {name: [a for a in listed if not is_supplied(name, a)] for name, listed in run.spurious.spurious.items()}
    if not any(wanted.values()):
        return
    if settings.pool:
        retrieve_images(run.encoder, run.loaded, wanted, into / PSEUDO, settings.pool)
    elif settings.diffusion or settings.diffusion_model:
        from despur.shortcuts.pseudo.diffusion import DEFAULT_MODEL, generate_images

        model = settings.diffusion_model or DEFAULT_MODEL
        generate_images(run.encoder, run.dataset, wanted, into / PSEUDO, model, settings.seed)
    else:
        # Crops cost four encodings for each image looked at, so only the classes that will use them get any.
        mine_crops(run.encoder, run.dataset, {name: wanted[name] for name in run.shielded_classes}, into / PSEUDO)


def make_groups(run: Experiment, into: Path) -> None:
    samples, columns = run.split.trained, None
    if run.settings.groups == "column":
        if any(sample.group is None for sample in samples):
            raise DespurError(
                f"{run.data} gives no groups for its training images. Add a group column, or drop --groups."
            )
        contexts = [str(sample.group) for sample in samples]
    elif run.settings.groups == "blur-flip":
        for line in run.blur_flips.summary([sample.group for sample in samples], run.dataset.class_names):
            say(line)
        contexts, columns = run.blur_flips.contexts, run.blur_flips.columns
    else:
        contexts = run.shortcuts.contexts(run.images.all_labels[: len(samples)])
    write_groups(into / GROUPS, run.dataset, samples, contexts, columns)
