"""Importing this registers the SAS trainer with Dassl."""

from despur.dassl.trainers import SAS, register

register(SAS)
