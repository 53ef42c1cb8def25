"""Which vision-language model is asked, and how."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from despur.errors import DespurError

OPENAI_URL = "https://api.openai.com/v1"
MAX_IMAGES_PER_CLASS = 64
MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class VLMSettings:
    model: str
    base_url: str | None = None  # a URL, or "openai"; without one the model runs in this process
    questions: Path | None = None
    images_per_class: int = 6
    short_questions: bool = False  # even where the server has structured output
    concurrency: int = 4
    timeout_seconds: float = 120
    extra_body: str | None = None  # a JSON object, added to every request

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise DespurError("No vision-language model is named. Give the name that the server or the hub uses.")
        if not 1 <= self.images_per_class <= MAX_IMAGES_PER_CLASS:
            raise DespurError(
                f"Show the model 1 to {MAX_IMAGES_PER_CLASS} images a class, not {self.images_per_class}."
            )
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise DespurError(f"Allow 1 to {MAX_CONCURRENCY} requests at a time, not {self.concurrency}.")
        if not 0 < self.timeout_seconds < float("inf"):
            raise DespurError(f"The timeout must be a positive number of seconds, not {self.timeout_seconds}.")
        if self.extra_fields and not self.url:
            raise DespurError("Extra request fields need a server. Give a base URL, or leave them out.")
        if self.url:
            _check_url(self.url)

    @property
    def url(self) -> str | None:
        """Where requests go. The environment has no say in it."""
        if self.base_url is None:
            return None
        url = self.base_url.strip().rstrip("/").removesuffix("/chat/completions")
        return OPENAI_URL if url.lower() == "openai" else url or None

    @property
    def is_openai(self) -> bool:
        return self.url == OPENAI_URL

    @property
    def extra_fields(self) -> dict[str, Any]:
        try:
            fields = json.loads(self.extra_body or "{}")
        except json.JSONDecodeError:
            fields = None
        if not isinstance(fields, dict):
            raise DespurError('Extra request fields must be one JSON object, such as {"reasoning_effort": "low"}.')
        return fields


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    # The URL is never echoed here: it may hold a key.
    if not usable:
        raise DespurError("The base URL is not an address. Give one such as http://localhost:11434/v1, or `openai`.")
    if "@" in parts.netloc or parts.query:
        raise DespurError("The base URL holds a login or a query. Remove it, and put any key in DESPUR_VLM_API_KEY.")
