"""`despur run` from a warm cache: on a quiet machine, and beside one busy process for each core.

    python benchmarks/busy.py DATA [OPTIONS OF despur run]

The first run, which is not timed, fills the usual cache. Leave OMP_NUM_THREADS unset.
"""

import os
import subprocess
import sys
import tempfile
import time
from argparse import REMAINDER, ArgumentParser
from contextlib import ExitStack, contextmanager
from itertools import pairwise

LIBRARIES_OWN_SPINS = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200", "OPENBLAS_THREAD_TIMEOUT": "28"}


def run(arguments, env=None):
    """Seconds from start to exit, and the longest time without a line of output."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "despur", "run", *arguments, "--out", f"{folder}/run"]
        times, lines = [time.perf_counter()], []
        with subprocess.Popen(
            command, env=os.environ | (env or {}), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout:
                times.append(time.perf_counter())
                lines.append(line)
        times.append(time.perf_counter())
    if process.returncode:
        sys.exit("".join(lines))
    return times[-1] - times[0], max(after - before for before, after in pairwise(times))


@contextmanager
def every_core_busy():
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def main(arguments):
    run(arguments)
    quiet, silence = run(arguments)
    print(f"Quiet: {quiet:.1f} s, silent for at most {silence:.1f} s", flush=True)
    print(
        f"Quiet, spinning as the libraries do: {run(arguments, LIBRARIES_OWN_SPINS)[0] / quiet:.2f}× that", flush=True
    )
    with every_core_busy():
        busy, silence = run(arguments)
    print(f"Every core busy: {busy / quiet:.2f}× that, silent for at most {silence:.1f} s")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("options", nargs=REMAINDER, help="of despur run")
    given = parser.parse_args()
    main([given.data, *given.options])
