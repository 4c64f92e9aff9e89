"""Some of a log's arms, as a log of one experiment."""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Statistics
from probbandit.logs.log import Log, Rows


def part_of(log: Log, arms: Array, labels: list[Any]) -> Log:
    """The arms at these indices, under new labels."""
    statistics = jax.tree.map(lambda leaf: leaf[arms], log.statistics)
    se = None if log.se is None else log.se[arms]
    experiment, detail = np.zeros(len(arms), int), _Part(log, arms)
    return Log(labels, experiment, [None], statistics, log.shape, detail, se, features=log.features)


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
        return replace(rows.take(kept), arm=index[rows.arm[kept]])


def rows_between(log: Log, start: int, end: int) -> Log:
    """Of a log that is `in_order`."""
    rows, detail = log.rows.take(slice(start, end)), cast(Any, log.detail)
    statistics = Statistics.of_rows(len(log.labels), rows.arm, rows.reward)
    return replace(log, statistics=statistics, detail=replace(detail, witnesses=rows))
