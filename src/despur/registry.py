"""Parts that are known by name: despur's own, those of installed packages, and those that a program adds."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points

from despur.errors import DespurError


class Registry[Part](Mapping[str, Part]):
    """A package adds parts by naming its module under the entry point group `despur.plugins`."""

    def __init__(self, kind: str, import_own: Callable[[], object] = lambda: None) -> None:
        self._kind, self._import_own = kind, import_own
        self._parts: dict[str, Part] = {}

    def add(self, name: str, part: Part) -> Part:
        taken = self._parts.get(name, part)
        # A notebook cell that is run again defines the same thing anew.
        if any(getattr(taken, each, None) != getattr(part, each, None) for each in ("__module__", "__qualname__")):
            raise DespurError(f"There is a {self._kind} named '{name}' already. Choose another name.")
        self._parts[name] = part
        return part

    def find(self, name: str) -> Part:
        if name not in self:
            raise DespurError(
                f"There is no {self._kind} '{name}'. Use one of {', '.join(self)}, or import the package that adds it."
            )
        return self[name]

    @cached_property
    def _all(self) -> dict[str, Part]:
        self._import_own()
        for plugin in entry_points(group="despur.plugins"):
            plugin.load()
        return self._parts

    def __getitem__(self, name: str) -> Part:
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
