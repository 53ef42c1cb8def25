"""Sizes past which input is refused."""

from despur.errors import DespurError

MAX_PIXELS = 250_000_000
MAX_CLASSES = 25_000
MAX_ATTRIBUTES = 100_000
MAX_TEXT_LENGTH = 1_000
MAX_TEXT_FILE_BYTES = 1_000_000_000


def check_count(count: int, limit: int, what: str, source: object) -> None:
    if count > limit:
        raise DespurError(f"{source} has {count:,} {what}, and the limit is {limit:,}. Use fewer.")


def check_text(text: str, source: object) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise DespurError(
            f"{source}: {text[:30]!r}... has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}. Shorten it."
        )


def check_pixels(count: int, path: object) -> None:
    if count > MAX_PIXELS:
        raise DespurError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down.")
