"""Putting questions to a model: concurrently, each paid for once, with a second try for a useless reply."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from despur.cache.leases import hold_until_exit, mark_used
from despur.data.images import picture_digest
from despur.errors import DespurError
from despur.extras import model_cache_key
from despur.files import cache_root, write_json
from despur.shortcuts.attributes.vlm.context_images import as_jpeg
from despur.shortcuts.attributes.vlm.local import LocalModel
from despur.shortcuts.attributes.vlm.model import Model, Reply, Request, RequestFailed
from despur.shortcuts.attributes.vlm.parsing import ends_a_thought, is_json, mentions, never_answered
from despur.shortcuts.attributes.vlm.server import ServerModel
from despur.shortcuts.attributes.vlm.settings import VLMSettings

# For a first and a second try. Reasoning counts against them.
_STRUCTURED_TOKENS = (1024, 3072)
_SHORT_TOKENS = (48, 1024)
_USELESS_REPLIES_TOLERATED = 8
_COLOUR_QUESTION = "What colour is this picture? Answer in one word."
# A server enforces a schema without showing it. A model that only copies the example gets the short questions.
_JSON_COLOUR_QUESTION = 'What colour is this picture? Use one word. Answer as JSON: {"items": ["..."]}.'
_STILL_THINKING = (
    "It ran out of tokens while thinking. Choose a model that does not think, or switch that off, as with "
    """--vlm-extra-body '{"chat_template_kwargs": {"enable_thinking": false}}'."""
)
# Two, because a model that sees nothing still guesses one of them.
TEST_COLOURS = {"red": (220, 20, 20), "blue": (20, 40, 220)}


@dataclass(frozen=True)
class Question:
    text: str
    image: str


@dataclass(frozen=True)
class _Habits:
    structured: bool = False  # some servers ignore the request for a schema, and answer 200
    thinks_aloud: bool = False  # its thoughts are in the reply, perhaps with no tag before them


class Interview:
    def __init__(self, settings: VLMSettings, device: str | None = None) -> None:
        self._settings, self._device = settings, device
        self._lock = threading.Lock()
        self._connected: Model | None = None
        self._answered = 0
        self.useless: list[Reply] = []

    @property
    def structured(self) -> bool:
        """Whether replies can be forced into a schema."""
        return self._habits.structured

    @cached_property
    def _habits(self) -> _Habits:
        if not self._settings.url:
            return _Habits()
        entry = self._entry("habits", self._settings.short_questions)
        if not entry.is_file():
            write_json(entry, asdict(self._examine_server()))
        return _Habits(**json.loads(entry.read_bytes()))

    def ask[Answer](
        self, questions: Sequence[Question], parse: Callable[[Reply], Answer | None], advance: Callable[[int], None]
    ) -> list[Answer | None]:
        """The answers in order, with None where two tries gave nothing of use."""
        structured = self.structured
        stopping = threading.Event()

        def answer(question: Question) -> Answer | None:
            if stopping.is_set():
                return None
            try:
                return self._answer(question, structured, parse)
            except BaseException:
                stopping.set()
                raise

        answers = []
        # A model in this process stays on the main thread, where Ctrl-C reaches it.
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            try:
                for result in pool.map(answer, questions) if self._settings.url else map(answer, questions):
                    answers.append(result)
                    advance(1)
            finally:
                stopping.set()  # requests under way still finish, and reach the cache
        return answers

    def _answer[Answer](
        self, question: Question, structured: bool, parse: Callable[[Reply], Answer | None]
    ) -> Answer | None:
        entry = self._entry(question.text, picture_digest(question.image).hex(), structured)
        if entry.is_file():
            answer = parse(Reply(**json.loads(entry.read_bytes())))
            if answer is not None:
                with self._lock:
                    self._answered += 1
                return answer
        jpeg = as_jpeg(question.image)
        for tokens in _STRUCTURED_TOKENS if structured else _SHORT_TOKENS:
            reply = self._model()(Request(question.text, jpeg, structured, tokens))
            if self._habits.thinks_aloud:
                reply = _as_thought_if_unfinished(reply)
            answer = parse(reply)
            if answer is not None and not (structured and reply.cut_off):
                break
        if answer is not None:
            write_json(entry, asdict(reply))
        self._count(reply, answer is not None)
        return answer

    def _count(self, reply: Reply, useful: bool) -> None:
        with self._lock:
            if useful:
                self._answered += 1
                return
            self.useless.append(reply)
            if len(self.useless) > max(_USELESS_REPLIES_TOLERATED, self._answered):
                raise self.failure()

    def failure(self) -> DespurError:
        last = f" (the last was {self.useless[-1].fault})" if self.useless else ""
        thinking = self.useless and never_answered(self.useless[-1])
        remedy = _STILL_THINKING if thinking else "Choose another model or reword the questions."
        return DespurError(
            f"{self._settings.model} gave too few usable replies{last}. {remedy} Finished replies are kept."
        )

    def _examine_server(self) -> _Habits:
        if not self._settings.short_questions:
            # JSON mode may be rejected, crash or hang; a fault of another kind shows again below.
            with suppress(RequestFailed):
                replies = self._name_colours(structured=True)
                return _Habits(all(map(is_json, replies)), any(map(ends_a_thought, replies)))
        return _Habits(thinks_aloud=any(map(ends_a_thought, self._name_colours(structured=False))))

    def _name_colours(self, structured: bool) -> list[Reply]:
        replies, question = [], _JSON_COLOUR_QUESTION if structured else _COLOUR_QUESTION
        for name, colour in TEST_COLOURS.items():
            jpeg = as_jpeg(Image.new("RGB", (224, 224), colour))
            for tokens in _STRUCTURED_TOKENS:
                reply = self._model()(Request(question, jpeg, structured, tokens))
                reply = _as_thought_if_unfinished(reply)  # a thousand tokens are no one-word answer
                if [each for each in TEST_COLOURS if mentions(reply, each)] == [name]:
                    break
            else:
                blind = "Check that it takes images, and that the server has loaded its vision part."
                raise RequestFailed(
                    f"{self._settings.model} did not name the colour of a plain {name} picture (its reply was "
                    f"{reply.fault}). {_STILL_THINKING if never_answered(reply) else blind}"
                )
            replies.append(reply)
        return replies

    def _model(self) -> Model:
        """Loaded on first use, so that a job answered from the cache needs neither weights nor a server."""
        with self._lock:
            if self._connected is None:
                settings = self._settings
                self._connected = ServerModel(settings) if settings.url else LocalModel(settings.model, self._device)
            return self._connected

    @cached_property
    def _weights(self) -> list[Any]:
        """As the server describes them, or as it last did."""
        if not self._settings.url or self._settings.is_openai:
            return []
        entry = self._cache_path("weights")
        if (weights := ServerModel(self._settings).loaded_weights()) is not None:
            write_json(entry, weights)
        return list(json.loads(entry.read_bytes())) if entry.is_file() else []

    def _entry(self, *key: Any) -> Path:
        return self._cache_path(*key, *self._weights)

    def _cache_path(self, *key: Any) -> Path:
        name = model_cache_key(self._settings.model, self._settings.url, self._settings.extra_fields, *key)
        path = cache_root() / "replies" / name[:2] / f"{name}.json"
        hold_until_exit([path])
        mark_used(path)
        return path


def _as_thought_if_unfinished(reply: Reply) -> Reply:
    """Where the chat template opens the thought, a reply that is cut off within it has no tag at all."""
    unfinished = reply.cut_off and not never_answered(reply) and not ends_a_thought(reply) and not is_json(reply)
    return replace(reply, text=f"<think>{reply.text}") if unfinished else reply
