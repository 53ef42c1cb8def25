"""The time that backbones spend on images. As a script, it is the `despur` command, which then prints that time."""

import atexit
import runpy
import time

import despur  # noqa: F401 - before torch, as in the command
from despur.backbone.encoder import Encoder


def count_encoding(clock):
    """Seconds and images for each backbone, as they add up. Decoding counts; texts and pixel measures do not."""
    totals, encode = {}, Encoder.encode

    def timed(encoder, items, *rest):
        started = clock()
        yield from encode(encoder, items, *rest)
        if name := getattr(encoder.backbone, "name", None):
            seconds, images = totals.get(name, (0, 0))
            totals[name] = seconds + clock() - started, images + len(items)

    Encoder.encode = timed
    return totals


if __name__ == "__main__":
    counted = count_encoding(time.perf_counter)
    atexit.register(lambda: print(sum(seconds for seconds, _ in counted.values())))
    runpy.run_module("despur", run_name="__main__")
