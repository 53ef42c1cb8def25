"""The second half of the test: does training against a suspect help on real held-out images?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import scipy
from torch import Tensor

from despur.shortcuts.images import Images
from despur.shortcuts.links import Link, joint_contexts
from despur.training.head_fit import Recipe
from despur.training.trials import Difference, HeldOutRows, Trials

LEAST_GAIN = 0.02
# Counting an answer by its probability, sharpened so, has about twice the power of counting it as right or wrong.
_SHARPNESS = 2.0
_PENALTY, _WEAKER_PENALTY = 1.0, 0.1
_LEAST_SKILL_LEFT = 0.4
_ERRORS_ON_A_SECOND_LOOK = 3


@dataclass(frozen=True)
class Harm:
    """Held-out accuracy of a probe on the whole view, with images for and against the link counting alike."""

    before: float
    after: float
    p_value: float | None  # one-sided; None if no image could be held out
    doubt: str | None = None  # why the gain is no proof of harm, whatever its p-value
    # The gain counted by probability, where accuracy was too noisy to show it and this is beyond doubt.
    smooth_gain: float | None = None

    @property
    def gain(self) -> float:
        return self.after - self.before

    @property
    def is_large(self) -> bool:
        return max(self.gain, self.smooth_gain or 0) >= LEAST_GAIN

    @property
    def counted_p_value(self) -> float:
        """For the control of false discoveries: a gain in doubt still counts as a test, and is never a discovery."""
        return 1.0 if self.doubt or self.p_value is None else self.p_value


class HarmTest:
    def __init__(self, images: Images) -> None:
        self._images = images
        self._rows = HeldOutRows(images.labels, images.folds, images.labels).rows
        self._logits: dict[tuple[float, ...], Tensor] = {}

    def __call__(self, link: Link, beside: Sequence[Link] = ()) -> Harm:
        """What training against `link` adds to training against those `beside` it."""
        images, links = self._images, [*beside, link]
        # Classes that it does not touch would only dilute the gain.
        counted = (link.classes | (link.counts * link.unusual).any(1))[images.labels] & images.is_independent
        held = HeldOutRows(images.labels, images.folds, joint_contexts(links, images.labels)[0], counted)
        if not len(held.rows):
            return Harm(0.0, 0.0, None)
        kept = counted[self._rows]
        before, after = (self._held_out_logits(each)[kept] for each in (beside, links))
        gain = _smooth_gain(held, before, after)
        # A strong penalty shows a shortcut most clearly, but the gain must also hold against a probe that fits more.
        closer = self._held_out_logits(beside, _WEAKER_PENALTY)[kept]
        plain, fitter, treated = ((each.argmax(1) == held.labels).float() for each in (before, closer, after))
        rival = max(plain, fitter, key=lambda right: float(right @ held.weights))
        harm = Harm(
            float(rival @ held.weights),
            float(treated @ held.weights),
            float(scipy.stats.norm.sf(gain.size / max(gain.error, 1e-9))),
        )
        # One or two images in a tiny group can make up points.
        is_clear = harm.gain > held.difference(treated - rival).error
        # They can hide points as well, the more so the more images the probe has to fit them with.
        if harm.gain > 0 and gain.size >= LEAST_GAIN and not (is_clear and harm.is_large):
            second = _smooth_gain(held, closer, self._held_out_logits(links, _WEAKER_PENALTY)[kept])
            if second.size >= max(LEAST_GAIN, _ERRORS_ON_A_SECOND_LOOK * second.error):
                harm, is_clear = replace(harm, smooth_gain=second.size), True
        if not is_clear:
            return replace(harm, doubt="Accuracy did not rise by more than its standard error.")
        # Erasing the class itself also gains, by guessing on the images that were wrong before.
        chance, ordinary = 1 / images.classes, float(plain[~link.against(images.labels)[held.rows]].mean())
        if link.suspect.exact or harm.after - chance >= _LEAST_SKILL_LEFT * (ordinary - chance):
            return harm
        return replace(
            harm, doubt="Without it the probe does little better than chance, so it may be the class itself."
        )

    def _held_out_logits(self, links: Sequence[Link], penalty: float = _PENALTY) -> Tensor:
        images, values = self._images, [link.suspect.values for link in links]
        contexts = joint_contexts(links, images.labels)[0]
        # By content, so that a later search finds the fits of an earlier one.
        key = penalty, *(hash(each.numpy().tobytes()) for each in (contexts, *values))
        if key not in self._logits:
            trials = Trials(images.whole_problem(contexts, values), images.folds, images.labels)
            self._logits[key] = trials.logits(Recipe(penalty=penalty, balance=True, erase=bool(links)))
        return self._logits[key]


def _smooth_gain(held: HeldOutRows, before: Tensor, after: Tensor) -> Difference:
    chances = [(_SHARPNESS * each).softmax(1).gather(1, held.labels[:, None])[:, 0] for each in (before, after)]
    return held.difference(chances[1] - chances[0])
