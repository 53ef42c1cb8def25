"""GroupDRO on embeddings: a robust head, and a verdict on whether a plain one takes a shortcut."""

from despur.groupdro.config import GroupDROConfig, LoaderRequest
from despur.groupdro.groupdro import GroupDRODetector

__all__ = ["GroupDROConfig", "GroupDRODetector", "LoaderRequest"]
