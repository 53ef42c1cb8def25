"""From the values of yacs keys to the settings of an experiment."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from despur.compat.coop.config import typed_values
from despur.compat.coop.job import Job
from despur.compat.coop.keys import UNRECORDED, all_keys, learner_keys, precision_key
from despur.errors import DespurError
from despur.experiment.settings import Settings
from despur.learners.base import LEARNERS
from despur.learners.network import is_network

# Trainers that treat whichever learner TRAINER.SAS.LEARNER names. Each of the others is a learner.
METHODS = ("SAS", "BlurFlip", "GroupDRO")
PAPERS_SAS_WEIGHT = 2.0


@dataclass(frozen=True)
class Config:
    values: dict[str, Any]  # of every key
    job: Job
    settings: Settings

    @property
    def is_trained(self) -> bool:
        return "training" not in self.settings.learner_class.cannot

    @property
    def title(self) -> str:
        """The learner by the name that the papers use, with the method that weighs its groups."""
        learner = self.settings.learner_class
        return (learner.trainer or learner.name) + f", {self.job.trainer}" * (self.job.trainer in METHODS[1:])

    @property
    def learner_keys(self) -> list[str]:
        """Those that say which model it is."""
        return ["TRAINER.SAS.LEARNER", *learner_keys(self.settings.learner_class)]

    @property
    def recorded(self) -> dict[str, Any]:
        """The keys that change the result, so that two runs which differ in one never share an output folder."""
        keys, own = all_keys(), self.learner_keys
        shared = {key for key in keys if keys[key].section not in ("learner", "precision")}
        kept = (key for key in keys if not key.startswith(UNRECORDED) and (key in shared or key in own))
        return {key: self.values[key] for key in kept}


def trainers() -> dict[str, str | None]:
    """Each with its learner, if it has one of its own."""
    return dict.fromkeys(METHODS) | {each.trainer: name for name, each in LEARNERS.items() if each.trainer}


def translate(given: Mapping[str, Any]) -> Config:
    """Keys that are absent keep their defaults."""
    keys, values = all_keys(), typed_values(given)
    values |= _resolved(values)

    def section(name: str) -> dict[str, Any]:
        return {key.field: values[each] for each, key in keys.items() if key.section == name}

    job, own = Job(**section("job")), {name: each if each != "" else None for name, each in section("settings").items()}
    if min(job.size) != max(job.size):
        raise DespurError(f"INPUT.SIZE is {job.size}. Use a square, such as (224, 224).")
    learner, backbone = job.learner, job.backbone
    groups = {"BlurFlip": "blur-flip", "GroupDRO": job.groups.replace("_", "-")}.get(job.trainer, "none")
    if groups != "none" and is_network(backbone):
        learner, backbone = "network", Job().backbone
        values |= {"TRAINER.NETWORK.NAME": job.backbone, "TRAINER.NETWORK.SIZE": job.size[0]}
    is_exact, is_cropped = own["intervention"] == "exact", "random_resized_crop" in job.transforms
    settings: dict[str, Any] = own | {
        "backbone": backbone,
        "seed": job.seed,
        "device": None if job.use_cuda else "cpu",
        # To CoOp these two mean "the fast one", and on a CPU that is never fp16.
        "precision": "auto" if job.precision in ("fp16", "amp") else job.precision,
        "view": "centre",
        "groups": "attributes" if groups == "none" and not is_exact else groups,
        # Findings are treated by their own few words, which the γ rule does not give.
        "screen": own["screen"] or own["erase"] or own["swaps"] or groups == "attributes" or not is_exact,
        "learner": learner,
        "learner_option": {key.field: values[each] for each, key in learner_keys(LEARNERS[learner]).items()},
        "sas_weight": job.sas_weight,
        "group_dro": job.trainer == "GroupDRO",
        "group_dro_option": section("group_dro"),
    }
    if is_exact or not LEARNERS[learner].is_convex:
        settings |= {"optim": section("optim"), "crop_scale": job.crop_scale if is_cropped else None}
        settings |= {"flip": "random_flip" in job.transforms}
    return Config(values, job, Settings(**settings))


def _resolved(values: dict[str, Any]) -> dict[str, Any]:
    """The keys whose values follow from the trainer."""
    known = trainers()
    trainer = next((each for each in known if each.lower() == values["TRAINER.NAME"].lower()), None)
    if trainer is None:
        raise DespurError(f"TRAINER.NAME is {values['TRAINER.NAME']!r}. Use one of {', '.join(known)}.")
    learner, weight = LEARNERS.find(known[trainer] or values["TRAINER.SAS.LEARNER"]), values["TRAINER.SAS.LAMBDA"]
    if weight is None or "training" in learner.cannot:
        weight = PAPERS_SAS_WEIGHT * (trainer == "SAS")
    precision = values.get(precision_key(learner))
    return {
        "TRAINER.COOP.PREC": precision if precision in ("fp32", "bf16") else values["TRAINER.COOP.PREC"],
        "TRAINER.NAME": trainer,
        "TRAINER.SAS.LEARNER": learner.name,
        "TRAINER.SAS.LAMBDA": weight,
        "SEED": max(values["SEED"], 0),
    }
