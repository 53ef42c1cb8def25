"""A cold scan of many CelebA faces beside the cost of encoding them all, and its findings beside those of --all.

python benchmarks/large_scan.py DATA [--faces 45000] [--compare] [--datalab]

DATA is the folder of benchmarks/natural.py. Times are CPU time, so run it with OMP_NUM_THREADS=1 on a busy machine.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from encoding_time import count_encoding
from faces import write_table

import despur


def cpu_seconds():
    return sum(sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def run_datalab(table):
    """With its defaults, on the images and their labels."""
    from cleanlab import Datalab

    import datasets

    images = datasets.Dataset.from_csv(str(table), cache_dir=table.parent).cast_column("path", datasets.Image())
    lab = Datalab(images.class_encode_column("label"), label_name="label", image_key="path", verbosity=0)
    lab.find_issues()
    print(lab.get_issue_summary(), lab.get_info("spurious_correlations"), sep="\n")


def show(title, result):
    findings = ", ".join(f"{each['suspect']} ({each['grade']})" for each in result.findings)
    print(f"{title}, {result.results['images_looked_at']:,} images looked at: {findings}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--faces", type=int, default=45_000)
    parser.add_argument("--compare", action="store_true", help="with --all, in your own cache, and time nothing")
    parser.add_argument("--datalab", action="store_true", help="time it too; needs cleanlab[datalab] and cleanvision")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = write_table(args.data, Path(scratch), args.faces)
        if args.compare:
            show("Sampled", despur.scan(table))
            show("--all", despur.scan(table, all=True))
            return
        os.environ["DESPUR_CACHE"], totals = f"{scratch}/cache", count_encoding(time.process_time)
        show("Cold", despur.scan(table))
        every = args.faces * sum(seconds / images for seconds, images in totals.values())
        taken, encoding = cpu_seconds(), sum(seconds for seconds, _ in totals.values())
        print(f"{taken:.0f} s, of which {encoding:.0f} s encoding: {taken / every:.3f} of {every:.0f} s for them all")
        if args.datalab:
            run_datalab(table)
            print(f"Datalab: {(cpu_seconds() - taken) / taken:.2f}× the scan's time")


if __name__ == "__main__":
    main()
