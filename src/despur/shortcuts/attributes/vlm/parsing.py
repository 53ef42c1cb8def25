"""From a model's reply to short phrases. Each parser returns None for a reply that answers nothing."""

import json
import re
from typing import Any

from despur.shortcuts.attributes.vlm.model import Reply

MAX_WORDS = 6
MAX_CHARACTERS = 60
_MAX_REPLY_CHARACTERS = 20_000

_THOUGHT_START = re.compile(r"<think(?:ing)?>|\[THINK\]|◁think▷")
_THOUGHT_END = re.compile(r"</think(?:ing)?>|\[/THINK\]|◁/think▷")
_FENCE = re.compile(r"```\w*")
_REFUSAL = re.compile(r"(i['\u2019]?m sorry|i am sorry|sorry|i can ?not|i can['\u2019]t|i['\u2019a ]+m unable)\b", re.I)
_JSON_START = re.compile(r'\{\s*"|\[\s*["{\]]')
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?')
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_LEAD_IN = re.compile(r"^.*?\b(?:is|are|has|have|shows?|contains?|includes?|features|see|consists of)\b", re.I)
_COLOURS = "black white grey gray brown red orange yellow green blue purple pink"
_AND_BUT_NOT_BETWEEN_COLOURS = "".join(f"(?<!{colour})" for colour in _COLOURS.split()) + " and "
_SEPARATOR = re.compile(rf"[,;]| with |{_AND_BUT_NOT_BETWEEN_COLOURS}", re.I)
_OPENING = re.compile(r"^(?:(?:a|an|the|some|and|also|its|in|on|at|of|near) )+")
_WHEREABOUTS = re.compile(r"(?: is| are)?(?: visible)? in the (?:background|foreground|distance|photo|picture|image)$")
_CLAUSE = re.compile(r"\b(?:i|it|you|we|they|this|that|there|which|is|are|appears?|seems?|sure|not|no)\b")
_WORD = re.compile(r"[a-z]{3}|[^\W\x00-\x7f]")
_FILLER = {"none", "nothing", "unknown", "yes", "background", "foreground", "photo", "picture", "image", "etc"}


def parse_list(reply: Reply) -> list[str] | None:
    """Phrases from JSON, whole, fenced or cut off; from a plain list; or from simple prose."""
    text = _answer(reply)
    if start := _JSON_START.search(text):
        try:
            pieces = _strings(json.JSONDecoder().raw_decode(text, start.start())[0])
            if not pieces:
                return []
        except ValueError, RecursionError:
            listed = text[start.start() :].partition("[")[2]
            pieces = [quoted[1:-1] for quoted, colon in _JSON_STRING.findall(listed) if not colon]
    else:
        pieces = [piece for line in text.splitlines() for piece in _split_line(line)]
        if reply.cut_off:
            pieces = pieces[:-1]
    phrases = list(dict.fromkeys(filter(None, map(_phrase, pieces))))
    # "Nothing." is an answer, and is not worth paying for again.
    return phrases if phrases or (re.fullmatch(r"[\w/]+\.?", text) and not reply.cut_off) else None


def parse_yes_no(reply: Reply) -> bool | None:
    verdict = re.search(r"\b(yes|no)\b", _answer(reply).lower())
    return verdict[1] == "yes" if verdict else None


def is_json(reply: Reply) -> bool:
    return _answer(reply).startswith("{")


def mentions(reply: Reply, word: str) -> bool:
    return bool(re.search(rf"\b{word}", _answer(reply), re.I))


def opened_thought(prompt_end: str) -> str:
    """The tag with which a chat template starts the model's thought for it, if it does."""
    return "".join(tag for tag in _THOUGHT_START.findall(prompt_end) if prompt_end.rstrip().endswith(tag))


def ends_a_thought(reply: Reply) -> bool:
    return bool(_THOUGHT_END.search(reply.text))


def never_answered(reply: Reply) -> bool:
    """Whether the tokens ran out while the model was still thinking."""
    return reply.cut_off and not reply.refused and not _answer(reply)


def _answer(reply: Reply) -> str:
    """The text without a reasoning model's thoughts or code fences; empty for a refusal."""
    text = _THOUGHT_START.split(_THOUGHT_END.split(reply.text)[-1])[0]
    text = _FENCE.sub("", text[:_MAX_REPLY_CHARACTERS]).strip()
    return "" if reply.refused or _REFUSAL.match(text) else text


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        lists = [member for member in value.values() if isinstance(member, list)]
        # Without a list it is one item, such as {"name": "lake", "reason": "..."}.
        return _strings(value.get("items", lists or list(value.values())[:1]))
    if isinstance(value, list):
        return [text for member in value for text in _strings(member)]
    return [value] if isinstance(value, str) else []


def _split_line(line: str) -> list[str]:
    label, colon, rest = _BULLET.sub("", line).partition(":")
    if colon and _BULLET.match(line) and any(len(piece.split()) > MAX_WORDS for piece in rest.split(",")):
        return [label]  # "1. Lake: a long remark on it", as against "Setting: lake, hills"
    sentences = re.split(r"[.!?](?:\s|$)", rest if colon else label)
    pieces = [piece for sentence in sentences for piece in _SEPARATOR.split(_without_framing(sentence))]
    return [piece for piece in pieces if _trim(piece)]


def _without_framing(sentence: str) -> str:
    """`The photo shows a lake` and `A lake is in the background` both give `a lake`."""
    return _LEAD_IN.sub("", _WHEREABOUTS.sub("", sentence))


def _trim(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").split()).strip(" .,;:!?*#`'\"[]{}-")


def _phrase(piece: str) -> str | None:
    phrase = _WHEREABOUTS.sub("", _OPENING.sub("", _trim(piece)))
    short = len(phrase) <= MAX_CHARACTERS and len(phrase.split()) <= MAX_WORDS
    wordy = phrase.isprintable() and _WORD.search(phrase) and "\\" not in phrase
    return phrase if short and wordy and phrase not in _FILLER and not _CLAUSE.search(phrase) else None
