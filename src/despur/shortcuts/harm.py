"""The second half of the test: does training against a suspect help on real held-out images?"""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import norm
from torch import Tensor

from despur.shortcuts.images import Images
from despur.shortcuts.links import Link, joint_contexts
from despur.training.head_fit import HeadProblem, Recipe
from despur.training.trials import Trials

LEAST_GAIN = 0.02
# Counting an answer by its probability, sharpened so, has about twice the power of counting it as right or wrong.
_SHARPNESS = 2.0
_PENALTY, _WEAKER_PENALTY = 1.0, 0.1
_LEAST_SKILL_LEFT = 0.4


@dataclass(frozen=True)
class Harm:
    """Held-out accuracy of a probe on the whole view, with images for and against the link counting alike."""

    before: float
    after: float
    p_value: float

    @property
    def gain(self) -> float:
        return self.after - self.before


class HarmTest:
    def __init__(self, images: Images) -> None:
        self._images = images
        self._rows = Trials(self._problem([]), images.folds, images.labels).rows
        self._logits: dict[tuple[object, ...], Tensor] = {}

    def __call__(self, link: Link, beside: Sequence[Link] = ()) -> Harm:
        """What training against `link` adds to training against those `beside` it."""
        images, links = self._images, [*beside, link]
        # Classes that it does not touch would only dilute the gain.
        counted = (link.classes | (link.counts * link.unusual).any(1))[images.labels] & images.is_independent
        trials = Trials(self._problem(links), images.folds, joint_contexts(links, images.labels)[0], counted)
        kept = counted[self._rows]
        if not len(trials.rows):
            return Harm(0.0, 0.0, 1.0)
        before, after = (self._held_out(each)[kept] for each in (beside, links))
        chances = [(_SHARPNESS * each).softmax(1).gather(1, trials.labels[:, None])[:, 0] for each in (before, after)]
        gain = trials.difference(chances[1] - chances[0])
        # A strong penalty shows a shortcut most clearly, but the gain must also hold against a probe that fits more.
        closer = self._held_out(beside, _WEAKER_PENALTY)[kept]
        plain, fitter, treated = ((each.argmax(1) == trials.labels).float() for each in (before, closer, after))
        rival = max(plain, fitter, key=lambda right: float(right @ trials.weights))
        scores = float(rival @ trials.weights), float(treated @ trials.weights)
        # One or two images in a tiny group can make up points.
        is_steady = scores[1] - scores[0] > trials.difference(treated - rival).error
        # Erasing the class itself also gains, by guessing on the images that were wrong before.
        chance, ordinary = 1 / images.classes, float(plain[~link.against(images.labels)[trials.rows]].mean())
        keeps_skill = link.suspect.exact or scores[1] - chance >= _LEAST_SKILL_LEFT * (ordinary - chance)
        return Harm(*scores, float(norm.sf(gain.size / max(gain.error, 1e-9))) if is_steady and keeps_skill else 1.0)

    def _held_out(self, links: Sequence[Link], penalty: float = _PENALTY) -> Tensor:
        if (key := (penalty, *links)) not in self._logits:
            images = self._images
            trials = Trials(self._problem(links), images.folds, images.labels)
            self._logits[key] = trials.logits(Recipe(penalty=penalty, balance=True, erase=bool(links)))
        return self._logits[key]

    def _problem(self, links: Sequence[Link]) -> HeadProblem:
        contexts = joint_contexts(links, self._images.labels)[0]
        return self._images.whole_problem(contexts, [link.suspect.values for link in links])
