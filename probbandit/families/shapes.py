"""Formulas on Student-t and gamma shapes that the families share."""

import math

from probbandit.arrays import Array, Numbers, namespace


def student_t_bound(df: Array, z: Numbers) -> Array:
    """The Student-t value at which the density has fallen about as far as a normal one has at `z`."""
    xp = namespace(df, z)
    return xp.sign(z) * xp.sqrt(df * xp.expm1(xp.minimum(z * z / df, 40.0)))


def gamma_bound(concentration: Array, z: Numbers) -> Array:
    """A unit-rate gamma's mean, moved `z` deviations on the cube-root scale, where it is near normal."""
    xp = namespace(concentration, z)
    return concentration * xp.maximum(1 + z / (3 * xp.sqrt(concentration)), 0.01) ** 3


def log_rising(start: Array, steps: Numbers) -> Array:
    """log(Gamma(start + steps) / Gamma(start)), by Stirling's series after moving both up by 8.

    Subtracting two log gammas instead loses every digit when `start` is huge, as it is where arms are
    nearly equal, and a sampler that strays there is trapped by the noise.
    """
    xp = namespace(start, steps)
    low, high = start + 8.0, start + steps + 8.0
    moved = math.prod(1 + steps / (start + shift) for shift in range(8))
    leading = (low - 0.5) * xp.log1p(steps / low) + steps * (xp.log(high) - 1)
    return leading + _stirling_tail(1 / high) - _stirling_tail(1 / low) - xp.log(moved)


def _stirling_tail(inverse: Array) -> Array:
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))


def log_gamma_evidence(shape: Array, rate: Numbers, more_shape: Array, more_rate: Array) -> Array:
    """log E[x ** more_shape * exp(-more_rate * x)] for x ~ Gamma(shape, rate)."""
    xp = namespace(shape, rate, more_shape, more_rate)
    shrinkage = shape * xp.log1p(more_rate / rate) + more_shape * xp.log(rate + more_rate)
    return log_rising(shape, more_shape) - shrinkage


def log_off_both_ends(concentration: Array) -> Array:
    """Falls like the log of the spread as a concentration grows, and as fast towards zero."""
    xp = namespace(concentration)
    return xp.log(concentration) / 2 - xp.log1p(concentration)
