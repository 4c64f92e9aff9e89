"""The time within which a conversion counts, and the bins into which that is cut."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import as_float
from probbandit.logs.durations import as_days, is_duration

EDGES = (0.0, *(((np.arange(2, 16) / 15) ** 2.7).tolist()))
"""As shares of a window. A bin has its upper edge, and the first has 0 too.

They widen, but never so far that the part of a bin which young rows have reached is unlike the rest of it.
"""
STEPS_IN_A_BIN = 16
"""The first bin is one step. Times are kept to a step, to show where in a bin conversions come."""


@dataclass(frozen=True)
class Window:
    length: float
    is_duration: bool
    """Then it and the times that go with it are in days. Otherwise they are numbers in the user's unit."""

    @classmethod
    def of(cls, given: object) -> Self:
        has_unit = is_duration(given)
        length = as_days(given) if has_unit else as_float(given)
        if isinstance(given, bool) or not 0 < length < math.inf:
            raise ValueError(
                'window must be a duration such as "7D", or a number in the unit of the column "elapsed", '
                f"and above 0. It is {given!r}."
            )
        return cls(length, has_unit)

    @cached_property
    def edges(self) -> tuple[float, ...]:
        return tuple(self.length * share for share in EDGES)

    @cached_property
    def steps(self) -> tuple[float, ...]:
        """Their edges, among which are the bins'."""
        within = np.linspace(self.edges[1:-1], self.edges[2:], STEPS_IN_A_BIN, endpoint=False, axis=1)
        return 0.0, *within.ravel().tolist(), self.length

    def is_open(self, reward: NumpyArray, elapsed: NumpyArray) -> NumpyArray:
        """Whether each row may yet convert."""
        return np.asarray((reward == 0) & (elapsed < self.length))

    def counted(self, reward: NumpyArray, elapsed: NumpyArray) -> NumpyArray:
        """The rewards, with 0 for those that came too late."""
        return np.where(elapsed > self.length, 0.0, reward)
