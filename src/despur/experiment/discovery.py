"""The stages that find the shortcuts. Each writes its files into the folder that it is given."""

from pathlib import Path

import torch

from despur.backbone.encoder import CENTRE
from despur.errors import DespurError
from despur.experiment.experiment import CORE, GROUPS, NONCORE, PSEUDO, SPURIOUS, Experiment
from despur.experiment.steps import PLAIN_ERM, train_by_steps
from despur.experiment.treatments import Treatments, passes_shield_on
from despur.files import write_json
from despur.shortcuts.attributes.probe import probe_attributes
from despur.shortcuts.attributes.spurious import Attributes
from despur.shortcuts.attributes.vocabulary import propose_attributes
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred
from despur.shortcuts.groups.file import write_groups
from despur.shortcuts.pseudo.crops import mine_crops
from despur.shortcuts.pseudo.folder import pseudo_images
from despur.shortcuts.pseudo.retrieval import retrieve_images


def make_attributes(experiment: Experiment, into: Path) -> None:
    settings, dataset = experiment.settings, experiment.dataset
    core, noncore = map(experiment.given_attributes, (settings.core_attributes, settings.noncore_attributes))
    if core is None or noncore is None:
        if vlm := settings.vlm_settings:
            from despur.shortcuts.attributes.vlm.ask import ask_attributes

            proposed = ask_attributes(experiment.encoder, dataset, experiment.features, vlm)
        else:
            proposed = propose_attributes(experiment.encoder.backbone, dataset, experiment.features)
        core, noncore = core or proposed[0], noncore or proposed[1]
    write_json(into / CORE, core)
    write_json(into / NONCORE, noncore)


def make_spurious(experiment: Experiment, into: Path) -> None:
    dataset, requests, backbone = experiment.dataset, experiment.requests, experiment.encoder.backbone
    named = experiment.found.spurious(dataset.class_names) if experiment.settings.screen else None
    probe_attributes(backbone, dataset, experiment.features, requests.core, requests.noncore, named).save(
        into / SPURIOUS
    )


def make_pseudo_images(experiment: Experiment, into: Path, own_folders: set[Path]) -> None:
    """`own_folders` are those that an earlier pass wrote. Images anywhere else are the user's, and are enough."""

    def is_supplied(name: str, attribute: str) -> bool:
        return any(
            Path(path).parent not in own_folders for path in pseudo_images(experiment.out / PSEUDO, name, attribute)
        )

    settings = experiment.settings
    wanted = {
        name: [a for a in listed if not is_supplied(name, a)] for name, listed in experiment.spurious.spurious.items()
    }
    if not any(wanted.values()):
        return
    if settings.pool:
        retrieve_images(experiment.encoder, experiment.loaded, wanted, into / PSEUDO, settings.pool)
    elif settings.diffusion or settings.diffusion_model:
        from despur.shortcuts.pseudo.diffusion import DEFAULT_MODEL, generate_images

        model = settings.diffusion_model or DEFAULT_MODEL
        generate_images(experiment.encoder, experiment.dataset, wanted, into / PSEUDO, model, settings.seed)
    else:
        _crop_for_shielded_classes(experiment, wanted, into / PSEUDO)


def _crop_for_shielded_classes(experiment: Experiment, wanted: Attributes, folder: Path) -> None:
    """Crops cost four encodings for each image looked at, so only the classes that will use them get any."""
    first = experiment.shielded_classes
    mine_crops(experiment.encoder, experiment.dataset, {name: wanted[name] for name in first}, folder)

    def gets_images(name: str) -> bool:
        if name not in first:
            mine_crops(experiment.encoder, experiment.dataset, {name: wanted[name]}, folder)
        is_supplied = wanted[name] != experiment.spurious.spurious[name]
        return is_supplied or any(pseudo_images(folder, name, attribute) for attribute in wanted[name])

    if passes_shield_on(experiment):
        experiment.spurious.shielded_classes(experiment.settings.sas_fraction, gets_images)


def make_groups(experiment: Experiment, into: Path) -> None:
    samples, dataset, columns = experiment.split.trained, experiment.dataset, None
    if experiment.settings.groups == "column":
        if any(sample.group is None for sample in samples):
            raise DespurError(
                f"{dataset.root} gives no groups for its training images. Add a group column, or drop --groups."
            )
        contexts = [str(sample.group) for sample in samples]
    elif experiment.settings.groups == "blur-flip":
        flips = _trained_flips(experiment) if flips_need_training(experiment) else experiment.probe_flips
        for line in flips.summary([sample.group for sample in samples], dataset.class_names):
            experiment.host.log(line)
        contexts, columns = flips.contexts, flips.columns
    else:
        contexts = experiment.shortcuts.contexts(experiment.images.all_labels[: len(samples)])
    write_groups(into / GROUPS, dataset, samples, contexts, columns)


def flips_need_training(experiment: Experiment) -> bool:
    """Blur-flip looks at the learner itself after plain training. For a solved head, that is a plain probe."""
    settings = experiment.settings
    is_solved = experiment.is_scan or (settings.learner_class.is_convex and settings.intervention != "exact")
    return settings.groups == "blur-flip" and not is_solved


def _trained_flips(experiment: Experiment) -> BlurFlips:
    experiment.host.log("Plain training, to find the images whose prediction blur changes")
    classifier, samples = train_by_steps(Treatments(experiment), PLAIN_ERM, "erm")[0], experiment.split.trained
    paths, labels = [sample.path for sample in samples], torch.tensor([sample.label for sample in samples])
    return BlurFlips.from_predictions(labels, classifier.labels(paths, CENTRE), classifier.labels(paths, Blurred()))
