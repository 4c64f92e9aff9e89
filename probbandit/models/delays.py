"""The prior on when, within a window, each arm's conversions come.

The log density of the log of a delay is a parabola if delays are lognormal. The prior expects some such
arch, and lets it tilt, fade, bend and jump. That is what tells how many conversions are still to come in bins
that no row has reached.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special

from probbandit.arrays import Array, NumpyArray
from probbandit.logs.window import EDGES

_PEAK = 0.06
"""As a share of the window."""
_ARCH, _ARCH_SD = -0.9, 0.35
_FADE, _FADE_SD = -1.0, 1.5
"""Across the window, as exponential delays do."""
_TILT_SD, _BEND_SD, _JUMP_SD = 1.5, 0.46, 0.15
_AT_ONCE_SD = 2.0
"""For the first bin, which has all those who convert straight away."""


def _shape_prior() -> tuple[NumpyArray, NumpyArray]:
    """The mean and the Cholesky factor of the covariance of the bins' log shares."""
    edges = np.log(np.array([EDGES[1] / 3, *EDGES[1:]]) / _PEAK)
    place, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    arch, time = place**2 / 2, _PEAK * np.exp(place)
    bends = np.maximum((place[:, None] - place) * np.sign(place), 0) * width**0.5
    jumps = np.diag(np.append(_AT_ONCE_SD, np.full(len(place) - 1, _JUMP_SD)))
    root = np.column_stack([_ARCH_SD * arch, _FADE_SD * time, _TILT_SD * place, _BEND_SD * bends, jumps])
    mean = _ARCH * arch + _FADE * time + np.log(width)
    return scipy.special.log_softmax(mean), np.linalg.cholesky(root @ root.T)


_MEAN, _SCALE_TRIL = _shape_prior()


def log_shares(n_arms: int) -> Array:
    """Arms by bins. An arm's shares need not add up to 1, so they move its rate too."""
    with numpyro.plate("arms", n_arms):
        shares: Array = numpyro.sample(
            "timing", dist.MultivariateNormal(_MEAN.copy(), scale_tril=_SCALE_TRIL.copy())
        )
    return shares
