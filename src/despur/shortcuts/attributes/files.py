"""Attribute files: `{"class name": ["attribute", ...]}`, strongest first."""

from collections.abc import Sequence
from pathlib import Path

from despur.errors import DespurError
from despur.files import read_mapping
from despur.limits import MAX_ATTRIBUTES, check_count, check_text
from despur.names import Spellings, name_to_words, shared_name

_EXAMPLE = '{"class name": ["attribute", ...]}'


def read_attributes(path: str | Path, class_names: Sequence[str], is_partial: bool = False) -> dict[str, list[str]]:
    """Each class's attributes, in the order of `class_names`. A file may hold more classes, and a partial one fewer."""
    path = Path(path).expanduser()
    content = read_mapping(path, _EXAMPLE)
    keys = Spellings(content)
    attributes, absent = {}, []
    for name in class_names:
        key = keys.find(name) or keys.find(shared_name(name)) or keys.find(name_to_words(name))
        if key is None:
            absent.append(name)
        else:
            attributes[name] = _attribute_list(content[key], f"{path}, class {key!r}")
    if absent and not is_partial:
        more = f" and {len(absent) - 3:,} more" if len(absent) > 3 else ""
        raise DespurError(
            f"{path} lacks the class {', '.join(map(repr, absent[:3]))}{more}. "
            "Add each, with [] if it has no attributes."
        )
    check_count(len({each for listed in attributes.values() for each in listed}), MAX_ATTRIBUTES, "attributes", path)
    return attributes


def _attribute_list(value: object, source: str) -> list[str]:
    if value in (None, "null", "~"):  # YAML is read as typed
        return []
    # A bare string is one attribute, unless commas make it look like several.
    items = [value] if isinstance(value, str) and "," not in value else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise DespurError(f'{source}: the attributes are not a list of texts. Write them as ["one", "another"].')
    unique: dict[str, str] = {}
    for item in items:
        check_text(item, source)
        if attribute := " ".join(item.split()):
            unique.setdefault(attribute.casefold(), attribute)
    return list(unique.values())
