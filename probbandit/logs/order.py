"""Whether rows are in the order in which they happened."""

import numpy as np

from probbandit.arrays import NumpyArray

_FAR = 32
"""Rows apart."""


def look_sorted(arm: NumpyArray, reward: NumpyArray) -> bool:
    """By arm or by reward, either throughout or within groups such as days."""
    return _looks_sorted(arm) or _looks_sorted(reward)


def _looks_sorted(column: NumpyArray) -> bool:
    """In time's order, values rise and fall as often between neighbours as between distant rows."""

    def steps(lag: int) -> tuple[int, int]:
        earlier, later = column[:-lag], column[lag:]
        return int(np.count_nonzero(earlier < later)), int(np.count_nonzero(earlier > later))

    return 4 * (min(steps(1)) + 2) < max(steps(_FAR))
