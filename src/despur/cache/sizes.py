"""Sizes on disk as people write them."""

import os
import re

from despur.errors import DespurError

LIMIT_VARIABLE = "DESPUR_CACHE_LIMIT"
_DEFAULT_LIMIT = "20GB"
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?)b?|b)")


def cache_limit() -> int:
    return parse_size(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT, LIMIT_VARIABLE)


def parse_size(text: str, source: str) -> int:
    """Only 0 goes without a unit: `20` meant as gigabytes would empty the cache."""
    if text.strip() == "0":
        return 0
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        raise DespurError(f"{source} is {text[:40]!r}, which is no size. Write it with a unit, such as 500MB or 20GB.")
    number, prefix, binary = found.groups()
    return round(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def format_size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{size} B"
