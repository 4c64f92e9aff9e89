"""The arms of a log that a fit learns from."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from probbandit.arrays import Array, NumpyArray, map_leaves
from probbandit.checks import ModelError
from probbandit.families import Categories, Conjugacy, Rewards, Statistics
from probbandit.logs import Arms, Log, Rows


class Sample:
    """The arms that have rewards, grouped by experiment."""

    def __init__(self, log: Log, arms: int | Iterable[Hashable] | None) -> None:
        self.log = log
        self.arms = None if arms is None else Arms(arms)
        seen = np.flatnonzero(log.statistics.count)
        self.in_log = seen[np.argsort(log.experiment[seen], kind="stable")]
        self.sizes = np.unique(log.experiment[seen], return_counts=True)[1]
        """The number of arms in each experiment."""
        self.se = None if log.se is None else log.se[self.in_log]
        self._position = None if self.arms is None else self.arms.positions(log)[self.in_log]
        self.used_positions = False
        self.n_arms = int(np.bincount(log.experiment).max(initial=2)) if self.arms is None else len(self.arms)
        """The number with which to call the model."""

    def __len__(self) -> int:
        return len(self.in_log)

    @property
    def order(self) -> list[Hashable] | None:
        return None if self.arms is None else self.arms.labels

    @property
    def labels(self) -> list[Hashable]:
        """Of the arms with which the model is called."""
        return self.order or list(range(self.n_arms))

    @property
    def is_one_size(self) -> bool:
        """Whether `n_arms` is right for every experiment."""
        return self.arms is not None or bool((np.bincount(self.log.experiment) == self.n_arms).all())

    def positions(self, reason: str) -> NumpyArray:
        """Each arm's place in the model, which needs them for this reason."""
        if self._position is None:
            raise ModelError(f"{reason}, so pass the labels in its order: fit_prior(model, log, arms=[...]).")
        self.used_positions = True
        return self._position

    def statistics(self, categories: Categories | None = None) -> Statistics:
        if categories is not None:
            rows = self.rows()
            return Statistics.of_rows(len(self), rows.arm, rows.reward, categories, rows.count)
        return map_leaves(lambda leaf: leaf[self.in_log], self.log.statistics)

    def rows(self) -> Rows:
        index = np.zeros(len(self.log.labels), int)
        index[self.in_log] = np.arange(len(self))
        rows = self.log.rows
        return replace(rows, arm=index[rows.arm])

    def check(self, prior: Conjugacy, values: Array | None) -> None:
        if self.se is not None:
            prior.with_noise(np.ones(1))
        self.log.check(Rewards.checked(prior.support, values))

    def log_base_measure(self, prior: Conjugacy) -> float:
        """NaN if it needs rewards that the log does not have."""
        measure = prior.log_base_measure
        if measure is None or not self.log.has_rewards:
            return 0.0 if measure is None else np.nan
        rows = self.log.rows
        return float((measure(rows.reward) * (1 if rows.count is None else rows.count)).sum())
