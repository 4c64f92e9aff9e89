"""Each arm against a control."""

import numpy as np
import scipy.special

from probbandit.arrays import Array
from probbandit.engines import Posterior

_CELLS = 8_000_000
_CELLS_AT_ONCE = 1 << 19
_FIBONACCI = [1597, 2584, 4181, 6765, 10946, 17711, 28657, 46368, 75025, 121393, 196418]
_REACH = 4.6
"""Of a quantile table, in standard normal deviations."""


def tabulated_lift(posterior: Posterior, n_arms: int, control: int, levels: list[float]) -> Array | None:
    """As `sampled_lift`, from the arms' quantiles, if they have any and are independent."""
    from scipy.interpolate import PchipInterpolator  # Slow to import.

    z = np.linspace(-_REACH, _REACH, int(np.clip(200_000 // n_arms, 25, 1001)))
    level, weight = scipy.special.ndtr(z)[:, None], scipy.special.softmax(-(z**2) / 2)
    # The points of a Fibonacci lattice have far less error than as many random draws.
    at = max(int(np.searchsorted(_FIBONACCI, _CELLS // n_arms)) - 1, 1)
    step, size = _FIBONACCI[at - 1 : at + 1]
    points = (np.arange(size) + 0.5) / size
    own = posterior.of_arms(np.array([control]))
    if own is None or (own_table := own.quantile(level)) is None:
        return None

    def at_points(table: Array) -> Array:
        return PchipInterpolator(z, table.clip(-1e150, 1e150))(scipy.special.ndtri(points))

    of_control, parts = at_points(own_table)[np.arange(size) * step % size, 0], []
    for arms in np.array_split(np.arange(n_arms), min(-(-n_arms * size // _CELLS_AT_ONCE), n_arms)):
        some = posterior.of_arms(arms)
        assert some is not None
        table = some.quantile(level)
        parts.append(sampled_lift(at_points(table), of_control, levels))
        above, below = own.cdf(table), some.cdf(own_table)
        if above is not None and below is not None:
            # Over the narrower of the two, the other's distribution function is smooth and a coarse grid is
            # exact.
            roughness = [np.diff(each, axis=0).max(axis=0) for each in (above, below)]
            higher = np.where(roughness[0] < roughness[1], weight @ above, 1 - weight @ below)
            is_resolved = np.minimum(*roughness) < 0.25
            parts[-1][2:, is_resolved] = np.array([higher, 1 - higher])[:, is_resolved].clip(0, 1)
    return np.hstack(parts)


def sampled_lift(sample: Array, of_control: Array, levels: list[float]) -> Array:
    """From draws by arms: rows for the ends of its interval, and its chances of being above and below 0."""
    with np.errstate(invalid="ignore"):
        difference = np.subtract(sample.T, of_control, order="C")
    difference.sort()
    chances = [np.count_nonzero(side, axis=1) / len(sample) for side in (difference > 0, difference < 0)]
    return np.vstack([difference[:, (np.array(levels) * len(sample)).astype(int)].T, *chances])
