"""`python -m despur.coop sap|train ...`: the two root scripts, for an installed copy."""

import sys

from despur.compat.coop.commands import sap, sas_train

_COMMANDS = {"sap": sap, "train": sas_train}

if len(sys.argv) < 2 or sys.argv[1] not in _COMMANDS:
    sys.exit("usage: python -m despur.coop sap|train ...   (either takes --help)")
_COMMANDS[sys.argv[1]](sys.argv[2:])
