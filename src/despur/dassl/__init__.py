"""despur inside Dassl. Only `trainers` and `engine` need Dassl itself."""

from despur.coop.config import extend_cfg
from despur.dassl.compatibility import CurrentTorch
from despur.dassl.shielding import Shielding

__all__ = ["CurrentTorch", "Shielding", "extend_cfg"]
