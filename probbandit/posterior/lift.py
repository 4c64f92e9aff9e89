"""Each arm against a control."""

import numpy as np
import scipy.special

from probbandit.arrays import Array
from probbandit.engines import Posterior

_CELLS = 8_000_000
_FIBONACCI = [610, 987, 1597, 2584, 4181, 6765, 10946, 17711, 28657, 46368, 75025, 121393, 196418]
_REACH = 4.6
"""Of a quantile table, in standard normal deviations."""


def tabulated_pairs(posterior: Posterior, n_arms: int, control: int) -> tuple[Array, Array] | None:
    """Evenly spread points that stand for draws of each arm and of the control, if arms are independent.

    The points of a Fibonacci lattice have far less error than as many random draws.
    """
    z = np.linspace(-_REACH, _REACH, int(np.clip(200_000 // n_arms, 25, 1001)))
    if posterior.of_arms(np.zeros(1, int)) is None:
        return None
    if (table := posterior.quantile(scipy.special.ndtr(z)[:, None])) is None:
        return None
    at = max(int(np.searchsorted(_FIBONACCI, _CELLS // n_arms)) - 1, 1)
    step, size = _FIBONACCI[at - 1 : at + 1]
    points = scipy.special.ndtri((np.arange(size) + 0.5) / size)
    by_arm = np.array([np.interp(points, z, own) for own in table.T])
    return by_arm.T, by_arm[control, np.arange(size) * step % size]


def lift(sample: Array, of_control: Array, control: int, levels: list[float], sign: int) -> dict[str, Array]:
    """From draws by arms. `sign` is -1 if less is better."""
    with np.errstate(invalid="ignore"):
        difference = np.subtract(sample.T, of_control, order="C")
    difference.sort()
    difference[control] = 0
    lower, upper = difference[:, (np.array(levels) * len(sample)).astype(int)].T
    beats = np.count_nonzero(sign * difference > 0, axis=1) / len(sample)
    beats[control] = np.nan
    return {"lift_lower": lower, "lift_upper": upper, "prob_beats_control": beats}
