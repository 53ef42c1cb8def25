"""What `sap.py` does: the stages as far as probing, on a benchmark's training shots."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from despur.compat.coop.data import experiment_on, load_shots, require_training_images
from despur.experiment.folder import RunFolder
from despur.experiment.host import Host
from despur.experiment.ownership import Outputs
from despur.experiment.settings import Settings
from despur.experiment.stages import run_stages
from despur.terminal import printable, say
from despur.training.parallel import from_main, is_main, process_group

_SHOWN_ATTRIBUTES = 6


def run_command(arguments: Namespace) -> None:
    dataset = load_shots(arguments.dataset, arguments.data_root, arguments.shots, arguments.seed, arguments.subsample)
    require_training_images(dataset)
    output = Path(arguments.output).expanduser()
    outputs = Outputs(output.parent, "sap.py")
    outputs.check(output.name)
    given = {"core_attributes": arguments.core_attrs_path, "noncore_attributes": arguments.noncore_attrs_path}
    given |= {"backbone": arguments.clip_backbone, "screen": arguments.screen, "seed": max(arguments.seed, 0)}
    settings = Settings(**given, view="centre", groups="none", intervention="exact", erase=False, swaps=False)
    with process_group(), TemporaryDirectory() as scratch:
        experiment = experiment_on(dataset, arguments.dataset, Path(from_main(scratch)), settings, Host())
        run_stages(experiment, RunFolder(experiment.out), "probe")
        if not is_main():
            return
        findings = experiment.spurious
    with outputs.writing("set aside") as into:
        findings.save(into / output.name)
    for name, attributes in findings.spurious.items():
        more = f", and {len(attributes) - _SHOWN_ATTRIBUTES} more" if len(attributes) > _SHOWN_ATTRIBUTES else ""
        print(printable(f"{name}: {', '.join(attributes[:_SHOWN_ATTRIBUTES]) or '(none)'}{more}"))
    say(f"Probed {len(dataset.train):,} images. Wrote {output}")
