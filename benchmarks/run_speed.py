"""`despur run` on CelebA faces from a cold cache, the commands that follow it, and a run on a busy machine.

    python benchmarks/run_speed.py DATA [--faces 5000] [--cache EMPTY_FOLDER]

DATA is the folder of benchmarks/natural.py. Use a quiet machine, and leave OMP_NUM_THREADS unset.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from faces import write_table
from measure import measure

SKIPPED_FACES = 3_000


@contextmanager
def every_core_busy():
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def time_commands(table, work, cache):
    env, command = {"DESPUR_CACHE": str(cache)}, ("run", table, "--out")
    cold = measure(Path(__file__).with_name("encoding_time.py"), *command, work / "run", env=env)
    print(*cold.lines[-25:-1], sep="\n")
    print(
        f"Cold: {cold.seconds:.0f} s, {cold.gigabytes:.1f} GB, {1 - float(cold.lines[-1]) / cold.seconds:.1%} outside "
        f"encoding, silent for at most {cold.silence:.1f} s"
    )

    def timed(name, beside, *arguments):
        taken = measure("-m", "despur", *arguments, env=env)
        print(f"{name}: {taken.seconds / beside.seconds:.3f}×, silent for at most {taken.silence:.1f} s", flush=True)
        return taken

    timed("The same again", cold, *command, work / "run")
    warm = timed("Into a new folder", cold, *command, work / "warm")
    timed("A scan", cold, "scan", table, "--out", work / "scan")
    timed("Predicting one image", cold, "predict", work / "run", table.read_text().splitlines()[1].rpartition(",")[0])
    timed("--help", cold, "--help")
    with every_core_busy():
        timed("Into a new folder with every core busy, beside that on a quiet machine", warm, *command, work / "busy")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--faces", type=int, default=5_000)
    parser.add_argument("--cache", type=Path, help="keep the features here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        time_commands(write_table(args.data, work, args.faces, SKIPPED_FACES), work, args.cache or work / "cache")


if __name__ == "__main__":
    main()
