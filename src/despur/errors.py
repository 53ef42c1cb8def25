"""The error that users can put right, and how entry points show it."""

import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from despur.terminal import activity, escape_what_stdout_lacks, printable


class DespurError(ValueError):
    """Bad input or set-up. The message is one line that names the cause and the remedy."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Run a command, and end it with one line instead of a traceback."""
    # Importing torch makes millions of lasting objects, and collecting among them takes a quarter of start-up.
    gc.set_threshold(200_000)
    escape_what_stdout_lacks()
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds")  # Pillow's; despur has its own limit
    try:
        with activity("Working"):
            yield
    except DespurError as error:
        sys.exit(f"error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"error: {printable(str(error))}. Put that right, then run the same command to carry on.")
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: run the same command to carry on.", file=sys.stderr)
        sys.exit(130)
