"""Finding bursts of conversions within a window, as at the end of a free trial. Tables are arms by steps."""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from probbandit.arrays import Numbers, NumpyArray
from probbandit.logs.window import STEPS_IN_A_BIN

_WIDTHS = 1, 2, 4, 8, 12, 16, 24, 32, 48, 64
"""Of the spans that are tried. This and the next three are in steps."""
_LEAST_FLANK = 8
"""A span is compared with one on each side that is as wide as itself, or this wide."""
_NARROW = 24
"""A wider hump may be the peak of smooth delays, so it is a burst only if it is sudden."""
_LATE = 3 * STEPS_IN_A_BIN
"""Before this, smooth delays too may rise steeply."""
_MOST_BURSTS = 32
_ARMS_AT_ONCE = 256


class _Contrast(NamedTuple):
    factor: float
    evidence: float
    """A log likelihood ratio."""

    def shown(self, within: NumpyArray, beside: NumpyArray) -> NumpyArray:
        """The evidence, if it is enough, that one hazard is over `factor` times another. Otherwise 0.

        Each is given as its conversions and its exposure.
        """
        total = within[0] + beside[0]
        expected = total * ratio(self.factor * within[1], self.factor * within[1] + beside[1])
        found = rel_entr(within[0], expected + 1e-9) + rel_entr(beside[0], abs(total - expected) + 1e-9)
        return np.where((within[0] > expected) & (found > self.evidence), found, 0.0)


_OVER_BOTH_FLANKS, _OVER_EACH_FLANK = _Contrast(3, 10), _Contrast(2, 2)
_STEEP, _SUDDEN = _Contrast(5, 5), _Contrast(10, 5)


def ratio(top: Numbers, bottom: NumpyArray) -> NumpyArray:
    """It is 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


def without_bursts(came: NumpyArray, exposure: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """The other conversions; and whether each arm's oldest rows are in a burst that has yet to end."""
    parts = [slice(start, start + _ARMS_AT_ONCE) for start in range(0, len(came), _ARMS_AT_ONCE)]
    left, is_under_way = zip(*(_levelled(came[part], exposure[part]) for part in parts), strict=True)
    return np.concatenate(left), np.concatenate(is_under_way)


def _levelled(came: NumpyArray, exposure: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """Each arm's plainest burst is cut down to the level beside it, until none is left."""
    steps = np.arange(n_steps := came.shape[1])
    end, width = np.array([(at, own) for own in _WIDTHS for at in range(n_steps, own, -(own // 4 or 1))]).T
    start, flank = end - width, np.maximum(width, _LEAST_FLANK)
    cuts = np.clip([start - flank, start, end, end + flank], 0, n_steps)
    left, arms, is_under_way = came.copy(), np.arange(len(came)), np.zeros(len(came), bool)
    for _ in range(_MOST_BURSTS):
        passed = np.pad([left[arms], exposure[arms]], [(0, 0), (0, 0), (1, 0)]).cumsum(axis=-1)
        before, within, after = np.moveaxis(np.diff(passed[..., cuts], axis=2), 2, 0)
        is_all_seen = exposure[arms, -1:] > 0
        is_steep, is_sudden = (
            (start >= _LATE) & (own.shown(within, before) > 0) for own in (_STEEP, _SUDDEN)
        )
        is_under_way[arms] = (is_steep & (after[1] == 0) & ~is_all_seen).any(axis=1)
        has_begun, has_ended = (_OVER_EACH_FLANK.shown(within, own) > 0 for own in (before, after))
        has_ended |= is_all_seen & (end == n_steps)
        evidence = _OVER_BOTH_FLANKS.shown(within, before + after)
        evidence *= has_begun & has_ended & (is_sudden | (width <= _NARROW))
        if not len(found := np.flatnonzero(evidence.any(axis=1))):
            break
        best, arms = evidence.argmax(axis=1)[found], arms[found]
        level = np.maximum(ratio(*before[:, found, best]), ratio(*after[:, found, best]))
        is_within = (start[best, None] <= steps) & (steps < end[best, None])
        so_far, expected = left[arms], level[:, None] * exposure[arms]
        capped = np.minimum(so_far, expected)
        left[arms] = np.where(is_within, capped, so_far)
    return left, is_under_way
