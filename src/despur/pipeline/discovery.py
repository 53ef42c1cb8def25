"""The stages that find the shortcuts. Each writes its files into the folder that it is given."""

from pathlib import Path

from despur.attributes.files import read_attributes
from despur.attributes.probe import probe_attributes
from despur.attributes.vocabulary import propose_attributes
from despur.errors import DespurError
from despur.files import write_json
from despur.groups.blur_flip import BlurFlips, Blurred
from despur.groups.contexts import NO_ATTRIBUTE
from despur.groups.file import write_groups
from despur.pipeline.material import CORE, GROUPS, NONCORE, PSEUDO, SPURIOUS, Material
from despur.pseudo.crops import mine_crops
from despur.pseudo.folder import pseudo_images
from despur.pseudo.retrieval import retrieve_images
from despur.terminal import say
from despur.training.logistic import fit_plain_probe


def make_attributes(run: Material, into: Path) -> None:
    if vlm := run.settings.vlm_settings:
        from despur.attributes.vlm.ask import ask_attributes

        core, noncore = ask_attributes(run.encoder, run.dataset, run.features, vlm)
    else:
        core, noncore = propose_attributes(run.encoder.backbone, run.dataset, run.features)
    write_json(into / CORE, core)
    write_json(into / NONCORE, noncore)


def make_findings(run: Material, into: Path) -> None:
    core, noncore = (read_attributes(run.out / name, run.dataset.class_names) for name in (CORE, NONCORE))
    probe_attributes(run.encoder, run.dataset, run.features, core, noncore, run.settings.screen).save(into / SPURIOUS)


def make_pseudo_images(run: Material, into: Path, own_folders: set[Path]) -> None:
    """`own_folders` are those that an earlier pass wrote. Images anywhere else are the user's, and are enough."""

    def is_supplied(name: str, attribute: str) -> bool:
        return any(Path(path).parent not in own_folders for path in pseudo_images(run.out / PSEUDO, name, attribute))

    settings = run.settings
    wanted = {name: [a for a in listed if not is_supplied(name, a)] for name, listed in run.findings.spurious.items()}
    if not any(wanted.values()):
        return
    if settings.pool:
        retrieve_images(run.encoder, run.whole, wanted, into / PSEUDO, settings.pool)
    elif settings.diffusion or settings.diffusion_model:
        from despur.pseudo.diffusion import DEFAULT_MODEL, generate_images

        model = settings.diffusion_model or DEFAULT_MODEL
        generate_images(run.encoder, run.dataset, wanted, into / PSEUDO, model, settings.seed)
    else:
        mine_crops(run.encoder, run.dataset, wanted, into / PSEUDO)


def make_groups(run: Material, into: Path) -> None:
    samples, features, labels, columns = run.split.trained, run.trained_features, run.trained_labels, None
    if run.settings.groups == "column":
        if any(sample.group is None for sample in samples):
            raise DespurError(
                f"{run.data} gives no groups for its training images. Add a group column, or drop --groups."
            )
        contexts = [str(sample.group) for sample in samples]
    elif run.settings.groups == "blur-flip":
        probe = fit_plain_probe(run.features, labels[: len(run.features)], len(run.dataset.class_names))
        blurred = run.encoder.features([sample.path for sample in samples], Blurred())
        flips = BlurFlips.from_predictions(labels, probe.predict(features), probe.predict(blurred))
        for line in flips.summary([sample.group for sample in samples], run.dataset.class_names):
            say(line)
        contexts, columns = flips.contexts, flips.columns
    else:
        model = run.context_model
        contexts = model.names(features, labels) if model else [NO_ATTRIBUTE] * len(samples)
    write_groups(into / GROUPS, run.dataset, samples, contexts, columns)
