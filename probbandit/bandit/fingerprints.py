"""Hashes by which a bandit knows a log that it has learnt from, without keeping the log.

A batch's `Digest` says whether an id has come with the same rows again. `Fingerprints` let `evaluate` notice
any long stretch of rows that was learnt from, with or without an id, and even one reward at a time.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.families import Statistics
from probbandit.logs import Log, Rows
from probbandit.logs.log import Decided

STRETCH = 2048
"""Rows that are gathered before they are hashed."""
packed = struct.Struct("dd").pack
"""An arm and its reward, as NumPy can read them without converting each."""
_LONGEST_STRETCH = 32_768
_STRETCHES_OF_A_BATCH = 8
_CHANGES = 24
"""Of the reward from one row to the next, in a window. So many do not recur by chance, even among clicks."""
_MOST_MARKS = 1024
_MOST_HASHED = 20_000
_LEAST_SURPRISE = 14
_MIXERS = np.arange(1, 2 * _CHANGES, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


class Digest(NamedTuple):
    """It does not depend on the order of the rows, or on how they are aggregated."""

    sums: list[float]
    """Of the arms' counts, totals, sums of squared deviations and sizes, under arbitrary weights."""
    of_rows: int | None
    """Where the rows were at hand."""

    @classmethod
    def of(cls, log: Log, position: NumpyArray, has_contexts: bool, needs_rows: bool) -> Self:
        held, of_rows = log.statistics, None
        count = held.count if log.se is None else log.se**-2
        weight = 1 + _hashed(position + 1) / 2.0**64
        parts = count, count * held.mean, held.m2, count * np.abs(held.mean) + (count * held.m2) ** 0.5
        # Among many rows, other ones would hardly have the same sums.
        is_few = len(log) <= _MOST_HASHED and isinstance(log.decisions, Decided)
        if len(log) and (is_few or (needs_rows and log.has_rewards)):
            rows = log.rows
            hashes = _hashed(
                position[rows.arm] + 1, _rounded(rows.reward), *(_columns(log) if has_contexts else [])
            )
            of_rows = int((hashes if rows.count is None else hashes * rows.count.astype(np.uint64)).sum())
        return cls([float(weight @ part) for part in parts], of_rows)

    def matches(self, other: Digest | None) -> bool:
        if other is None or (None not in (self.of_rows, other.of_rows) and self.of_rows != other.of_rows):
            return False
        count, _, m2, size = self.sums
        # Sums that are taken in another order differ by rounding errors.
        errors = [
            1e-14 * count,
            1e-12 * size,
            1e-11 * m2 + 1e-14 * size * (m2 / (count or 1)) ** 0.5 + 1e-28 * size**2 / (count or 1),
        ]
        return bool((abs(np.subtract(self.sums, other.sums))[:3] <= errors).all())


