"""The sources that every search asks: despur's own, and those that users register."""

from collections.abc import Callable, Iterable, Iterator

import torch

from despur.errors import DespurError
from despur.registry import Registry
from despur.shortcuts.images import Images
from despur.shortcuts.sources.columns import group_column, table_columns
from despur.shortcuts.sources.families import word_families
from despur.shortcuts.sources.files import file_facts
from despur.shortcuts.sources.pixels import pixel_measures
from despur.shortcuts.sources.surroundings import surroundings
from despur.shortcuts.suspect import UNKNOWN, Suspect, Unchecked, check_one_for_each

Source = Callable[[Images], Iterable[Suspect | Unchecked]]
SOURCES: Registry[Source] = Registry("source of suspects")


def register_source(source: Source) -> Source:
    """Decorate a function that yields suspects. Every search then asks it, and knows it by the function's name."""
    if not callable(source) or not hasattr(source, "__name__"):
        raise DespurError(f"register_source got {source!r}. Write @despur.register_source above a function.")
    return SOURCES.add(source.__name__, source)


def registered_suspects(images: Images) -> Iterator[Suspect | Unchecked]:
    for name, source in SOURCES.items():
        given = source(images)
        for each in given if isinstance(given, Iterable) else [given]:
            if isinstance(each, Suspect):
                _check_values(each, images)
            elif not isinstance(each, Unchecked):
                raise DespurError(f"The source {name!r} gave a {type(each).__name__}. It must yield despur.Suspect.")
            yield each


def _check_values(suspect: Suspect, images: Images) -> None:
    values, count = suspect.values, len(suspect.value_names)
    if not torch.is_tensor(values) or values.dtype != torch.long or ((values < UNKNOWN) | (values >= count)).any():
        raise DespurError(
            f"The values of the suspect {suspect.name!r} must be an int64 tensor, from {UNKNOWN} for unknown "
            f"to {count - 1}. Make it with despur.suspect_from_texts or despur.suspect_from_measure."
        )
    check_one_for_each(suspect.name, values, images)


for own in table_columns, group_column, surroundings, word_families, pixel_measures, file_facts:
    register_source(own)
