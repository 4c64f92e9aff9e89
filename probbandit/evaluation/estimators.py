"""Importance-weighted estimates of a policy's mean reward."""

import numpy as np
import scipy.special

from probbandit.arrays import Array
from probbandit.logs import Rows

_LEAST_ESS = 100
_LEAST_ESS_SHARE = 0.1
_MOST_MISSED = 0.02
_LEAST_FREEDOM = 16


class OverlapWarning(UserWarning):
    """A log has too little of what the bandit would do for an estimate to be trusted."""


class Scores:
    """Each scored row's reward, importance weight and doubly robust term."""

    def __init__(self) -> None:
        self._rewards: list[Array] = []
        self._weights: list[Array] = []
        self._robust: list[Array] = []

    def add(self, rows: Rows, propensity: Array, chances: Array, predicted: Array | None) -> None:
        """`chances` and `predicted` are arms by rows, or by 1."""

        def of_logged_arm(by_arm: Array) -> Array:
            return by_arm[rows.arm, np.arange(len(rows.arm)) % by_arm.shape[1]]

        weight = of_logged_arm(chances) / propensity
        self._rewards.append(rows.reward)
        self._weights.append(weight)
        if predicted is not None:
            direct = (chances * predicted).sum(axis=0)
            self._robust.append(direct + weight * (rows.reward - of_logged_arm(predicted)))

    def estimates(self, interval: float) -> dict[str, dict[str, float]]:
        reward, weight, robust = map(np.concatenate, (self._rewards, self._weights, self._robust))
        normalised = _normalised(reward, weight)
        terms = {
            "inverse propensity": weight * reward,
            "self-normalised": normalised,
            "doubly robust": robust,
        }
        found = {name: _mean_and_interval(own, interval) for name, own in terms.items()}
        if weight.any() and _freedom(normalised) < _LEAST_FREEDOM:
            # A few clicks understate their own variance, so each end allows for one more extreme reward.
            extremes = (0, 1) if np.isin(reward, (0, 1)).all() else (reward.min(), reward.max())
            more = weight @ weight / weight.sum() * (np.array(extremes) - normalised.mean())
            for name, own in found.items():
                low, high = (
                    _mean_and_interval(np.append(terms[name], own["estimate"] + row), interval)
                    for row in more
                )
                own |= {"lower": min(own["lower"], low["lower"]), "upper": max(own["upper"], high["upper"])}
        facts = {"logged": reward.mean(), "n": len(reward), "ess": _ess(weight), "mean_weight": weight.mean()}
        return {name: own | facts for name, own in found.items()}

    def problem(self) -> str | None:
        reward, weight = np.concatenate(self._rewards), np.concatenate(self._weights)
        n_rows, mean, ess = len(weight), weight.mean(), _ess(weight)
        if abs(mean - 1) > max(4 * weight.std() / n_rows**0.5, _MOST_MISSED):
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
        if _freedom(_normalised(reward, weight)) < _LEAST_FREEDOM / 2:
            return (
                "The estimates rest on a handful of rewards, such as a few clicks on the arms that the "
                "bandit would pick, so their intervals are wide and rough. Log more traffic."
            )
        return None


def _normalised(reward: Array, weight: Array) -> Array:
    """Terms whose mean is the weighted mean, and whose variance is that ratio's to first order."""
    with np.errstate(invalid="ignore"):
        mean = weight @ reward / weight.sum()
        return mean + weight * (reward - mean) / weight.mean()


def _freedom(terms: Array) -> float:
    """Satterthwaite's degrees of freedom: about twice the number of rows that make up the variance."""
    if not (sd := terms.std()) > 0:
        return 0.0
    return float(
        min(
            2 * len(terms) / max(np.square(np.square((terms - terms.mean()) / sd)).mean() - 1, 2),
            len(terms) - 1,
        )
    )


def _ess(weight: Array) -> float:
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


def _mean_and_interval(terms: Array, interval: float) -> dict[str, float]:
    """Student's interval, with Hall's (1992) correction for skew, which rare clicks and weights give."""
    n_rows, mean, sd = len(terms), terms.mean(), terms.std(ddof=1)
    se, ends = sd / n_rows**0.5, np.zeros(2)
    if sd > 0:
        standard = (terms - mean) / sd
        levels = scipy.special.stdtrit(_freedom(terms), np.array([1 + interval, 1 - interval]) / 2)
        # Past this much skew, the correction would bend back on itself.
        bend = np.clip(standard**2 @ standard / n_rows**1.5 / 3, *np.array([-0.2, 0.2]) / max(levels[0], 1))
        shifted = levels - bend / 2
        root = np.cbrt(1 + 3 * bend * shifted)
        ends = 3 * shifted / (root * root + root + 1)
    return {"estimate": mean, "se": se, "lower": mean - se * ends[0], "upper": mean - se * ends[1]}
