"""The user's own words: `a ruler`, `a ruler|no ruler`, or values that exclude each other, as `day|dusk|night`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from despur.errors import DespurError
from despur.limits import check_text
from despur.shortcuts.images import Images
from despur.shortcuts.sources.families import Family, choose_within
from despur.shortcuts.sources.things import things
from despur.shortcuts.suspect import Suspect, Unchecked

YOUR_WORDS = "your words"
# To a text encoder "no ruler" is much the same as "a ruler", so an absence is never scored.
_ABSENCE = re.compile(r"(no|not|none|nothing|without)\b", re.IGNORECASE)


def typed_suspects(images: Images, texts: Sequence[str]) -> Iterator[Suspect | Unchecked]:
    for text in texts:
        check_text(text, "--suspect")
        values = list(dict.fromkeys(filter(None, (" ".join(part.split()) for part in text.split("|")))))
        present = [value for value in values if not _ABSENCE.match(value)]
        if not present:
            raise DespurError(f'--suspect {text!r} names nothing that can be seen. Write it as "a ruler|no ruler".')
        if len(present) == len(values) > 1:
            family = Family(text, {value: [value] for value in values}, foreign=True)
            yield replace(choose_within(family, images, YOUR_WORDS), inherent=False)
        else:
            for each in things(images, present, YOUR_WORDS, is_asked=True):
                yield replace(each, name=text) if len(present) == 1 else each
