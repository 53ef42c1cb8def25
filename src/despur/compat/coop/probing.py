"""SAP on a benchmark's training shots: what `sap.py` does, and what SAS does when it is given no attributes."""

from argparse import Namespace
from pathlib import Path

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.object_views import object_encoder_beside
from despur.compat.coop.data import class_attributes, load_shots, require_training_images
from despur.data.dataset import Dataset
from despur.experiment.ownership import Outputs
from despur.shortcuts.attributes.probe import probe_attributes
from despur.shortcuts.attributes.spurious import Attributes, SpuriousAttributes
from despur.shortcuts.attributes.vocabulary import propose_attributes
from despur.shortcuts.images import Images
from despur.shortcuts.search import Requests, find_shortcuts, with_edits
from despur.terminal import printable, say
from despur.training.parallel import is_main, process_group

_SHOWN_ATTRIBUTES = 6


def probe_shots(
    encoder: Encoder, dataset: Dataset, core: Attributes | None, noncore: Attributes | None, screen: bool, seed: int
) -> SpuriousAttributes:
    """The built-in vocabulary stands in for attributes that are not given."""
    features = encoder.features([sample.path for sample in dataset.train])
    if core is None or noncore is None:
        proposed_core, proposed_noncore = propose_attributes(encoder.backbone, dataset, features)
        core, noncore = core or proposed_core, noncore or proposed_noncore
    named = None
    if screen:
        named = find_shortcuts(_images(encoder, dataset, seed), Requests(core, noncore)).spurious(dataset.class_names)
    return probe_attributes(encoder.backbone, dataset, features, core, noncore, named)


def infer_contexts(encoder: Encoder, dataset: Dataset, spurious: Attributes, seed: int) -> list[str]:
    """The context of each training image, under the findings that `spurious` names. No group label is used."""
    images = _images(encoder, dataset, seed)
    return with_edits(find_shortcuts(images, Requests()), images, Requests(), spurious).contexts(images.labels)


def _images(encoder: Encoder, dataset: Dataset, seed: int) -> Images:
    return Images(dataset, encoder, object_encoder_beside(encoder.backbone), seed=seed)


def run_command(arguments: Namespace) -> None:
    dataset = load_shots(arguments.dataset, arguments.data_root, arguments.shots, arguments.seed, arguments.subsample)
    require_training_images(dataset)
    core = class_attributes(dataset, arguments.dataset, "core", arguments.core_attrs_path)
    noncore = class_attributes(dataset, arguments.dataset, "noncore", arguments.noncore_attrs_path)
    output = Path(arguments.output).expanduser()
    outputs = Outputs(output.parent, "sap.py")
    outputs.check(output.name)
    with process_group():
        findings = probe_shots(
            Encoder(load_backbone(arguments.clip_backbone)), dataset, core, noncore, arguments.screen, arguments.seed
        )
        if not is_main():
            return
        with outputs.writing("set aside") as into:
            findings.save(into / output.name)
    for name, attributes in findings.spurious.items():
        more = f", and {len(attributes) - _SHOWN_ATTRIBUTES} more" if len(attributes) > _SHOWN_ATTRIBUTES else ""
        print(printable(f"{name}: {', '.join(attributes[:_SHOWN_ATTRIBUTES]) or '(none)'}{more}"))
    say(f"Probed {len(dataset.train):,} images. Wrote {output}")
