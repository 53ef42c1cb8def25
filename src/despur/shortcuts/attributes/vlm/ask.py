"""Core and non-core attributes for every class of a dataset."""

from dataclasses import dataclass

from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.rows import Rows
from despur.shortcuts.attributes.vlm.context_images import varied_images
from despur.shortcuts.attributes.vlm.interview import TEST_COLOURS, Interview
from despur.shortcuts.attributes.vlm.questions import read_questions
from despur.shortcuts.attributes.vlm.rounds import Round, Subject, most_questions
from despur.shortcuts.attributes.vlm.settings import VLMSettings
from despur.terminal import progress, say

Attributes = dict[str, list[str]]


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
    shown = [min(len(members), settings.images_per_class) for members in _members(dataset)]
    checks = len(TEST_COLOURS) if settings.url else 0
    structured = checks + sum(most_questions(wording, True, count) for count in shown)
    short = 2 * checks + sum(most_questions(wording, False, count) for count in shown)
    may_be_structured = settings.url and not settings.short_questions
    return RequestCount(sum(shown), structured if may_be_structured else None, short, settings.url)


def ask_attributes(
    encoder: Encoder, dataset: Dataset, features: Rows, settings: VLMSettings
) -> tuple[Attributes, Attributes]:
    """Core and non-core attributes by class name, the most often mentioned first. `features` are of `dataset.train`."""
    wording = read_questions(settings.questions)
    subjects = []
    for words, members in zip(dataset.class_words, _members(dataset), strict=True):
        chosen = varied_images(features[members], settings.images_per_class)
        subjects.append(Subject(words, [dataset.train[members[index]].path for index in chosen]))
    interview = Interview(settings, str(encoder.backbone.device))
    style = "structured" if interview.structured else "short"
    where, shown = f" at {settings.url}" if settings.url else "", sum(len(each.images) for each in subjects)
    say(f"Asking {settings.model}{where} {style} questions about {shown:,} images.")
    budgets = [most_questions(wording, interview.structured, len(each.images)) for each in subjects]
    # A few classes at a time, so that an image's questions follow each other and the model can reuse its encoding.
    step = settings.concurrency if settings.url else 1
    with progress("Asking", sum(budgets)) as advance:
        for start in range(0, len(subjects), step):
            batch = Round(subjects[start : start + step], interview, encoder.backbone, advance)
            batch.ask(wording)
            advance(sum(budgets[start : start + step]) - batch.asked)
    core = {name: each.core for name, each in zip(dataset.class_names, subjects, strict=True)}
    noncore = {name: each.noncore for name, each in zip(dataset.class_names, subjects, strict=True)}
    _report_gaps(interview, core, noncore)
    return core, noncore


def _members(dataset: Dataset) -> list[list[int]]:
    members: list[list[int]] = [[] for _ in dataset.class_names]
    for index, sample in enumerate(dataset.train):
        members[sample.label].append(index)
    return members


def _report_gaps(interview: Interview, core: Attributes, noncore: Attributes) -> None:
    if not any(core.values()) or (interview.useless and not any(noncore.values())):
        raise interview.failure()
    if interview.useless:
        count, fault = len(interview.useless), interview.useless[-1].fault
        say(f"Questions left unanswered: {count:,} (the last reply was {fault}).")
    for kind, attributes in (("core", core), ("non-core", noncore)):
        if empty := [name for name, phrases in attributes.items() if not phrases]:
            say(f"Classes without {kind} attributes: {', '.join(empty[:10])}{', ...' * (len(empty) > 10)}.")
