"""The wording of the questions, and replacing it from a file."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from despur.errors import DespurError
from despur.files import read_mapping
from despur.names import loose

_AS_JSON = 'Use one to four words for each. Answer as JSON: {"items": ["...", "..."]}.'
_PLACEHOLDERS = {"noncore": "{cues}", "short_noncore": "{cue}"}


@dataclass(frozen=True)
class Questions:
    """Q1 finds cues, Q2 picks those that are no part of the class, and Q3 describes the class."""

    cues: tuple[str, ...] = (
        'This image belongs to the class "{class}". List up to ten visual cues in it: the setting, '
        f"other objects, the style, and the parts of the subject. {_AS_JSON}",
    )
    noncore: str = (
        'These cues were seen in images of the class "{class}", such as this one: {cues}. Which of them are not '
        'part of the {class} itself? Copy those exactly. Answer as JSON: {"items": ["...", "..."]}.'
    )
    core: tuple[str, ...] = (
        'This image belongs to the class "{class}". Describe the class by up to six visible features that tell it '
        f"from other classes wherever it appears. Leave out its surroundings. {_AS_JSON}",
    )
    # A small model cannot sort a mixed list reliably, so its Q1 asks only about the surroundings.
    short_cues: tuple[str, ...] = (
        "What is in the background? Answer in a few words.",
        "What kind of place is this? Answer in one or two words.",
    )
    # SmolVLM-500M answers "is it part of the class?" almost at random, but can say where a thing is in a picture.
    short_noncore: str = "Is there {cue} around or behind the {class}? Answer yes or no."
    short_core: tuple[str, ...] = ("Name the visible parts of the {class}. Answer in a few words.",)


def read_questions(path: Path | None) -> Questions:
    """The built-in questions, with those in a JSON or YAML file put in their place."""
    if path is None:
        return Questions()
    path = Path(path)
    given = read_mapping(path, '{"cues": "your question", ...}')
    names = {key: loose(key).replace(" ", "_") for key in given}
    return replace(Questions(), **{name: _wording(path, name, given[key]) for key, name in names.items()})


def _wording(path: Path, name: str, value: Any) -> Any:
    known = [field.name for field in fields(Questions)]
    if name not in known:
        raise DespurError(f"{path}: there is no question '{name}'. Use {', '.join(known)}.")
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise DespurError(f"{path}: '{name}' is not a question. Give a text, or a list of texts.")
    needed = _PLACEHOLDERS.get(name)
    if needed and (len(texts) > 1 or needed not in texts[0]):
        raise DespurError(f"{path}: '{name}' must be one question, with {needed} in it. Reword it.")
    if unknown := [found for found in re.findall(r"\{\w+\}", " ".join(texts)) if found not in ("{class}", needed)]:
        raise DespurError(f"{path}: '{name}' cannot use {unknown[0]}. Write {{class}} for the class's name.")
    return texts[0] if needed else tuple(texts)


def fill(question: str, class_words: str, **values: str) -> str:
    """One pass, so that braces in a class's name or a cue stay text."""
    values["class"] = class_words
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), question)
