"""The prior on when, within a window, each arm's conversions come.

The bins widen in proportion, so the logs of their shares would lie on a parabola if delays were lognormal.
The prior expects some such arch, and lets it bend and jump. That is what tells how many conversions are
still to come in bins that no row has reached.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special

from probbandit.arrays import Array, NumpyArray
from probbandit.logs.window import N_BINS

_ARCH, _ARCH_SD = -0.25, 0.08
"""The second difference of the logs."""
_TILT_SD, _BEND_SD, _JUMP_SD = 0.7, 0.15, 0.15
_AT_ONCE_SD = 2.0
"""For the first bin, which has all those who convert straight away."""


def _shape_prior() -> tuple[NumpyArray, NumpyArray]:
    """The mean and the Cholesky factor of the covariance of the logs."""
    place = np.arange(N_BINS) - (N_BINS - 1) / 2
    arch = place**2 / 2
    bends = np.maximum((place[:, None] - place) * np.sign(place), 0)
    jumps = np.diag(np.append(_AT_ONCE_SD, np.full(N_BINS - 1, _JUMP_SD)))
    root = np.column_stack([_ARCH_SD * arch, _TILT_SD * place, _BEND_SD * bends, jumps])
    return _ARCH * arch - scipy.special.logsumexp(_ARCH * arch), np.linalg.cholesky(root @ root.T)


_MEAN, _SCALE_TRIL = _shape_prior()


def log_shares(n_arms: int) -> Array:
    """Arms by bins. An arm's shares need not add up to 1, so they move its rate too."""
    with numpyro.plate("arms", n_arms):
        shares: Array = numpyro.sample(
            "timing", dist.MultivariateNormal(_MEAN.copy(), scale_tril=_SCALE_TRIL.copy())
        )
    return shares
