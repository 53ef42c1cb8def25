"""Importing this registers the BlurFlip trainer with Dassl."""

from despur.dassl.trainers import BlurFlip, register

register(BlurFlip)
