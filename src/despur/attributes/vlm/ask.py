"""Q1, Q2 and Q3 of spurious attribute probing, for every class."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from despur.attributes.vlm.context_images import varied_images
from despur.attributes.vlm.interview import TEST_COLOURS, Interview, Question
from despur.attributes.vlm.merging import merge_phrases, names_class, phrase_key
from despur.attributes.vlm.parsing import parse_list, parse_yes_no
from despur.attributes.vlm.questions import fill, read_questions
from despur.attributes.vlm.settings import VLMSettings
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.terminal import say

Attributes = dict[str, list[str]]
Sightings = dict[str, str]  # a phrase, and an image of which it was said

MAX_CUES = 16
MAX_CORE = 6
_MAX_PHRASES_PER_REPLY = 12
_IMAGES_DESCRIBED = 2


@dataclass(frozen=True)
class RequestCount:
    """Upper bounds, before the cache and without retries."""

    images: int
    structured_requests: int | None  # None where only short questions can be asked
    short_requests: int
    destination: str | None

    def __str__(self) -> str:
        where = f"sent to {self.destination}" if self.destination else "shown to a model in this process"
        counts = f"{self.short_requests:,} requests"
        if self.structured_requests is not None:
            counts = f"{self.structured_requests:,} requests with structured output, or {self.short_requests:,} without"
        return f"{self.images:,} training images would be {where}, in at most {counts}."


def count_requests(dataset: Dataset, settings: VLMSettings) -> RequestCount:
    """A dry run: nothing is loaded or sent."""
    wording = read_questions(settings.questions)
    shown = [min(len(members), settings.images_per_class) for members in _members(dataset) if members]
    images, described = sum(shown), sum(min(count, _IMAGES_DESCRIBED) for count in shown)
    checks = len(TEST_COLOURS) if settings.url else 0
    structured = checks + images * len(wording.cues) + len(shown) + described * len(wording.core)
    short = 2 * checks + images * len(wording.short_cues) + len(shown) * MAX_CUES + described * len(wording.short_core)
    may_be_structured = settings.url and not settings.short_questions
    return RequestCount(images, structured if may_be_structured else None, short, settings.url)


def ask_attributes(
    encoder: Encoder, dataset: Dataset, features: Tensor, settings: VLMSettings
) -> tuple[Attributes, Attributes]:
    """Core and non-core attributes by class name, the most often mentioned first. `features` are of `dataset.train`."""
    wording = read_questions(settings.questions)
    images = [
        [dataset.train[members[index]].path for index in varied_images(features[members], settings.images_per_class)]
        for members in _members(dataset)
    ]
    interview = Interview(settings, str(encoder.backbone.device))
    structured = interview.structured
    style = "structured" if structured else "short"
    say(f"Asking {settings.model} {style} questions about {sum(map(len, images)):,} images.")

    def gather(description: str, texts: Sequence[str], image_count: int, limit: int) -> list[Sightings]:
        asked = [
            [Question(fill(text, words), path) for path in paths[:image_count] for text in texts]
            for words, paths in zip(dataset.class_words, images, strict=True)
        ]
        answers = iter(interview.ask(description, [question for group in asked for question in group], parse_list))
        found = []
        for words, group in zip(dataset.class_words, asked, strict=True):
            mentions = [
                (phrase, question.image)
                for question in group
                for phrase in (next(answers) or [])[:_MAX_PHRASES_PER_REPLY]
                if not names_class(phrase, words)
            ]
            first_seen_in = dict(reversed(mentions))
            merged = merge_phrases(encoder.backbone, (phrase for phrase, _ in mentions))
            found.append({phrase: first_seen_in[phrase] for phrase in merged[:limit]})
        return found

    first, third = (wording.cues, wording.core) if structured else (wording.short_cues, wording.short_core)
    cues = gather("Finding cues", first, settings.images_per_class, MAX_CUES)
    core = [list(parts) for parts in gather("Describing classes", third, _IMAGES_DESCRIBED, MAX_CORE)]
    if structured:
        noncore = _sort_as_lists(interview, wording.noncore, dataset.class_words, cues)
        core = [_without(parts, others) for parts, others in zip(core, noncore, strict=True)]
    else:
        # A small model names parts more reliably than it answers Q2, so a part that it has named stays one.
        cues = [{cue: seen[cue] for cue in _without(seen, parts)} for seen, parts in zip(cues, core, strict=True)]
        noncore = _sort_one_by_one(interview, wording.short_noncore, dataset.class_words, cues)
    _report_gaps(interview, dataset.class_names, core, noncore)
    return dict(zip(dataset.class_names, core, strict=True)), dict(zip(dataset.class_names, noncore, strict=True))


def _sort_as_lists(interview: Interview, text: str, classes: Sequence[str], cues: list[Sightings]) -> list[list[str]]:
    questions = [
        Question(fill(text, words, cues=json.dumps(list(seen), ensure_ascii=False)), next(iter(seen.values())))
        for words, seen in zip(classes, cues, strict=True)
        if seen
    ]
    answers = iter(interview.ask("Sorting cues", questions, parse_list))
    # Only a cue that was seen counts, whatever else the reply lists.
    return [_without(seen, _without(seen, next(answers) or [])) if seen else [] for seen in cues]


def _sort_one_by_one(interview: Interview, text: str, classes: Sequence[str], cues: list[Sightings]) -> list[list[str]]:
    questions = [
        Question(fill(text, words, cue=cue), image)
        for words, seen in zip(classes, cues, strict=True)
        for cue, image in seen.items()
    ]
    verdicts = iter(interview.ask("Sorting cues", questions, parse_yes_no))
    return [[cue for cue in seen if next(verdicts)] for seen in cues]


def _without(phrases: Iterable[str], unwanted: list[str]) -> list[str]:
    keys = set(map(phrase_key, unwanted))
    return [phrase for phrase in phrases if phrase_key(phrase) not in keys]


def _members(dataset: Dataset) -> list[list[int]]:
    members: list[list[int]] = [[] for _ in dataset.class_names]
    for index, sample in enumerate(dataset.train):
        members[sample.label].append(index)
    return members


def _report_gaps(interview: Interview, names: Sequence[str], core: list[list[str]], noncore: list[list[str]]) -> None:
    if not any(core) or (interview.useless and not any(noncore)):
        raise interview.failure()
    if interview.useless:
        count, fault = len(interview.useless), interview.useless[-1].fault
        say(f"Questions left unanswered: {count:,} (the last reply was {fault}).")
    for kind, lists in (("core", core), ("non-core", noncore)):
        if empty := [name for name, phrases in zip(names, lists, strict=True) if not phrases]:
            say(f"Classes without {kind} attributes: {', '.join(empty[:10])}{', ...' * (len(empty) > 10)}.")