@dataclass(frozen=True)
class Fingerprints:
    """A mark for each batch's statistics, and for some windows of consecutive rows."""

    kept: tuple[int, ...] = ()
    tail: NumpyArray = field(default_factory=lambda: np.zeros((2, 0)))
    """The arms and rewards that have no mark yet."""
    recent: bytearray = field(default_factory=bytearray)
    """Later ones, each `packed`. This alone changes in place."""

    def with_batch(self, statistics: Statistics, position: NumpyArray, rows: Rows | None) -> Fingerprints:
        """`position` takes the rows' arms to the bandit's."""
        marks = [_digest(statistics)] * bool(statistics.count.any())
        n_rows = 0 if rows is None else len(rows.arm)
        if rows is None:
            return self.gathered(marks)

        def of_stretch(start: float, size: int, n_windows: int) -> list[int]:
            own = slice(int(start), int(start) + size)
            return _marks(position[rows.arm[own]], rows.reward[own], n_windows)

        if n_rows <= STRETCH:
            return self.gathered(
                marks + of_stretch(0, STRETCH, 2), np.array([position[rows.arm], rows.reward])
            )
        for start in np.linspace(0, n_rows - STRETCH, min(n_rows // STRETCH + 1, _STRETCHES_OF_A_BATCH)):
            marks += of_stretch(start, STRETCH, 4)
        return self.gathered(marks + of_stretch(0, _LONGEST_STRETCH, 4))

    def gathered(self, marks: Sequence[int] = (), *more: NumpyArray) -> Fingerprints:
        """With the recent rewards in the tail, and that hashed if it is long enough."""
        if not (marks or more or self.recent):
            return Fingerprints(self.kept, self.tail)
        kept, tail = [*self.kept, *marks], np.hstack([self._unmarked(), *more])
        if tail.shape[1] >= STRETCH and (
            len(own := _marks(tail[0], tail[1])) > 1 or tail.shape[1] >= _LONGEST_STRETCH
        ):
            kept, tail = kept + own, tail[:, :0]
        if len(kept) > _MOST_MARKS:
            del kept[: _MOST_MARKS // 2 : 2]
        return Fingerprints(tuple(kept), tail)

    def marks(self) -> NumpyArray:
        arm, reward = self._unmarked()
        return np.array([*self.kept, *_marks(arm, reward)], np.int64)

    def show(self, arm: NumpyArray, reward: NumpyArray, statistics: Statistics, held: Statistics) -> bool:
        """Whether these rows, which have these statistics, were learnt from, or some stretch of them was."""
        marks, marked = np.unique([*self.marks(), _digest(held)]), [np.zeros(0, np.int64)]
        has_ending = np.zeros(1 << 16, bool)  # A look at 16 bits rules nearly all out.
        has_ending[marks.astype(np.uint16)] = True
        marked += (own[has_ending.take(own & 0xFFFF)] for own in _windows(arm, reward))
        windows, repeats = np.unique(np.concatenate(marked), return_counts=True)
        # A window that recurs is a pattern, which another log may have too.
        own = [*windows[repeats == 1], *_marks(arm[:_LONGEST_STRETCH], reward[:_LONGEST_STRETCH], 0)]
        if _surprise(statistics) > _LEAST_SURPRISE + np.log2(len(marks)):
            own.append(_digest(statistics))
        return bool(np.isin(marks, own).any())

    def recent_rows(self) -> NumpyArray:
        """Their arms, and their rewards."""
        return np.frombuffer(bytes(self.recent)).reshape(-1, 2).T

    def _unmarked(self) -> NumpyArray:
        return np.hstack([self.tail, self.recent_rows()])


def _rounded(numbers: Array) -> NumpyArray:
    """The leading bits, which survive a trip through a text file."""
    return (np.add(numbers, 0.0).view(np.uint64) + np.uint64(1 << 27)) >> np.uint64(28)


def _columns(log: Log) -> list[NumpyArray]:
    """In the order of their names, and with levels as they print, since codes depend on the rows' order."""
    contexts = log.contexts
    names = contexts.names or [f"{at:05}" for at in range(contexts.n_features)]
    columns = {**contexts.inputs, **dict(zip(names, contexts.values.T, strict=True))}
    for name, levels in contexts.levels.items():
        marks = [zlib.crc32(str(level).encode()) for level in levels]
        columns[name] = np.array(marks, float)[columns[name].astype(int)]
    return [_rounded(np.nan_to_num(columns[name], nan=np.inf)) for name in sorted(columns)]


def _hashed(*columns: NumpyArray) -> NumpyArray:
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


def _windows(arm: NumpyArray, reward: NumpyArray) -> Iterator[NumpyArray]:
    """A stretch of rows at a time, so that working arrays stay in the processor's cache."""
    changes = np.zeros(0, int)
    for start in range(1, len(arm), _LONGEST_STRETCH):
        rounded = _rounded(reward[start - 1 : start + _LONGEST_STRETCH])
        changes = np.append(changes[-_CHANGES:], np.flatnonzero(rounded[1:] != rounded[:-1]) + start)
        if len(changes) > _CHANGES:
            tokens = _hashed(np.diff(changes), arm.take(changes[1:]), _rounded(reward.take(changes[1:])))
            shifted = np.lib.stride_tricks.sliding_window_view(tokens, len(tokens) - _CHANGES + 1)
            yield np.einsum("k,kn->n", _MIXERS[::-1] ** 3, shifted).view(np.int64)


def _marks(arm: NumpyArray, reward: NumpyArray, n_windows: int = 8) -> list[int]:
    """Evenly spread windows; or, if the rewards change too seldom to have one, all the rows together."""
    if len(windows := np.concatenate([np.zeros(0, np.int64), *_windows(arm, reward)])):
        return windows[np.linspace(0, len(windows) - 1, n_windows).astype(int)].tolist()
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
