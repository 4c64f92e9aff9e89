"""Importance-weighted estimates of a policy's mean reward."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray
from probbandit.logs import Rows

_LEAST_ESS = 100
_LEAST_ESS_SHARE = 0.1
_MOST_MISSED = 0.02
_LEAST_FREEDOM = 16


class OverlapWarning(UserWarning):
    """A log has too little of what the bandit would do, or no sound propensities, to trust an estimate."""


@dataclass(frozen=True)
class Scores:
    """Each scored row's reward and importance weight, and the doubly robust terms."""

    reward: NumpyArray
    weight: NumpyArray
    robust: NumpyArray

    @classmethod
    def of(
        cls, rows: Rows, propensity: NumpyArray, chances: NumpyArray, predicted: NumpyArray | None
    ) -> Self:
        """`chances` and `predicted` are arms by rows, or by 1."""

        def of_logged_arm(by_arm: NumpyArray) -> NumpyArray:
            return np.asarray(by_arm[rows.arm, np.arange(len(rows.arm)) if by_arm.shape[1] > 1 else 0])

        weight = of_logged_arm(chances) / propensity
        if predicted is None:
            return cls(rows.reward, weight, np.zeros(0))
        direct = (chances * predicted).sum(axis=0)
        return cls(rows.reward, weight, direct + weight * (rows.reward - of_logged_arm(predicted)))

    @classmethod
    def joined(cls, blocks: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(block, part.name) for block in blocks]) for part in fields(cls)))

    def estimates(self, interval: float) -> dict[str, dict[str, float]]:
        reward, weight, normalised = self.reward, self.weight, self._normalised
        terms = {
            "inverse propensity": _Terms(weight * reward),
            "self-normalised": normalised,
            "doubly robust": _Terms(self.robust),
        }
        found = {name: own.mean_and_interval(interval) for name, own in terms.items()}
        if weight.any() and normalised.freedom < _LEAST_FREEDOM:
            # A few clicks understate their own variance, so each end allows for one more extreme reward.
            extremes = (0, 1) if np.isin(reward, (0, 1)).all() else (reward.min(), reward.max())
            more = weight @ weight / weight.sum() * (np.array(extremes) - normalised.mean)
            for name, own in found.items():
                low, high = (
                    _Terms(np.append(terms[name].values, own["estimate"] + row)).mean_and_interval(interval)
                    for row in more
                )
                own |= {"lower": min(own["lower"], low["lower"]), "upper": max(own["upper"], high["upper"])}
        facts = {"logged": reward.mean(), "n": len(reward), "ess": self._ess, "mean_weight": weight.mean()}
        return {name: own | facts for name, own in found.items()}

    def problem(self) -> str | None:
        n_rows, mean, ess = len(self.weight), self.weight.mean(), self._ess
        if abs(mean - 1) > max(4 * self.weight.std() / n_rows**0.5, _MOST_MISSED):
            cause = (
                "The bandit does things that the logging policy all but never did, or the propensities are "
                "too high."
                if mean < 1
                else "The propensities are too low to be the chances with which the arms were picked."
            )
            return f"The overlap is poor: the importance weights average {mean:.3g}, and should be 1. {cause}"
        if ess < min(_LEAST_ESS, _LEAST_ESS_SHARE * n_rows) or ess < _LEAST_ESS / 4:
            return (
                f"The overlap is poor: the {n_rows:,} rows are worth {ess:.3g} from this bandit, so the "
                "intervals may be too narrow. Log more traffic, with decide(floor=...)."
            )
        if self._normalised.freedom < _LEAST_FREEDOM / 2:
            return (
                "The estimates rest on a handful of rewards, such as a few clicks on the arms that the "
                "bandit would pick, so their intervals are wide and rough. Log more traffic."
            )
        return None

    @cached_property
    def _normalised(self) -> _Terms:
        """Terms whose mean is the weighted mean, and whose variance is that ratio's to first order."""
        reward, weight = self.reward, self.weight
        with np.errstate(invalid="ignore"):
            mean = weight @ reward / weight.sum()
            return _Terms((reward - mean) * weight / weight.mean() + mean)

    @cached_property
    def _ess(self) -> float:
        weight = self.weight
        return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


class _Terms:
    """Independent terms whose mean is an estimate."""

    def __init__(self, values: NumpyArray) -> None:
        self.values, self.mean, n_rows = values, values.mean(), len(values)
        standard = values - self.mean
        self._sd = (standard @ standard / (n_rows - 1)) ** 0.5
        self._skew = self.freedom = 0.0
        """Satterthwaite's degrees of freedom: about twice the number of rows that make up the variance."""
        if self._sd > 0:
            standard /= self._sd
            m2 = standard * standard
            self._skew = m2 @ standard / n_rows
            kurtosis = n_rows * (m2 @ m2) / (n_rows - 1) ** 2
            self.freedom = min(2 * n_rows / max(kurtosis - 1, 2), n_rows - 1)

    def mean_and_interval(self, interval: float) -> dict[str, float]:
        """Student's interval, with Hall's (1992) correction for skew, which rare clicks and weights give."""
        root_n, ends = len(self.values) ** 0.5, np.zeros(2)
        if self._sd > 0:
            levels = scipy.special.stdtrit(self.freedom, np.array([1 + interval, 1 - interval]) / 2)
            # Past this much skew, the correction would bend back on itself.
            bend = np.clip(self._skew / root_n / 3, *np.array([-0.2, 0.2]) / max(levels[0], 1))
            shifted = levels - bend / 2
            root = np.cbrt(1 + 3 * bend * shifted)
            ends = 3 * shifted / (root * root + root + 1)
        se = self._sd / root_n
        lower, upper = self.mean - se * ends
        return {"estimate": self.mean, "se": se, "lower": lower, "upper": upper}
