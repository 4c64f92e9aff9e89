"""Importance-weighted estimates of a policy's mean reward."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray, in_chunks
from probbandit.logs import Rows

_LEAST_ESS = 100
_LEAST_ESS_SHARE = 0.1
_MOST_MISSED = 0.02
_LEAST_FREEDOM = 16


class OverlapWarning(UserWarning):
    """A log has too little of what the bandit would do, or no sound propensities, to trust an estimate.

    `evaluate` warns with it, and marks its estimates as not `reliable`. The message names the cause.

    Examples
    --------
    To make it an error:

    >>> import probbandit as pb
    >>> import warnings
    >>> log = {"arm": ["a", "b"] * 4, "reward": [1, 0] * 4}
    >>> with warnings.catch_warnings(action="error", category=pb.OverlapWarning):
    ...     pb.evaluate(pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"]), log)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    probbandit.evaluation.estimators.OverlapWarning: The log has no propensities, ...
    """


class Block(NamedTuple):
    """Some consecutive rows. The chances and predictions are arms by rows, or by 1."""

    rows: Rows
    propensity: NumpyArray
    chances: NumpyArray
    predicted: NumpyArray | None
    """None if there was nothing to learn from, which leaves the rows out of the doubly robust estimate."""

    def of_logged_arm(self, by_arm: NumpyArray) -> NumpyArray:
        arm = self.rows.arm
        return by_arm[arm, np.arange(len(arm))] if by_arm.shape[1] > 1 else by_arm[:, 0].take(arm)


class Scores:
    """Each scored row's reward and importance weight, and the estimators' terms."""

    def __init__(self, reward: NumpyArray, blocks: Iterable[Block]) -> None:
        """The blocks are of the rows that have these rewards, in order."""
        self.reward, self.weight = reward, np.empty(len(reward))
        weighted, robust, start = list[_Moments](), list[_Moments](), 0
        for block in blocks:
            own = block.rows.reward
            weight, start = self.weight[start : start + len(own)], start + len(own)
            np.divide(block.of_logged_arm(block.chances), block.propensity, out=weight)
            weighted.append(_Moments.of(weight * own))
            if block.predicted is not None:
                direct = (block.chances * block.predicted).sum(axis=0)
                robust.append(_Moments.of(direct + weight * (own - block.of_logged_arm(block.predicted))))
        self._weighted, self._robust = _Terms(weighted), _Terms(robust)
        self._total, self._squares = self.weight.sum(), self.weight @ self.weight
        self._ess = float(self._total**2 / self._squares) if self._total else 0.0

    def estimates(self, interval: float) -> dict[str, dict[str, float]]:
        reward, normalised = self.reward, self._normalised
        terms = {
            "inverse propensity": self._weighted,
            "self-normalised": normalised,
            "doubly robust": self._robust,
        }
        found = {name: own.mean_and_interval(interval) for name, own in terms.items()}
        if self._total and normalised.freedom < _LEAST_FREEDOM:
            # A few clicks understate their own variance, so each end allows for one more extreme reward.
            extremes = (0, 1) if np.isin(reward, (0, 1)).all() else (reward.min(), reward.max())
            more = self._squares / self._total * (np.array(extremes) - normalised.mean)
            for name, own in found.items():
                low, high = (
                    terms[name].with_term(own["estimate"] + row).mean_and_interval(interval) for row in more
                )
                own |= {"lower": min(own["lower"], low["lower"]), "upper": max(own["upper"], high["upper"])}
        n_rows = len(reward)
        facts = {"logged": reward.mean(), "n": n_rows, "ess": self._ess, "mean_weight": self._total / n_rows}
        return {name: own | facts for name, own in found.items()}

    def problem(self) -> str | None:
        n_rows, ess = len(self.weight), self._ess
        mean = self._total / n_rows
        sd = max(self._squares / n_rows - mean**2, 0) ** 0.5
        if abs(mean - 1) > max(4 * sd / n_rows**0.5, _MOST_MISSED):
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
        blocks = in_chunks(len(self.reward))
        with np.errstate(invalid="ignore", divide="ignore"):
            scale = len(self.reward) / self._total
            mean = self._weighted.mean * scale
            parts = [_Moments.of((self.reward[rows] - mean) * self.weight[rows]) for rows in blocks]
            return _Terms(
                [part._replace(mean=part.mean * scale + mean, sd=part.sd * scale) for part in parts]
            )


class _Moments(NamedTuple):
    """Of some terms. The third and fourth are about their mean, and in their standard deviations."""

    size: int
    mean: float
    sd: float = 0.0
    third: float = 0.0
    fourth: float = 0.0

    @classmethod
    def of(cls, values: NumpyArray) -> Self:
        """It overwrites them."""
        size = len(values)
        values -= (mean := values.sum() / size)
        if not (sd := (values @ values / size) ** 0.5) > 0:
            return cls(size, mean, sd)
        values *= 1 / sd
        squares = values * values
        return cls(size, mean, sd, squares @ values / size, squares @ squares / size)


class _Terms:
    """Independent terms whose mean is an estimate, from the moments of each block of them."""

    def __init__(self, parts: list[_Moments]) -> None:
        size, mean, sd, third, fourth = np.array(parts).T
        self._parts, self._n_rows = parts, (n_rows := size.sum())
        self.mean = mean[0] + size @ (mean - mean[0]) / n_rows
        gap = mean - self.mean
        self._sd = (size @ (sd**2 + gap**2) / (n_rows - 1)) ** 0.5
        self._skew = self.freedom = 0.0
        """Satterthwaite's degrees of freedom: about twice the number of rows that make up the variance."""
        if self._sd > 0:
            gap, sd = gap / self._sd, sd / self._sd
            m2, m3, m4 = sd**2, third * sd**3, fourth * sd**4
            self._skew = size @ (m3 + gap * (3 * m2 + gap**2)) / n_rows
            fourths = size @ (m4 + 4 * m3 * gap + gap**2 * (6 * m2 + gap**2))
            kurtosis = n_rows * fourths / (n_rows - 1) ** 2
            self.freedom = min(2 * n_rows / max(kurtosis - 1, 2), n_rows - 1)

    def with_term(self, value: float) -> _Terms:
        return _Terms([*self._parts, _Moments(1, value)])

    def mean_and_interval(self, interval: float) -> dict[str, float]:
        """Student's interval, with Hall's (1992) correction for skew, which rare clicks and weights give."""
        root_n, ends = self._n_rows**0.5, np.zeros(2)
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
