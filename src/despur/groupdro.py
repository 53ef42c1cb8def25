"""GroupDRO on embeddings: a robust head, and a verdict on whether a plain one takes a shortcut."""

from despur.compat.shortkit.config import GroupDROConfig, LoaderRequest
from despur.compat.shortkit.groupdro import GroupDRODetector

__all__ = ["GroupDROConfig", "GroupDRODetector", "LoaderRequest"]
