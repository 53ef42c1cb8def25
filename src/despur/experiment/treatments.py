"""What the earlier stages offer to training: groups, pseudo images, swapped images and directions to erase."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from despur.backbone.encoder import WHOLE, Item
from despur.errors import DespurError
from despur.experiment.experiment import GROUPS, Experiment
from despur.learners.base import Ability
from despur.names import loose
from despur.rows import Rows, first_rows
from despur.shortcuts.attributes.vocabulary import attribute_vectors
from despur.shortcuts.groups.file import read_groups
from despur.shortcuts.pseudo.categories import PseudoCategories, find_pseudo_images, pseudo_categories
from despur.shortcuts.pseudo.folder import attribute_folder, pseudo_images
from despur.shortcuts.swaps import swap_values
from despur.training.head_fit import HeadProblem, PseudoTerm, Recipe, Swapped

_LISTED = 10
_ABILITIES: dict[Ability, str] = {"sas": "take the SAS loss", "erase": "erase a direction", "training": "be trained"}


def check_abilities(experiment: Experiment) -> None:
    """What the learner cannot do is left out of a choice, and refused where it is demanded."""
    settings = experiment.settings
    wanted = {"sas": settings.sas_weight, "erase": settings.erase, "training": settings.swaps or settings.group_dro}
    for ability, text in _ABILITIES.items():
        if wanted[ability] and (reason := settings.learner_class.cannot.get(ability)):
            sentence = f"The {settings.learner} learner cannot {text}, because {reason}."
            if settings.intervention != "auto":
                raise DespurError(f"{sentence} Turn that off, or choose another learner.")
            experiment.host.log(sentence)


def passes_shield_on(experiment: Experiment) -> bool:
    """Where SAS is demanded and despur makes the pseudo images, a class that gets none gives its place to the next."""
    settings = experiment.settings
    return settings.intervention == "exact" and settings.sas_weight > 0 and not settings.pseudo_images


@dataclass
class Treatments:
    """Each is prepared when it is first asked for, on every trained image."""

    experiment: Experiment

    def allows(self, ability: Ability) -> bool:
        return ability not in self.experiment.settings.learner_class.cannot

    @cached_property
    def context_names(self) -> list[str]:
        experiment = self.experiment
        if experiment.settings.groups == "none":
            return [""] * len(experiment.split.trained)
        return read_groups(experiment.out / GROUPS, experiment.dataset, experiment.split.trained)

    @cached_property
    def contexts(self) -> Tensor:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.context_names))}
        return torch.tensor([numbers[name] for name in self.context_names])

    @cached_property
    def are_groups_given(self) -> bool:
        """Whether they are other than those that despur would infer."""
        experiment, names = self.experiment, self.context_names
        inferred = experiment.shortcuts.contexts(experiment.images.all_labels[: len(names)])
        return bool(self.contexts.any()) and list(map(loose, names)) != list(map(loose, inferred))

    @cached_property
    def pseudo(self) -> PseudoCategories | None:
        experiment = self.experiment
        if not experiment.settings.sas_weight or not self.allows("sas"):
            return None
        shielded, root = experiment.shielded_classes, experiment.pseudo_folder
        if experiment.settings.pseudo_images and not root.is_dir():
            raise DespurError(f"{root} is not a folder. Name the one that holds CLASS/ATTRIBUTE/*.jpg.")
        attributes = experiment.spurious.spurious
        if passes_shield_on(experiment):
            shielded += experiment.spurious.shielded_classes(
                experiment.settings.sas_fraction,
                lambda name: any(pseudo_images(root, name, attribute) for attribute in attributes[name]),
            )
        found = find_pseudo_images(root, {name: attributes[name] for name in shielded})
        empty = [pair for pair, paths in found.items() if not paths]
        if empty and experiment.settings.pseudo_images:
            more = f" (nor for {len(empty) - 1:,} more)" if len(empty) > 1 else ""
            raise DespurError(
                f"There are no pseudo images for {empty[0][1]!r} of the class {empty[0][0]!r}{more}. "
                f"Put some in {attribute_folder(root, *empty[0])}, or remove the attribute from its file."
            )
        pseudo = pseudo_categories(experiment.encoder.backbone, experiment.dataset.class_names, found)
        if experiment.settings.intervention == "exact":
            self._account_for(found)
        return pseudo

    @cached_property
    def swaps(self) -> list[tuple[list[Item], Swapped]]:
        experiment = self.experiment
        if not experiment.settings.swaps or not self.allows("training"):
            return []
        links = [finding.link for finding in experiment.shortcuts.treated]
        return list(swap_values(experiment.images, links, list(self._views)))

    def exact_recipe(self) -> Recipe:
        """Just what the settings name."""
        settings = self.experiment.settings
        return Recipe(
            even_classes=False,
            balance=settings.groups != "none" and (settings.balance or settings.group_dro),
            erase=settings.erase and self.problem().can_erase,
            swaps=bool(self.swaps),
            sas=self.pseudo is not None,
        )

    def problem(self, count: int | None = None) -> HeadProblem:
        """For the solver, on the first `count` images."""
        whole = self._problem
        views = {name: first_rows(features, count) for name, features in whole.views.items()}
        return replace(whole, views=views, labels=whole.labels[:count], contexts=whole.contexts[:count])

    @cached_property
    def _views(self) -> dict[str, Rows]:
        images, count = self.experiment.images, len(self.experiment.split.trained)
        views = {"whole": first_rows(images.whole, count)}
        if images.parts and not self.experiment.settings.is_stepped:
            views["object"] = first_rows(images.parts.object, count)
        return views

    @cached_property
    def _problem(self) -> HeadProblem:
        experiment, settings = self.experiment, self.experiment.settings
        values = [finding.link.suspect.values for finding in experiment.shortcuts.treated]
        # A flag of blur-flip says that an image is at risk, and not what it shows.
        values += [self.contexts] * (self.are_groups_given and settings.groups != "blur-flip")
        term = None
        if pseudo := self.pseudo:
            features = experiment.encoder.features(pseudo.paths, WHOLE)
            term = PseudoTerm(pseudo.loss, features, pseudo.labels, settings.sas_weight)
        return HeadProblem(
            self._views,
            experiment.images.all_labels[: len(self.contexts)],
            experiment.images.class_vectors,
            experiment.encoder.backbone.logit_scale,
            self.contexts,
            values,
            self._word_directions(),
            [swapped for _, swapped in self.swaps],
            term,
            experiment.task.device,
        )

    def _word_directions(self) -> Tensor | None:
        """Of the treated findings, and of the user's own words, even where no image was seen to have them."""
        shortcuts, backbone = self.experiment.shortcuts, self.experiment.encoder.backbone
        directions = [each for finding in shortcuts.treated if (each := finding.link.suspect.directions) is not None]
        named = {word for finding in shortcuts.findings for own in finding.words.values() for word in own}
        if own := sorted({word for listed in self.experiment.spurious.spurious.values() for word in listed} - named):
            blank = backbone.encode_texts(["a photo."])
            directions.append(attribute_vectors(backbone, own)[: backbone.dim // 8] - blank)
        return torch.cat(directions) if directions else None

    def _account_for(self, found: dict[tuple[str, str], list[str]]) -> None:
        log, used = self.experiment.host.log, {pair: paths for pair, paths in found.items() if paths}
        empty = _listing([f"{attribute} ({name})" for name, attribute in found if (name, attribute) not in used])
        if not used:
            cause = f"no pseudo image was found for {empty}" if found else "no class has a spurious attribute"
            raise DespurError(
                f"SAS was asked for and cannot be applied: {cause}. Give spurious attributes and pseudo images, "
                "or set λ to 0 to train without it."
            )
        if empty:
            log(f"Left out, because no pseudo image shows them: {empty}")
        names, count = list(dict.fromkeys(name for name, _ in used)), sum(map(len, used.values()))
        log(f"Shielding {len(names):,} classes from {len(used):,} attributes, with {count:,} images: {_listing(names)}")


def _listing(texts: list[str]) -> str:
    return ", ".join(texts[:_LISTED]) + (f", and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else "")
