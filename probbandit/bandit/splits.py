"""Traffic weights that have been worked out, kept for as long as they hold."""

from collections.abc import Hashable

import numpy as np

from probbandit.arrays import NumpyArray

_MOST_SPLITS = 4096
_MOST_WEIGHTS = 250_000


class Split:
    """The policy's chances for one request, and its weights under one floor."""

    __slots__ = ("_passed", "_total", "chances", "floor", "weights")

    def __init__(self, chances: NumpyArray, floor: float, weights: NumpyArray) -> None:
        self.chances, self.floor, self.weights = chances, floor, weights
        self._passed = np.add.accumulate(weights)
        self._total = self._passed.item(-1)

    def picked(self, uniform: NumpyArray | float) -> NumpyArray | np.intp:
        """The arm whose stretch of [0, 1) has each number, which is never one of no weight."""
        return self._passed.searchsorted(uniform * self._total, "right")


class Splits:
    """Those of the latest requests since the last change, by their contexts and the arms on offer."""

    def __init__(self, n_arms: int) -> None:
        self._room = max(min(_MOST_WEIGHTS // n_arms, _MOST_SPLITS), 1)
        self._version: Hashable = None
        self._kept: dict[Hashable, Split] = {}

    def get(self, version: Hashable, request: Hashable) -> Split | None:
        return self._kept.get(request) if version == self._version else None

    def keep(self, version: Hashable, request: Hashable, split: Split) -> None:
        if version != self._version or len(self._kept) >= self._room:
            self.clear()
        self._version = version
        self._kept[request] = split

    def clear(self) -> None:
        self._kept = {}
