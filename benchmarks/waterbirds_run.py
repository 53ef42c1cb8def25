"""`despur run` on some of Waterbirds' training images in two class folders, from a cold cache, then `despur predict`.

    python benchmarks/waterbirds_run.py WATERBIRDS [--every N] [--beside CHECKOUT]

`--beside` times another checkout's default run on the same images.
"""

import argparse
import tempfile
from pathlib import Path

from measure import measure

from despur.data.load import read_dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("waterbirds", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every N-th image")
    parser.add_argument("--beside", type=Path)
    args = parser.parse_args()
    dataset = read_dataset(args.waterbirds.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        work, samples = Path(scratch), dataset.train[:: args.every]
        for sample in samples:
            link = work / "train" / dataset.class_names[sample.label] / Path(sample.path).name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(sample.path)

        def despur(*arguments, **env):
            return measure("-m", "despur", *arguments, env={"DESPUR_CACHE": str(work / "cache")} | env)

        command = "run", work / "train", "--out", work / "run"
        cold, memory, summary = despur(*command)
        print(summary, f"\n{len(samples):,} images, cold: {cold:.0f} s, {memory:.1f} GB", flush=True)
        for name, arguments in {
            "The same again": command,
            "Into a new folder": (*command[:-1], work / "warm"),
            "A scan, from the run's cache": ("scan", work / "train", "--out", work / "scan"),
            "Predicting one image": ("predict", work / "run", dataset.test[0].path),
            "--help": ("--help",),
        }.items():
            print(f"{name}: {despur(*arguments)[0] / cold:.3f}× that", flush=True)
        if args.beside:
            source = str(args.beside.absolute() / "src")
            other = despur(*command[:-1], work / "other", PYTHONPATH=source, DESPUR_CACHE=str(work / "empty"))[0]
            print(f"{args.beside}, cold: {other:.0f} s. This checkout takes {cold / other:.2f}× that.")


if __name__ == "__main__":
    main()
