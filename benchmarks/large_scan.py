"""A cold scan of many CelebA faces beside the cost of encoding them all, and its findings beside those of --all.

python benchmarks/large_scan.py DATA [--faces 45000] [--compare]

DATA is the folder of benchmarks/natural.py. Times are CPU time, so run it with OMP_NUM_THREADS=1 on a busy machine.
"""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path

import natural

import despur
from despur.backbone.encoder import Encoder


def write_table(data, count, folder):
    """Blond against dark hair, with no other column. The yardstick's training faces come first."""
    early, later = natural._faces(data)
    faces = natural._labelled([*early, *later][:count], "Blond_Hair", ["dark hair", "blond hair"])
    with (folder / "faces.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((face.path, face.label) for face in faces)])
    return folder / "faces.csv"


def count_encoding():
    """Seconds and images for each backbone, as they add up."""
    totals, encode = {}, Encoder.encode

    def timed(encoder, items, *rest):
        started = time.process_time()
        yield from encode(encoder, items, *rest)
        seconds, images = totals.get(name := getattr(encoder.backbone, "name", None), (0, 0))
        totals[name] = seconds + time.process_time() - started, images + len(items)

    Encoder.encode = timed
    return totals


def show(title, result):
    findings = ", ".join(f"{each['suspect']} ({each['grade']})" for each in result.findings)
    print(f"{title}, {result.results['images_looked_at']:,} images looked at: {findings}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--faces", type=int, default=45_000)
    parser.add_argument("--compare", action="store_true", help="with --all, in your own cache, and time nothing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = write_table(args.data, args.faces, Path(scratch))
        if args.compare:
            show("Sampled", despur.scan(table))
            show("--all", despur.scan(table, all=True))
            return
        os.environ["DESPUR_CACHE"], totals = f"{scratch}/cache", count_encoding()
        show("Cold", despur.scan(table))
    every = args.faces * sum(seconds / images for name, (seconds, images) in totals.items() if name)
    taken, encoding = time.process_time(), sum(seconds for name, (seconds, _) in totals.items() if name)
    print(f"{taken:.0f} s, of which {encoding:.0f} s encoding: {taken / every:.3f} of the {every:.0f} s for them all")


if __name__ == "__main__":
    main()
