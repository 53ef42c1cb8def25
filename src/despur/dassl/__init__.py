"""despur inside Dassl. Only `trainers` and `engine` need Dassl itself."""

from despur.compat.coop.config import extend_cfg
from despur.compat.dassl.compatibility import CurrentTorch
from despur.compat.dassl.shielding import Shielding

__all__ = ["CurrentTorch", "Shielding", "extend_cfg"]
