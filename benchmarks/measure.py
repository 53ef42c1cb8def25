"""Timing a whole command."""

import os
import subprocess
import sys
import time
from itertools import pairwise
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak
    silence: float  # the most seconds without a line of output
    lines: list[str]


def measure(*arguments, env=None):
    """Python, run with these arguments."""
    times, lines = [time.perf_counter()], []
    command, env = [sys.executable, *map(str, arguments)], os.environ | (env or {})
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            times.append(time.perf_counter())
            lines.append(line.rstrip())
        _, status, usage = os.wait4(process.pid, 0)
    times.append(time.perf_counter())
    if status:
        sys.exit("\n".join([*lines[-30:], f"{' '.join(command)} failed"]))
    silence = max(after - before for before, after in pairwise(times))
    return Measured(times[-1] - times[0], usage.ru_maxrss * 1024 / 1e9, silence, lines)
