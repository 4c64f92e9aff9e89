"""How much past experiments' arms, periods and swings differed, by Henderson's (1953) method of moments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from probbandit.arrays import Numbers, NumpyArray
from probbandit.families import Statistics
from probbandit.logs import Log

_FEWEST_EVENTS = 3
"""That a cell must be expected to have, for its log odds to be about Normal."""


@dataclass(frozen=True)
class Table:
    """A cell for each arm and period, with an estimate and its precision."""

    experiment: NumpyArray
    arm: NumpyArray
    period: NumpyArray
    value: NumpyArray
    weight: NumpyArray

    @classmethod
    def of_means(cls, log: Log, has_periods: bool) -> Self:
        arm, period, held = _cells(log, has_periods, lambda reward: reward)
        freedom = np.bincount(arm, np.maximum(held.count - 1, 0))
        m2 = np.bincount(arm, held.m2)
        # An arm with few rewards takes the others' noise.
        noise = (m2 + 4 * m2.sum() / max(freedom.sum(), 1)) / (freedom + 4)
        weight = np.divide(held.count, noise[arm], out=np.zeros(len(arm)), where=noise[arm] > 0)
        return cls(log.experiment[arm], arm, period, np.asarray(held.mean), weight)

    @classmethod
    def of_log_odds(cls, log: Log, has_periods: bool) -> Self:
        """Of a reward that is not 0."""
        arm, period, held = _cells(log, has_periods, lambda reward: 1.0 * (reward != 0))
        experiment, count, total = log.experiment[arm], np.asarray(held.count), np.asarray(held.total)
        rate = ((np.bincount(experiment, total) + 0.5) / (np.bincount(experiment, count) + 1))[experiment]
        weight, value = count * rate * (1 - rate), np.log((total + 0.5) / (count - total + 0.5))
        return cls(experiment, arm, period, value, weight * (weight >= _FEWEST_EVENTS))

    def deviation(self, between: str, default: Numbers) -> float:
        """Between "arm", "period" or "swing", within an experiment. The default counts as one experiment."""
        sums = {name: np.zeros(4) for name in ("arm", "period", "swing")}
        n_experiments = 0
        for experiment in np.unique(self.experiment[self.weight > 0]):
            own = (self.experiment == experiment) & (self.weight > 0)
            value, root = self.value[own] - self.value[own][0], self.weight[own] ** 0.5
            arm, period = (_indicators(each[own]) * root[:, None] for each in (self.arm, self.period))
            found = {
                "arm": _residuals(value, root, period, arm),
                "period": _residuals(value, root, arm, period),
                "swing": _residuals(value, root, np.hstack([arm, period]), arm),
            }
            n_experiments += found[between][1] > 0
            sums = {name: sums[name] + found[name] for name in sums}
        if not n_experiments:
            return float(default)
        squares, freedom, of_swing, _ = sums["swing"]
        swing = max(squares - freedom, 0) / of_swing if freedom else 0.0
        squares, freedom, of_swing, of_effect = sums[between]
        excess, size = squares - freedom, of_swing
        if between != "swing":
            excess, size = excess - swing * of_swing, of_effect
        # Held above half its own error, since a scale of 0 would stop a bandit from learning.
        variance = max(excess, (freedom / 2) ** 0.5) / size
        return float(towards(default, variance**0.5, n_experiments))


def towards(default: Numbers, fitted: Numbers, n_experiments: Numbers) -> Numbers:
    """A scale that was fitted to that many experiments, with the default counted as one more."""
    return fitted * (default / fitted) ** (1 / (n_experiments + 1))


def _cells(
    log: Log, has_periods: bool, of_reward: Callable[[NumpyArray], NumpyArray]
) -> tuple[NumpyArray, NumpyArray, Statistics]:
    if not (has_periods or log.has_rewards):
        return np.arange(len(log.labels)), np.zeros(len(log.labels), int), log.statistics
    rows = log.rows
    # The model's columns are in the order of their names, so the period is the last.
    period = np.asarray(rows.context)[:, -1].astype(int) if has_periods else 0 * rows.arm
    size = period.max() + 1
    keys, cell = np.unique(rows.arm * size + period, return_inverse=True)
    held = Statistics.of_rows(len(keys), cell, of_reward(rows.reward), count=rows.count)
    return keys // size, keys % size, held


def _indicators(codes: NumpyArray) -> NumpyArray:
    return np.asarray(codes[:, None] == np.unique(codes))


def _residuals(value: NumpyArray, root: NumpyArray, fixed: NumpyArray, effect: NumpyArray) -> NumpyArray:
    """Their sum of squares about the fixed effects; and what noise, swings and the effect each add to it."""
    axes, strength, _ = np.linalg.svd(fixed, full_matrices=False)
    axes = axes[:, strength > 1e-10 * strength[0]]

    def left(columns: NumpyArray) -> float:
        return float((columns**2).sum() - ((axes.T @ columns) ** 2).sum())

    of_swing = root**2 @ (1 - (axes**2).sum(axis=1))
    return np.array([left(value * root), len(value) - axes.shape[1], of_swing, left(effect)])
