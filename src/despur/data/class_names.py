"""Refusing class names that are likely a slip."""

import re
import unicodedata
from collections.abc import Mapping

from despur.errors import DespurError
from despur.limits import MAX_CLASSES, check_count, check_text
from despur.names import loose

UNLABELLED = ("unlabeled", "unlabelled")  # Roboflow's folder or column for images without a class


def check_class_names(places: Mapping[str, str], source: object) -> None:
    """`places` says where each name first stands."""
    check_count(len(places), MAX_CLASSES, "classes", source)
    spelled: dict[str, str] = {}
    for name, place in places.items():
        check_text(name, place)
        # `a` and `A` are likely two classes; `Cat` and `cat`, or `1` and `1.0`, are likely a slip.
        key = re.sub(r"[\x00-\x1f\u200b\ufeff]", "", unicodedata.normalize("NFKC", name))
        key = re.sub(r"(?<=\D) (?=\D)|(?<=\d)\.0$", "", loose(key)) if len(key) > 2 else key
        if (other := spelled.setdefault(key, name)) != name:
            raise DespurError(
                f"{place}: the label {name!r} is nearly {other!r}. "
                "Spell them alike if they are one class, or further apart if they are two."
            )
