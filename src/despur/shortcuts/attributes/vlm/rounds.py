"""Q1, Q2 and Q3 of spurious attribute probing, for a few classes at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from despur.backbone.clip import Backbone
from despur.shortcuts.attributes.vlm.interview import Interview, Question
from despur.shortcuts.attributes.vlm.merging import merge_phrases, names_class, phrase_key
from despur.shortcuts.attributes.vlm.model import Reply
from despur.shortcuts.attributes.vlm.parsing import parse_list, parse_yes_no
from despur.shortcuts.attributes.vlm.questions import Questions, fill

Sightings = dict[str, list[str]]  # a phrase, and the images of which it was said

MAX_CUES = 16
MAX_CORE = 6
_MAX_PHRASES_PER_REPLY = 12
_IMAGES_DESCRIBED = 2


@dataclass
class Subject:
    words: str
    images: list[str]
    core: list[str] = field(default_factory=list)
    noncore: list[str] = field(default_factory=list)


def most_questions(wording: Questions, structured: bool, images: int) -> int:
    """An upper bound for one class."""
    first, third = (wording.cues, wording.core) if structured else (wording.short_cues, wording.short_core)
    second = 0 if not images else 1 if structured else MAX_CUES
    return images * len(first) + second + min(images, _IMAGES_DESCRIBED) * len(third)


class Round:
    def __init__(
        self, subjects: Sequence[Subject], interview: Interview, backbone: Backbone, advance: Callable[[int], None]
    ) -> None:
        self._subjects, self._interview, self._backbone, self._advance = subjects, interview, backbone, advance
        self.asked = 0

    def ask(self, wording: Questions) -> None:
        """Fill in each subject's attributes."""
        structured = self._interview.structured
        cues = self._gather(wording.cues if structured else wording.short_cues, None, MAX_CUES)
        parts = self._gather(wording.core if structured else wording.short_core, _IMAGES_DESCRIBED, MAX_CORE)
        if structured:
            noncore = self._sort_as_lists(wording.noncore, cues)
        else:
            # A small model names parts more reliably than it answers Q2, so a part that it has named stays one.
            cues = [{cue: seen[cue] for cue in _without(seen, own)} for seen, own in zip(cues, parts, strict=True)]
            noncore = self._sort_one_by_one(wording.short_noncore, cues)
        for subject, own, others in zip(self._subjects, parts, noncore, strict=True):
            subject.core, subject.noncore = _without(own, others), others

    def _gather(self, texts: Sequence[str], image_count: int | None, limit: int) -> list[Sightings]:
        groups = [
            [Question(fill(text, subject.words), image) for image in subject.images[:image_count] for text in texts]
            for subject in self._subjects
        ]
        answers = self._answers([question for group in groups for question in group], parse_list)
        found = []
        for subject, group in zip(self._subjects, groups, strict=True):
            mentions = [
                (phrase, question.image)
                for question in group
                for phrase in (next(answers) or [])[:_MAX_PHRASES_PER_REPLY]
                if not names_class(phrase, subject.words)
            ]
            merged = merge_phrases(self._backbone, (phrase for phrase, _ in mentions))[:limit]
            found.append({phrase: [image for said, image in mentions if said == phrase] for phrase in merged})
        return found

    def _sort_as_lists(self, text: str, cues: list[Sightings]) -> list[list[str]]:
        questions = [
            Question(fill(text, subject.words, cues=json.dumps(list(seen), ensure_ascii=False)), subject.images[0])
            for subject, seen in zip(self._subjects, cues, strict=True)
            if seen
        ]
        answers = self._answers(questions, parse_list)
        # Only a cue that was seen counts, whatever else the reply lists.
        listed = [next(answers) if seen else None for seen in cues]
        named = [{phrase_key(phrase) for phrase in phrases or []} for phrases in listed]
        return [[cue for cue in seen if phrase_key(cue) in keys] for seen, keys in zip(cues, named, strict=True)]

    def _sort_one_by_one(self, text: str, cues: list[Sightings]) -> list[list[str]]:
        questions = [
            Question(fill(text, subject.words, cue=cue), images[0])
            for subject, seen in zip(self._subjects, cues, strict=True)
            for cue, images in seen.items()
        ]
        verdicts = self._answers(questions, parse_yes_no)
        return [[cue for cue in seen if next(verdicts)] for seen in cues]

    def _answers[Answer](
        self, questions: list[Question], parse: Callable[[Reply], Answer | None]
    ) -> Iterator[Answer | None]:
        self.asked += len(questions)
        return iter(self._interview.ask(questions, parse, self._advance))


def _without(phrases: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    keys = set(map(phrase_key, unwanted))
    return [phrase for phrase in phrases if phrase_key(phrase) not in keys]
