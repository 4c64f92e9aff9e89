"""Each arm's chance of being the best, from the arms' densities on one small grid.

It takes a few dozen array operations, which a live decision can afford. The result is checked, and where the
grid has not resolved the arms the caller turns to `best_arm`, which adapts.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray, map_leaves
from probbandit.engines.ranking import Marginals

_SIZES = 40, 80, 240
_MOST_CELLS = 4_000_000
_EVEN_WIDTHS = 3.0
"""Points are about evenly spaced within this many widths of the centre, and thin out in proportion beyond."""
_MOST_MASS_ERROR = 3e-5
_MOST_ROUGHNESS = 1e-2
_WIDEST_GAP = 1.3
"""Between the points at an arm's peak, in that peak's widths. No sum would show a peak that was missed."""


@np.errstate(all="ignore")
def chances_on_grid(marginals: Marginals) -> NumpyArray | None:
    """For marginals that are one column."""
    for size in _SIZES:
        chances, is_resolved = _integrated(marginals, size)
        if is_resolved:
            return chances
        if len(chances) * size > _MOST_CELLS:
            break
    return None


@np.errstate(all="ignore")
def chances_on_grids(marginals: Marginals, n_columns: int) -> NumpyArray:
    """The same for arms by columns, with NaN for None."""
    shape = len(jax.tree.leaves(marginals)[0]), n_columns
    found, left = np.full(shape, np.nan), np.arange(n_columns)
    for size in _SIZES:
        some = map_leaves(lambda leaf: np.broadcast_to(leaf, shape)[:, left, None], marginals)
        chances, is_resolved = _integrated(some, size)
        found[:, left[is_resolved]] = chances[:, is_resolved]
        if not len(left := left[~is_resolved]) or len(chances) * size > _MOST_CELLS:
            break
    return found


@np.errstate(all="ignore")
def precise_chances(marginals: Marginals) -> NumpyArray | None:
    """As `chances_on_grid`, but good to about 1e-9 in all, so that they can stand in for draws."""
    (coarse, _), (fine, is_resolved) = (_integrated(marginals, size, 7.0, 4e-9) for size in (160, 320))
    # On fine grids the error falls with the square of the spacing, so it is a third of this difference.
    return fine if is_resolved and abs(fine - coarse).sum() < 4e-9 else None


def _integrated(
    marginals: Marginals, size: int, reach: float = 5.0, most_mass_error: float = _MOST_MASS_ERROR
) -> tuple[NumpyArray, NumpyArray]:
    """An arm's chance is the integral of its density times the others' distribution functions.

    The best worth is hardly ever below the highest of the arms' lower ends. Every arm that matters spans that
    end, so the further its peak is from there the wider it is, and points that thin out resolve them all.
    """
    mode, width, low, high = marginals.extent(reach)
    centre: Any
    if is_single := mode.ndim == 2:  # Floats are much quicker than arrays of one.
        anchor = low.argmax()
        centre, unit, start, end = mode.item(anchor), width.flat[anchor], low.item(anchor), high.max()
    else:
        anchors, end = low.argmax(axis=0, keepdims=True), high.max(axis=0)
        centre, unit, start = (np.take_along_axis(own, anchors, 0)[0] for own in (mode, width, low))
    scale, (steps, above, signs) = _EVEN_WIDTHS * unit, _rule(size)
    first = np.arcsinh((start - centre) / scale)
    step = (np.arcsinh((end - centre) / scale) - first) / (size - 1)
    at = first + step * steps
    mass = marginals.density(centre + scale * np.sinh(at))
    mass *= scale * step * np.cosh(at)
    product: Callable[..., NumpyArray] = np.ndarray.dot if is_single else np.matmul
    integral: Callable[..., NumpyArray] = np.ndarray.dot if is_single else np.vecdot
    below = 1.0 - product(mass, above)
    mass /= below
    best_below = np.multiply.reduce(below)
    chances, faults = np.maximum(integral(mass, best_below), 0.0), abs(integral(mass, best_below * signs))
    is_missed = (mode > start) & (np.hypot(mode - centre, scale) > _WIDEST_GAP / step * width)
    faults[is_missed[..., 0]] = np.inf
    total = np.add.reduce(chances)
    return chances / total, (abs(total - 1) < most_mass_error) & (np.add.reduce(faults) < _MOST_ROUGHNESS)


@functools.cache
def _rule(size: int) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """Each point's number; the share of its mass that lies above each point; and signs that alternate.

    The shares integrate the sinc interpolant, whose ripples are damped so that a fault stays near its place.
    A sum with those signs is the difference between the results of the odd and the even points.
    """
    steps = np.arange(size, dtype=float)
    gap = steps[:, None] - steps
    sharp = np.heaviside(gap, 0.5)
    ripple = 0.5 + scipy.special.sici(math.pi * gap)[0] / math.pi - sharp
    return steps, sharp + ripple * np.exp(-((gap / 7) ** 4)), (-1.0) ** steps
