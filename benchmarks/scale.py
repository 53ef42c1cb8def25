"""Probing and `despur run` at ImageNet's size, on synthetic rows.

python benchmarks/scale.py probe IMAGENET_CLASSNAMES
python benchmarks/scale.py run IMAGENET_CLASSNAMES WORK [--classes 2] [--rows 1000000]

WORK keeps the files and their cached rows, about 13 GB for a million.
"""

import itertools
import random
import tempfile
from pathlib import Path

import typer
from measure import measure

BACKBONE = "ViT-B/32"
app = typer.Typer(add_completion=False)


def class_words(classnames):
    return tuple(line.split(" ", 1)[1] for line in Path(classnames).read_text().splitlines())


@app.command("probe_once", hidden=True)
def probe_once(classnames: str):
    """1,000 classes, 20,000 distinct attributes and 16,000 rows. The rows are noisy copies of the class texts."""
    import torch

    from despur.backbone.clip import load_backbone
    from despur.backbone.encoder import Encoder
    from despur.data.dataset import Dataset, Sample
    from despur.names import unique_names
    from despur.shortcuts.attributes.probe import probe_attributes
    from despur.shortcuts.attributes.vocabulary import load_vocabulary

    words = class_words(classnames)
    dataset = Dataset(Path(), unique_names(words), words, tuple(Sample("", row // 16) for row in range(16_000)))
    encoder = Encoder(load_backbone(BACKBONE))
    centres = encoder.backbone.encode_texts(dataset.class_prompts).repeat_interleave(16, 0)
    features = torch.nn.functional.normalize(centres + 0.03 * torch.randn_like(centres))
    phrases = iter(random.Random(0).sample(list(map(" ".join, itertools.permutations(load_vocabulary(), 2))), 20_000))
    core, noncore = ({name: list(itertools.islice(phrases, 10)) for name in dataset.class_names} for _ in range(2))
    print(sum(map(len, probe_attributes(encoder.backbone, dataset, features, core, noncore).spurious.values())))


@app.command()
def probe(classnames: str):
    seconds, memory, _, lines = measure(__file__, "probe_once", classnames)
    print(f"SAP with start-up and text encoding: {seconds:.0f} s, {memory:.1f} GB, {lines[-1]} picks")


@app.command("fill", hidden=True)
def fill(classnames: str, folder: Path, classes: int, rows: int):
    import synthetic_rows

    from despur.experiment.experiment import Experiment
    from despur.experiment.settings import Settings
    from despur.names import unique_names
    from despur.shortcuts.sources.pixels import pixel_measures

    names = unique_names([words.lower().replace("/", "or") for words in class_words(classnames)])
    synthetic_rows.write_files(folder / "data", names[:: len(names) // classes][:classes], rows)
    synthetic_rows.draw_features_instead_of_encoding(classes)
    images = Experiment(folder / "data", folder / "run", Settings()).images
    _ = images.whole, images.parts, list(pixel_measures(images))


@app.command("run_once", hidden=True)
def run_once(folder: Path, classes: int):
    import synthetic_rows

    import despur

    synthetic_rows.draw_features_instead_of_encoding(classes)
    with tempfile.TemporaryDirectory() as out:
        result = despur.run(folder / "data", out)
    findings = ", ".join(f"{each['suspect']} ({each['grade']})" for each in result.findings)
    print(f"{result.scores['shielded']['mean']['accuracy']:.1%} right, found {findings or 'nothing'}")


@app.command()
def run(classnames: str, work: Path, classes: int = 2, rows: int = 1_000_000):
    """From start to exit with every row cached, beside a tenth as many rows."""
    first = None
    for count in (rows // 10, rows):
        folder = work.absolute() / f"{classes}-classes-{count}-rows"
        cache = {"DESPUR_CACHE": str(folder / "cache")}
        if not folder.exists():
            measure(__file__, "fill", classnames, folder, classes, count, env=cache)
        seconds, memory, _, lines = measure(__file__, "run_once", folder, classes, env=cache)
        first = first or seconds
        print(f"{count:,} rows: {seconds:.0f} s ({seconds / first:.1f}×), {memory:.1f} GB")
        print(lines[-1], flush=True)


if __name__ == "__main__":
    app()
