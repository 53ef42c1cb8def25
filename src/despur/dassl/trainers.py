"""despur's trainers for a Dassl project. `register(trainer_class(NAME))` adds any that sas_train.py knows."""

from despur.compat.dassl.trainers import register, trainer_class

SAS, BlurFlip, GroupDRO = map(trainer_class, ("SAS", "BlurFlip", "GroupDRO"))

__all__ = ["SAS", "BlurFlip", "GroupDRO", "register", "trainer_class"]
