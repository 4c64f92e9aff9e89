"""The log beside replicates of it. In every array, the first column is the log's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from probbandit.arrays import Array, Numbers, grouping_order
from probbandit.diagnostics.trial import Prediction
from probbandit.families import Statistics
from probbandit.logs import Rows

_MANY = 100
"""Rewards whose mean is near enough to Normal."""


@dataclass(frozen=True)
class Replicates:
    arm: Array
    """For each row, in order."""
    rewards: Array
    sample_means: Array
    """Of each arm's rows."""
    arm_means: Array
    """Of all its rewards where that can be replicated, and otherwise of its rows. NaN if it has none."""
    context: Array | None
    whole: Statistics | None

    @classmethod
    def of(
        cls,
        prediction: Prediction,
        observed: Rows,
        n_arms: int,
        whole: Statistics | None,
        generator: np.random.Generator,
        transform: Callable[[Array], Array] = np.asarray,
    ) -> Self:
        """The rows are a sample of the rewards, and `whole` is all of them.

        The replicates get the `transform`.
        """
        arm = observed.arm
        rewards = np.column_stack(
            [observed.reward, transform(prediction.rewards.sample(prediction.index, generator))]
        )
        size = np.bincount(arm, minlength=n_arms)[:, None]
        total = np.zeros((len(size), rewards.shape[1]))
        present, starts = np.unique(arm, return_index=True)
        total[present] = np.add.reduceat(rewards, starts)
        sample_means = arm_means = total / size
        if whole is not None:
            count = whole.count[:, None]
            rest = count - size
            noise = (rest * prediction.variance) ** 0.5 * generator.standard_normal(prediction.mean.shape)
            means = np.column_stack([whole.mean, (total[:, 1:] + rest * prediction.mean + noise) / count])
            is_sound = np.isfinite(means).all(axis=1, keepdims=True) & ((count >= _MANY) | (not len(arm)))
            arm_means = np.where(is_sound, means, sample_means)
        return cls(arm, rewards, sample_means, arm_means, observed.context, whole)

    @property
    def has_mean(self) -> Array:
        return ~np.isnan(np.asarray(self.arm_means[:, 0]))

    @property
    def has_whole_means(self) -> bool:
        return self.whole is not None and np.allclose(self.arm_means[:, 0], self.whole.mean, 1e-9, 0)

    def statistics(self) -> dict[str, Array]:
        means = self.arm_means[self.has_mean]
        found = {"mean": means.mean(axis=0)}
        if len(means) > 1:
            found["spread between arms"] = means.std(axis=0, ddof=1)
        residuals = self.rewards - self.sample_means[self.arm]
        freedom = len(self.arm) - len(np.unique(self.arm))
        if self.context is not None:
            residuals, curvature = _about_lines(self.arm, self.context, residuals)
            found |= {"curvature": curvature} if curvature.any() else {}
        # Of rewards that can only be 0 or 1, the mean says everything.
        if ((self.rewards == 0) | (self.rewards == 1)).all():
            return found
        if freedom:
            deviation = abs(residuals)
            spread = (np.einsum("rd,rd->d", deviation, deviation) / freedom) ** 0.5
            found |= {"spread": spread, "tail": np.where(spread > 0, deviation.max(axis=0) / spread, 0)}
        return found | {"zeros": (self.rewards == 0).mean(axis=0)}

    def distances(self, least_unit: Numbers = 0.0) -> Array:
        """How far each arm's mean is from its median over the columns, in units of their spread."""
        low, middle, high = np.quantile(self.arm_means, [0.05, 0.5, 0.95], axis=1, keepdims=True)
        gap = abs(self.arm_means - middle)
        unit = np.where(high > low, (high - low) / 3.29, gap.max(axis=1, keepdims=True))
        return np.nan_to_num(gap / np.fmax(unit, least_unit))

    def raw_errors(self) -> Array:
        """The standard error of each arm's mean in the log, as a column."""
        held = Statistics.of_rows(len(self.arm_means), self.arm, self.rewards[:, 0])
        held = self.whole if self.whole is not None and self.has_whole_means else held
        return (held.m2 / (held.count * (held.count - 1)))[:, None] ** 0.5

    def coverage(self, arms: Array) -> Array:
        """The share of the arms in this mask whose mean is inside its central 90% interval."""
        means = self.arm_means[arms & self.has_mean]
        low, high = np.quantile(means, [0.05, 0.95], axis=1, keepdims=True)
        return ((low <= means) & (means <= high)).sum(axis=0) / len(means)


def of_whole_log(observed: Rows, whole: Statistics) -> dict[str, float]:
    """The statistics that a larger sample only makes surer, from all of the rewards."""
    m2 = whole.m2.sum()
    if observed.context is not None:
        rows = observed.take(order := grouping_order(observed.arm))
        m2 = (
            _about_lines(rows.arm, observed.context[order], (rows.reward - whole.mean[rows.arm])[:, None])[0]
            ** 2
        ).sum()
    zeros = np.average(observed.reward == 0, weights=observed.count)
    return {"spread": float(m2 / np.maximum(whole.count - 1, 0).sum()) ** 0.5, "zeros": float(zeros)}


def _about_lines(arm: Array, context: Array, deviations: Array) -> tuple[Array, Array]:
    """What a regression within each arm leaves, and the most of that which a feature's square explains."""
    residuals, explained = deviations.copy(), np.zeros((context.shape[1], deviations.shape[1]))
    for rows in np.split(np.arange(len(arm)), np.flatnonzero(np.diff(arm)) + 1):
        if len(rows) > 2 * context.shape[1] + 2:
            features = context[rows] - context[rows].mean(axis=0)
            features /= np.where(features.any(axis=0), features.std(axis=0), 1)
            basis = scipy.linalg.orth(np.column_stack([np.ones(len(rows)), features]))
            residuals[rows], m2 = (
                part - basis @ (basis.T @ part) for part in (deviations[rows], features**2)
            )
            size = np.linalg.norm(m2, axis=0)
            explained += ((m2 / np.where(size > 1e-6, size, np.inf)).T @ residuals[rows]) ** 2
    total = np.einsum("rd,rd->d", residuals, residuals)
    return residuals, np.where(total > 0, explained.max(axis=0, initial=0) / total, 0)
