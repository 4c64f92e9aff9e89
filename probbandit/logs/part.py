"""Some of a log's arms, as a log of one experiment."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.logs.log import Log, Rows


def part_of(log: Log, arms: Array, labels: list[Any]) -> Log:
    """The arms at these indices, under new labels."""
    statistics = jax.tree.map(lambda leaf: leaf[arms], log.statistics)
    se = None if log.se is None else log.se[arms]
    return Log(labels, np.zeros(len(arms), int), [None], statistics, log.shape, _Part(log, arms), se)


@dataclass(frozen=True)
class _Part:
    whole: Log
    arms: Array

    @property
    def witnesses(self) -> Rows | None:
        rows = self.whole.detail.witnesses
        return None if rows is None else self._own(rows)

    def rows(self, log: Log) -> Rows:
        return self._own(self.whole.rows)

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        return self.whole.detail.place(self.whole, self.arms[arm], reward)

    def _own(self, rows: Rows) -> Rows:
        index = np.full(len(self.whole.labels), -1)
        index[self.arms] = np.arange(len(self.arms))
        kept = index[rows.arm] >= 0
        return Rows(
            index[rows.arm[kept]], rows.reward[kept], None if rows.count is None else rows.count[kept]
        )
