"""`despur run` on Waterbirds' training images in two class folders, from a cold cache, then `despur predict`.

python benchmarks/waterbirds_run.py WATERBIRDS [BACKBONE]
"""

import csv
import sys
import tempfile
from pathlib import Path

from measure import measure

from despur.data.load import load_dataset
from despur.evaluation.accuracy import score

ENCODE = """
import sys
from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.data.folders import find_images
Encoder(load_backbone(sys.argv[2])).features(find_images(sys.argv[1]))
"""
LOAD_TOWER = "import sys; from despur.backbone.clip import load_backbone; load_backbone(sys.argv[1]).image_tower"


def main(waterbirds, backbone="ViT-B/32"):
    dataset = load_dataset(waterbirds)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for split in ("train", "test"):
            for sample in dataset.splits[split]:
                link = work / split / dataset.class_names[sample.label] / Path(sample.path).name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(sample.path)

        def despur(*arguments):
            return measure("-m", "despur", *arguments, env={"DESPUR_CACHE": str(work / "cache")})

        encoding, _, _ = measure("-c", ENCODE, work / "train", backbone, env={"DESPUR_CACHE": str(work / "other")})
        command = "run", work / "train", "--out", work / "run", "--backbone", backbone
        cold, memory, summary = despur(*command)
        shards = set((work / "cache").rglob("*"))
        rerun, _, _ = despur(*command)
        print(summary, (work / "run/spurious_attrs.json").read_text())
        print(f"Encoding once: {encoding:.0f} s. The run: {cold / encoding:.2f}× that, in {memory:.1f} GB.")
        print(f"A rerun: {rerun / encoding:.2f}×, {len(set((work / 'cache').rglob('*')) - shards)} new cache files.")

        despur("predict", work / "run", work / "test", "--out", work / "test.csv")
        with (work / "test.csv").open(encoding="utf-8-sig") as table:
            labels = {Path(row["path"]).name: row["label"] for row in csv.DictReader(table)}
        correct = [labels[Path(sample.path).name] == dataset.class_names[sample.label] for sample in dataset.test]
        scores = score(correct, [(sample.label, sample.group) for sample in dataset.test])
        print(f"Test images: worst group {scores.worst.value:.1%}, mean {scores.mean.value:.1%}.")

        one, loading = despur("predict", work / "run", dataset.test[0].path)[0], measure("-c", LOAD_TOWER, backbone)[0]
        print(f"Loading the image tower: {loading:.1f} s. Predicting one image: {one / loading:.2f}× that.")
        print(f"despur --help: {despur('--help')[0] / loading:.2f}× that.")


if __name__ == "__main__":
    main(*sys.argv[1:])
