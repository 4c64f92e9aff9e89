"""Hashes by which a bandit knows a log that it has learnt from, without keeping the log."""

import numpy as np

from probbandit.arrays import Array
from probbandit.families import Statistics

STRETCH = 2048
"""Rows that are gathered before they are hashed."""
_LONGEST_STRETCH = 32_768
_STRETCHES_OF_A_BATCH = 8
_CHANGES = 24
"""Of the reward from one row to the next, in a window. So many do not recur by chance, even among clicks."""
_MOST_MARKS = 1024
_LEAST_SURPRISE = 14
_MIXERS = np.arange(1, 2 * _CHANGES, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


class Fingerprints:
    """A mark for each batch's statistics, and for some windows of consecutive rows."""

    def __init__(self, marks: Array | None) -> None:
        self._marks: list[int] = [] if marks is None else marks.tolist()
        self._tail = np.zeros((2, 0))
        self.recent: list[float] = []
        """Single rewards, each after its arm."""

    def note_batch(self, statistics: Statistics) -> None:
        self._add([_digest(statistics)])

    def note_rows(self, position: Array, arm: Array, reward: Array) -> None:
        """`position` takes the rows' arms to the bandit's."""
        if len(arm) <= STRETCH:
            self._add(_marks(position[arm], reward, 2))
            self.gather(np.array([position[arm], reward]))
            return
        for start in np.linspace(0, len(arm) - STRETCH, min(len(arm) // STRETCH + 1, _STRETCHES_OF_A_BATCH)):
            rows = slice(int(start), int(start) + STRETCH)
            self._add(_marks(position[arm[rows]], reward[rows], 4))
        self._add(_marks(position[arm[:_LONGEST_STRETCH]], reward[:_LONGEST_STRETCH], 4))

    def gather(self, *more: Array) -> None:
        self._tail, self.recent = np.hstack([self._pending(), *more]), []
        if self._tail.shape[1] >= STRETCH:
            marks = _marks(*self._tail)
            if len(marks) > 1 or self._tail.shape[1] >= _LONGEST_STRETCH:
                self._add(marks)
                self._tail = np.zeros((2, 0))

    def marks(self) -> Array:
        return np.array([*self._marks, *_marks(*self._pending())], np.int64)

    def show(self, arm: Array, reward: Array, statistics: Statistics, held: Statistics) -> bool:
        """Whether these rows, which have these statistics, were learnt from, or some stretch of them was."""
        marks, windows = np.unique([*self.marks(), _digest(held)]), _windows(arm, reward)
        is_marked = marks.take(marks.searchsorted(windows), mode="clip") == windows
        windows, repeats = np.unique(windows[is_marked], return_counts=True)
        # A window that recurs is a pattern, which another log may have too.
        own = [*windows[repeats == 1], *_marks(arm[:_LONGEST_STRETCH], reward[:_LONGEST_STRETCH], 0)]
        if _surprise(statistics) > _LEAST_SURPRISE + np.log2(len(marks)):
            own.append(_digest(statistics))
        return bool(np.isin(marks, own).any())

    def _pending(self) -> Array:
        return np.hstack([self._tail, np.array(self.recent, float).reshape(-1, 2).T])

    def _add(self, marks: list[int]) -> None:
        self._marks += marks
        if len(self._marks) > _MOST_MARKS:
            del self._marks[: _MOST_MARKS // 2 : 2]


def _rounded(numbers: Array) -> Array:
    """The leading bits, which survive a trip through a text file."""
    return ((numbers + 0.0).view(np.uint64) + np.uint64(1 << 27)) >> np.uint64(28)


def _hashed(*columns: Array) -> Array:
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed + column.astype(np.uint64)) * _MIXERS[0]
        mixed ^= mixed >> np.uint64(29)
    return mixed


def _digest(statistics: Statistics) -> int:
    arms = np.flatnonzero(statistics.count)
    mean = statistics.mean[arms]
    mean = np.where(mean**2 < 1e-20 * statistics.m2[arms], 0.0, mean)  # Rounding errors about 0.
    return int(_hashed(arms + 1, _rounded(statistics.count[arms]), _rounded(mean)).sum().astype(np.int64))


def _windows(arm: Array, reward: Array) -> Array:
    rounded = _rounded(reward)
    changes = np.flatnonzero(rounded[1:] != rounded[:-1]) + 1
    if len(changes) <= _CHANGES:
        return np.zeros(0, np.int64)
    tokens = _hashed(np.diff(changes), arm[changes[1:]], rounded[changes[1:]])
    return np.convolve(tokens, _MIXERS * _MIXERS * _MIXERS, "valid").view(np.int64)


def _marks(arm: Array, reward: Array, n_windows: int = 8) -> list[int]:
    """Evenly spread windows; or, if the rewards change too seldom to have one, all the rows together."""
    if len(windows := _windows(arm, reward)):
        return windows[np.linspace(0, len(windows) - 1, n_windows).astype(int)].tolist()  # type: ignore[no-any-return]
    return [int(_hashed(np.arange(1, len(arm) + 1), arm, _rounded(reward)).sum().astype(np.int64))] * bool(
        len(arm)
    )


def _surprise(statistics: Statistics) -> float:
    """Roughly how many bits of luck another log would need to have the same statistics."""
    halves = 2 * statistics.total
    if not np.allclose(halves, halves.round(), 0, 1e-6):
        return np.inf
    count = np.sort(statistics.count[statistics.count > 0])
    variances = np.append(statistics.m2, count[:-1] * (np.ptp(count) > 1))  # An even split is no luck.
    return float(np.log2(1 + 2 * np.pi * variances).sum() / 2)
