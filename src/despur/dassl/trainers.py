"""despur's trainers for a Dassl project, and `register` to add one to Dassl's registry."""

from despur.compat.dassl.trainers import SAS, BlurFlip, GroupDRO, register

__all__ = ["SAS", "BlurFlip", "GroupDRO", "register"]
