"""Each arm's chance of being the best, where the arms are a mixture of correlated Normals."""

import functools

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from probbandit.arrays import NumpyArray
from probbandit.engines.ranking import NormalMixture

MOST_DRAWS = 4096
_POOL = 1 << 20
_GOLDEN_STEP = 648_055
"""Odd, and near the pool's size over the golden ratio, so that its multiples spread evenly over the pool."""
_LARGEST = 1e15
"""Single precision holds numbers from its inverse to this with room to spare."""


@np.errstate(all="ignore")
def chances_of_mixture(mixture: NormalMixture, n_draws: int, seed: int) -> NumpyArray | None:
    """Exact for two arms, and otherwise their shares of some draws. None if its numbers are extreme."""
    shares, sd, loadings = mixture.shares, mixture.sd, mixture.loadings
    # Only the differences matter, and they lose no digits to what the arms have in common.
    loadings = loadings - loadings[:, loadings[0, :, -1].argmax(), None]
    (_, n_arms, n_shared), size = loadings.shape, abs(loadings).max()
    if not 1 / _LARGEST < (size if sd is None else size + sd.max()) < _LARGEST:
        return None
    if n_arms == 2:
        gap = loadings[:, 0] - loadings[:, 1]
        variance = np.vecdot(gap[:, :-1], gap[:, :-1]) + (0 if sd is None else np.vecdot(sd, sd))
        chances = scipy.special.ndtr(np.outer((1, -1), gap[:, -1] / np.sqrt(variance))) @ shares
        return chances / total if (total := chances.sum()) > 0 else None
    start = seed * _GOLDEN_STEP**2 % _POOL
    normals = _windows()[
        (start + _GOLDEN_STEP * np.arange(n_shared + n_arms * (sd is not None))) % _POOL, :n_draws
    ]
    normals[n_shared - 1] = 1
    # Each node has its share of the draws, to within one.
    ends = np.append(0, np.minimum(shares.cumsum() * n_draws + start / _POOL, n_draws).astype(int))
    ends[-1], draws = n_draws, np.empty((n_arms, n_draws), np.float32)
    for own, first, last in zip(loadings.astype(np.float32), ends.tolist(), ends[1:].tolist(), strict=False):
        np.matmul(own, normals[:n_shared, first:last], out=draws[:, first:last])
    if sd is not None:
        normals[n_shared:] *= sd.T.astype(np.float32).repeat(np.diff(ends), axis=1)
        draws += normals[n_shared:]
    is_best = draws == draws.max(axis=0)
    wins = np.bitwise_count(np.packbits(is_best, axis=1)).sum(axis=1)
    return np.asarray((wins if wins.sum() == n_draws else is_best @ (1 / is_best.sum(axis=0))) / n_draws)


@functools.cache
def _windows() -> NumpyArray:
    """Runs of standard normals, since making them afresh would take ten times as long as all the rest."""
    return sliding_window_view(
        np.random.default_rng(0).standard_normal(_POOL + MOST_DRAWS, np.float32), MOST_DRAWS
    )
