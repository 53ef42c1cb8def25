"""The base of all settings: frozen, checked, and refused in one line that names the setting."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from despur.errors import DespurError

_RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, **_RULES)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise _refusal(self.name_of([str(part) for part in first["loc"][:1]]), first, type(self)) from None

    def changed(self, **values: Any) -> Any:
        return type(self)(**dict(self) | values)

    @classmethod
    def name_of(cls, path: Sequence[str]) -> str:
        return ".".join(path)


def checked(value: Any, kind: Any, name: str) -> Any:
    """`value` as the type or dataclass `kind`. A refusal calls it `name`."""
    try:
        return TypeAdapter(list[kind], config=_RULES).validate_python([value])[0]
    except ValidationError as error:
        first = error.errors()[0]
        inner = first["loc"][1:2] if is_dataclass(kind) else ()
        raise _refusal(" ".join([name, *map(str, inner)]), first, kind) from None


def _refusal(name: str, error: Any, kind: Any) -> DespurError:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, DespurError):
        return cause
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = ", ".join(kind.__dataclass_fields__ if is_dataclass(kind) else kind.model_fields)
        return DespurError(f"{name} is no setting here. " + (f"Use one of: {known}." if known else "Leave it out."))
    remedy = str(cause or error["msg"]).replace("Input should be", "It must be")
    return DespurError(f"{name} is {error['input']!r}. {remedy}.")
