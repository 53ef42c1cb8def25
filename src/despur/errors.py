"""The error that users can put right, and how entry points show it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from despur.terminal import printable


class DespurError(ValueError):
    """Bad input or set-up. The message is one line that names the cause and the remedy."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """End a command with one line instead of a traceback."""
    try:
        yield
    except DespurError as error:
        sys.exit(f"error: {printable(str(error))}")
    except OSError as error:
        sys.exit(f"error: {printable(str(error))}. Put that right, then run the same command to carry on.")
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: run the same command to carry on.", file=sys.stderr)
        sys.exit(130)
