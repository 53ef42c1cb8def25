"""Probing at ImageNet's size.

python benchmarks/scale.py probe IMAGENET_CLASSNAMES
"""

import itertools
import random
from pathlib import Path

import typer
from measure import measure

BACKBONE = "ViT-B/32"
app = typer.Typer(add_completion=False)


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

    words = tuple(line.split(" ", 1)[1] for line in Path(classnames).read_text().splitlines())
    dataset = Dataset(Path(), unique_names(words), words, tuple(Sample("", row // 16) for row in range(16_000)))
    encoder = Encoder(load_backbone(BACKBONE))
    centres = encoder.backbone.encode_texts(dataset.class_prompts).repeat_interleave(16, 0)
    features = torch.nn.functional.normalize(centres + 0.03 * torch.randn_like(centres))
    phrases = iter(random.Random(0).sample(list(map(" ".join, itertools.permutations(load_vocabulary(), 2))), 20_000))
    core, noncore = ({name: list(itertools.islice(phrases, 10)) for name in dataset.class_names} for _ in range(2))
    print(sum(map(len, probe_attributes(encoder.backbone, dataset, features, core, noncore).spurious.values())))


@app.command()
def probe(classnames: str):
    seconds, memory, picks = measure(__file__, "probe_once", classnames)
    print(f"SAP with start-up and text encoding: {seconds:.0f} s, {memory:.1f} GB, {picks.strip()} picks")


if __name__ == "__main__":
    app()
