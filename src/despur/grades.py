"""The three grades of a finding."""

from typing import Literal, get_args

Grade = Literal["linked", "confounded", "harmful"]  # each graver than the one before
GRADES: tuple[str, ...] = get_args(Grade)
