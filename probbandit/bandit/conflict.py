"""Noticing rewards that are plainly impossible under the prior."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from probbandit.arrays import Array
from probbandit.engines import RewardMoments
from probbandit.families import Statistics

_FEW = 5
"""Fewer rewards than this say little about their own noise."""
_WAY_OUT = (
    "The prior is probably on the wrong scale, which can starve arms or keep the bandit exploring. Fit it to "
    "logged rewards with pb.fit_prior, or widen it. To keep the rewards so far, save the bandit and load it "
    "with the new model and carry_over=True. Until then, should_stop() is false while any arm rests on it."
)


class PriorConflictWarning(UserWarning):
    """An arm's rewards are plainly impossible under the prior, as when that is on the wrong scale.

    The message names the arm and the way out. `Bandit.should_stop` is false until the rewards have overruled
    the prior.
    """


def rests_on_prior(held: Statistics, posterior: RewardMoments, has_light_tails: bool) -> Array:
    """For each arm, whether its posterior says something other than its own rewards do."""
    mean, expected = np.median(posterior.mean, axis=1), np.median(posterior.variance, axis=1)
    with np.errstate(all="ignore"):
        variance = held.m2 / (held.count - 1)
        error = (np.where(variance > 0, variance, expected) / held.count) ** 0.5
        is_too_sure = has_light_tails & (variance > 4 * expected)
        return (held.count < _FEW) | (abs(mean - held.mean) > error) | is_too_sure


@dataclass(frozen=True)
class PriorPredictiveBounds:
    """Bounds far beyond any of many prior draws, for each arm or for all."""

    typical: Array
    least: Array
    most: Array
    """These three are of the mean reward."""
    noise: Array
    """The least, typical and greatest variance of a reward."""

    @classmethod
    def of(cls, prior: RewardMoments) -> Self:
        with np.errstate(all="ignore"):
            mean = prior.mean
            variance = prior.variance
            least_noise = prior.variance if prior.noise is None else prior.noise
            if mean.shape[1] < 256:  # Too few for each arm's own range.
                mean, variance, least_noise = (part.reshape(1, -1) for part in (mean, variance, least_noise))
            n = mean.shape[1]
            (lowest, low, typical, high, highest), (_, _, typical_noise, loud, loudest) = (
                np.sort(part)[:, [0, n // 20, n // 2, -1 - n // 20, -1]].T for part in (mean, variance)
            )
            # The heavier a tail is among the draws, the further it is taken to go on beyond them.
            least, most = (
                typical + (end - typical) * np.fmax(2, (end - typical) / (inner - typical))
                for end, inner in [(lowest, low), (highest, high)]
            )
            noise = np.array(
                np.broadcast_arrays(
                    least_noise.min(axis=1) / 400,
                    typical_noise,
                    loudest * np.fmax(25, (loudest / loud) ** 2),
                    typical,
                )[:3]
            )
            # So vague a prior that most draws underflow to one value may be anywhere beyond them.
            is_unseen = high == typical
            most, noise[2] = np.where(is_unseen, np.inf, most), np.where(is_unseen, np.inf, noise[2])
        return cls(typical, least, most, noise)

    def finding(self, held: Statistics, labels: list[Any], has_light_tails: bool, subject: str) -> str | None:
        count, (quietest, typical_noise, loudest) = held.count, self.noise
        with np.errstate(all="ignore"):
            variance = held.m2 / np.maximum(count - 1, 1)
            error = (np.fmax(variance, typical_noise) / count) ** 0.5
            margin = np.where(count >= _FEW, 6 * error, 100 * error if has_light_tails else np.inf)
            off_centre = (held.mean - margin > self.most) | (held.mean + margin < self.least)
            # Equal rewards are common in ratings, and say nothing of scale.
            off_scale = (variance > loudest) | ((variance > 1e-20 * held.mean**2) & (variance < quietest))
        off_scale &= has_light_tails & (count >= 2 * _FEW)
        if not (off_centre | off_scale).any():
            return None
        arm = int((off_centre | off_scale).argmax())
        own = arm % len(self.typical)
        found = (
            f"average {held.mean[arm]:.6g}, where the prior expects about {self.typical[own]:.6g}"
            if off_centre[arm]
            else f"vary by {variance[arm] ** 0.5:.3g}, "
            f"where the prior expects about {typical_noise[own] ** 0.5:.3g}"
        )
        return f"The {subject} of arm {labels[arm]!r} {found}. {_WAY_OUT}"
