"""The base of all settings: frozen, checked, and refused in one line that names the setting."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from despur.errors import DespurError


class BadOptionError(DespurError):
    """An interface that spells the setting otherwise says `problem` after its own name for `path`."""

    def __init__(self, path: Sequence[str], problem: str, name: str | None = None) -> None:
        super().__init__(f"{name or '.'.join(path)} {problem}")
        self.path, self.problem = tuple(path), problem


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise self._refusal(error.errors()[0]) from None

    def changed(self, **values: Any) -> Any:
        return type(self)(**dict(self) | values)

    @classmethod
    def name_of(cls, path: Sequence[str]) -> str:
        return ".".join(path)

    @classmethod
    def _refusal(cls, error: Any) -> DespurError:
        path, cause = [part for part in error["loc"][:1] if isinstance(part, str)], error.get("ctx", {}).get("error")
        if isinstance(cause, BadOptionError):
            path, problem = [*path, *cause.path], cause.problem
        elif isinstance(cause, DespurError):
            return cause
        elif error["type"] == "extra_forbidden":
            problem = f"is no setting here. Use one of: {', '.join(cls.model_fields) or '(there are none)'}."
        else:
            problem = f"is {error['input']!r}. {str(cause or error['msg']).replace('Input should be', 'It must be')}."
        return BadOptionError(path, problem, cls.name_of(path))
