"""SAP on a benchmark's training shots: what `sap.py` does, and what SAS does when it is given no attributes."""

from argparse import Namespace
from pathlib import Path

from despur.attributes.findings import Attributes, Findings
from despur.attributes.probe import probe_attributes
from despur.attributes.vocabulary import propose_attributes
from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.coop.data import class_attributes, load_shots, require_training_images
from despur.data.dataset import Dataset
from despur.errors import DespurError
from despur.files import write_text
from despur.pipeline.folder import digest
from despur.terminal import printable, say
from despur.training.parallel import is_main, process_group

_SHOWN_ATTRIBUTES = 6


def probe_shots(
    encoder: Encoder, dataset: Dataset, core: Attributes | None, noncore: Attributes | None, screen: bool
) -> Findings:
    """The built-in vocabulary stands in for attributes that are not given."""
    features = encoder.features([sample.path for sample in dataset.train])
    if core is None or noncore is None:
        proposed_core, proposed_noncore = propose_attributes(encoder.backbone, dataset, features)
        core, noncore = core or proposed_core, noncore or proposed_noncore
    return probe_attributes(encoder, dataset, features, core, noncore, screen=screen)


def run_command(arguments: Namespace) -> None:
    dataset = load_shots(arguments.dataset, arguments.data_root, arguments.shots, arguments.seed, arguments.subsample)
    require_training_images(dataset)
    core = class_attributes(dataset, arguments.dataset, "core", arguments.core_attrs_path)
    noncore = class_attributes(dataset, arguments.dataset, "noncore", arguments.noncore_attrs_path)
    output = Path(arguments.output).expanduser()
    mark = output.with_name(f".{output.name}.digest")
    if output.exists() and not (mark.is_file() and mark.read_text() == digest(output)):
        raise DespurError(f"{output} exists, and is not as sap.py wrote it. Move it away, or name another --output.")
    with process_group():
        findings = probe_shots(
            Encoder(load_backbone(arguments.clip_backbone)), dataset, core, noncore, arguments.screen
        )
        if not is_main():
            return
        findings.save(output)
        write_text(mark, str(digest(output)))
    for name, attributes in findings.spurious.items():
        more = f", and {len(attributes) - _SHOWN_ATTRIBUTES} more" if len(attributes) > _SHOWN_ATTRIBUTES else ""
        print(printable(f"{name}: {', '.join(attributes[:_SHOWN_ATTRIBUTES]) or '(none)'}{more}"))
    say(f"Probed {len(dataset.train):,} images. Wrote {output}")
