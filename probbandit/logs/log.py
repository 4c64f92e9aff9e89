"""Logged rewards."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probbandit.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Rewards by arm, as `read_log` returns them. An arm's label is local to its experiment."""

    labels: list[Any]
    """One for each arm, in order of first appearance."""
    experiment: Array
    """For each arm, the number of its experiment, counted from 0."""
    arm: Array
    """For each row, an index into `labels`."""
    reward: Array
    source_row: Array
    """For each row, its number in the source."""
    path: str | None = None
    """The file, if there was one. A file's labels are text, whatever they were before it was written."""

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def n_experiments(self) -> int:
        return int(np.max(self.experiment, initial=0)) + 1

    def describe_row(self, row: int) -> str:
        return f"{describe_row(self.source_row[row], self.path)} (arm {self.labels[self.arm[row]]!r})"

    def __repr__(self) -> str:
        experiments = f" in {self.n_experiments:,} experiments" if self.n_experiments > 1 else ""
        return f"<Log of {len(self):,} rewards for {len(self.labels):,} arms{experiments}>"


def describe_row(number: int, path: str | None) -> str:
    """A file's rows are counted as a spreadsheet shows them, and a data frame's as `iloc` does."""
    return f"row {number} of {path or 'the table'}"
