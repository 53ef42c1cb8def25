"""The detector behind ShortKit-ML's several-method interface. GroupDRO is the one method here."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from despur.compat.shortkit.config import GroupDROConfig
from despur.compat.shortkit.groupdro import GroupDRODetector
from despur.errors import DespurError


class ShortcutDetector:
    """Each `groupdro_NAME` option sets the field NAME of `GroupDROConfig`."""

    def __init__(self, methods: Sequence[str] | None = None, seed: int = 0, **options: Any) -> None:
        if methods is not None and list(methods) != ["groupdro"]:
            raise DespurError(f"methods is {methods!r}, but despur has only GroupDRO. Use methods=['groupdro'].")
        names = {f"groupdro_{field.name}": field.name for field in fields(GroupDROConfig)}
        if unknown := sorted(options.keys() - names.keys()):
            raise DespurError(f"Unknown option {unknown[0]!r}. Use groupdro_ and a field of GroupDROConfig.")
        settings: dict[str, Any] = {"seed": seed} | {names[option]: value for option, value in options.items()}
        self.detector = GroupDRODetector(GroupDROConfig(**settings))
        self.results_: dict[str, dict[str, Any]] = {}

    def fit(self, embeddings: Any, labels: Any, group_labels: Any = None) -> Self:
        results = self.detector.fit(embeddings, labels, group_labels).get_report()
        self.results_ = {"groupdro": results | {"detector": self.detector}}
        return self

    def get_results(self) -> dict[str, dict[str, Any]]:
        return self.results_

    def summary(self) -> str:
        return self.detector.summary()

    def generate_report(self, output_path: str | Path = "groupdro_report.html", format: str = "html") -> None:
        if format.lower() != "html":
            raise DespurError(f"The report cannot be written as {format!r}. Use html; a browser prints it to PDF.")
        self.detector.generate_report(output_path)
