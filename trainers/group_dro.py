"""Importing this registers the GroupDRO trainer with Dassl."""

from despur.dassl.trainers import GroupDRO, register

register(GroupDRO)
