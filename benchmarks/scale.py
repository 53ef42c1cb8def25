"""Probing at ImageNet's size, and a whole run on up to a million cached rows.

python benchmarks/scale.py probe IMAGENET_CLASSNAMES
python benchmarks/scale.py rows WATERBIRDS [ROWS ...]
"""

import csv
import itertools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from measure import measure

BACKBONE = "ViT-B/32"


def probe_once(classnames):
    """1,000 classes, 20,000 distinct attributes and 16,000 rows. The rows are noisy copies of the class texts."""
    import torch

    from despur.attributes.probe import probe_attributes
    from despur.attributes.vocabulary import load_vocabulary
    from despur.backbone.clip import load_backbone
    from despur.backbone.encoder import Encoder
    from despur.data.dataset import Dataset, Sample
    from despur.names import unique_names

    words = tuple(line.split(" ", 1)[1] for line in Path(classnames).read_text().splitlines())
    dataset = Dataset(Path(), unique_names(words), words, tuple(Sample("", row // 16) for row in range(16_000)))
    encoder = Encoder(load_backbone(BACKBONE))
    centres = encoder.backbone.encode_texts(dataset.class_prompts).repeat_interleave(16, 0)
    features = torch.nn.functional.normalize(centres + 0.03 * torch.randn_like(centres))
    phrases = iter(random.Random(0).sample(list(map(" ".join, itertools.permutations(load_vocabulary(), 2))), 20_000))
    core, noncore = ({name: list(itertools.islice(phrases, 10)) for name in dataset.class_names} for _ in range(2))
    print(sum(map(len, probe_attributes(encoder.backbone, dataset, features, core, noncore).spurious.values())))


def probe(classnames):
    seconds, memory, picks = measure(__file__, "probe_once", classnames)
    print(f"SAP with start-up and text encoding: {seconds:.0f} s, {memory:.1f} GB, {picks.strip()} picks")


def rows(waterbirds, *sizes):
    """Waterbirds' training images under many paths, in a cache that is filled up with as many other rows."""
    import torch

    from despur.backbone.cache import RowCache
    from despur.backbone.clip import load_backbone
    from despur.backbone.encoder import Encoder
    from despur.data.load import load_dataset
    from despur.files import cache_root

    dataset, backbone = load_dataset(waterbirds), load_backbone(BACKBONE)
    Encoder(backbone).features([sample.path for sample in dataset.train + dataset.val])
    (encoded,) = (cache_root() / "features").glob(f"*{backbone.fingerprint}-{str(backbone.dtype)[6:]}-0")
    for size in map(int, sizes or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            cache = RowCache(shutil.copytree(encoded, work / "cache/features" / encoded.name))
            for _ in range(size // 50_000):
                cache.add([os.urandom(16) for _ in range(50_000)], torch.zeros(50_000, backbone.dim))
            for copy in range(size // len(dataset.train) + 1):
                (work / str(copy)).symlink_to(dataset.root)
            listed = [
                (row // len(dataset.train), dataset.train[row % len(dataset.train)], "train") for row in range(size)
            ]
            listed += [(0, sample, "test") for sample in dataset.val]
            with (work / "data.csv").open("w", newline="") as file:
                table = csv.writer(file)
                table.writerow(["path", "label", "split"])
                for copy, sample, split in listed:
                    path = sample.path.replace(str(dataset.root), str(copy), 1)
                    table.writerow([path, dataset.class_names[sample.label], split])
            command = "-m", "despur", "run", work / "data.csv", "--out", work / "run", "--backbone", BACKBONE
            seconds, memory, _ = measure(*command, env={"DESPUR_CACHE": str(work / "cache")})
            print(f"{size:,} rows: {seconds:.0f} s, {memory:.1f} GB", flush=True)


if __name__ == "__main__":
    {"probe": probe, "probe_once": probe_once, "rows": rows}[sys.argv[1]](*sys.argv[2:])
