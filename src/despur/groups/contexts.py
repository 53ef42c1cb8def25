"""From each class's spurious attributes to the few contexts that classes share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from despur.attributes.findings import Attributes

NO_ATTRIBUTE = "none"
# Each context costs the classifier a few directions of its feature space.
_MOST_CONTEXTS = 12


@dataclass(frozen=True)
class Contexts:
    names: list[str]
    attributes: list[list[str]]  # of each context
    usual: Tensor  # [classes], each one's context


def find_contexts(spurious: Attributes) -> Contexts:
    leaders: list[list[str]] = []
    members: list[list[str]] = []
    for name, attributes in spurious.items():
        if attributes:
            same = (n for n, own in enumerate(leaders) if _alike(attributes, own))
            number = next(same, len(leaders))
            if number == len(leaders):
                leaders.append(attributes)
                members.append([])
            members[number].append(name)
    kept = sorted(members, key=len, reverse=True)[:_MOST_CONTEXTS]
    found = [(spurious[names[0]][0], names, [word for name in names for word in spurious[name]]) for names in kept]
    placed = {name for names in kept for name in names}
    if others := [name for name in spurious if name not in placed]:
        found.insert(0, (NO_ATTRIBUTE, others, []))
    numbers = {name: number for number, (_, names, _) in enumerate(found) for name in names}
    return Contexts(
        names=[name for name, _, _ in found],
        attributes=[list(dict.fromkeys(words)) for _, _, words in found],
        usual=torch.tensor([numbers[name] for name in spurious]),
    )


def _alike(some: list[str], others: list[str]) -> bool:
    return some[0] in others or others[0] in some or len(set(some) & set(others)) >= 2
