"""Whether rows are in the order in which they happened."""

import numpy as np

from probbandit.arrays import NumpyArray

_FAR = 32
"""Rows apart."""
_N_WINDOWS, _WINDOW = 64, 1024


def look_sorted(arm: NumpyArray, reward: NumpyArray) -> bool:
    """By arm or by reward, either throughout or within groups such as days."""
    return _looks_sorted(arm) or _looks_sorted(reward)


def _looks_sorted(column: NumpyArray) -> bool:
    """In time's order, values rise and fall as often between neighbours as between distant rows."""
    if (spacing := len(column) // _N_WINDOWS) > 2 * _WINDOW:
        # A sample can show that they do, but may miss the few steps of a sorted column.
        near, far = _steps(column[: spacing * _N_WINDOWS].reshape(_N_WINDOWS, -1)[:, :_WINDOW])
        if 2 * near > max(far, _WINDOW):
            return False
    near, far = _steps(column)
    return 4 * (near + 2) < far


def _steps(values: NumpyArray) -> tuple[int, int]:
    """The fewer of the rises and the falls between neighbours, and the more of those between distant rows."""

    def both(lag: int) -> tuple[int, int]:
        earlier, later = values[..., :-lag], values[..., lag:]
        return int(np.count_nonzero(earlier < later)), int(np.count_nonzero(earlier > later))

    return min(both(1)), max(both(_FAR))
