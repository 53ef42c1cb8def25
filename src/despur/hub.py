"""The environment that the model hub's client reads as it is imported."""

import os

_LONGEST_WAIT = 24 * 24 * 3600  # 24 days: poll() counts milliseconds in a C int


def bound_hub_timeouts() -> None:
    """A timeout meant as "never" overflows in the client, and then no model loads, even from its cache."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if os.environ.get(name, "").isdecimal():
            os.environ[name] = str(min(int(os.environ[name]), _LONGEST_WAIT))
