"""Which rewards a likelihood allows."""

from collections.abc import Callable
from dataclasses import dataclass

import jax

from probbandit.arrays import Array, namespace


@jax.tree_util.register_static
@dataclass(frozen=True, slots=True)
class Support:
    description: str
    """Completes the sentence "rewards must be ..."."""
    contains: Callable[[Array], Array]
    """An elementwise test for finite rewards."""
    can_give: Callable[[Array, Array], Array] = lambda mean, variance: mean >= 0
    """Whether such rewards could have this mean and variance, after rounding to two decimals."""


REAL = Support("finite numbers", lambda reward: True, lambda mean, variance: True)
BINARY = Support(
    "0 or 1",
    lambda reward: (reward == 0) | (reward == 1),
    lambda mean, variance: (mean >= 0) & (mean <= 1) & (abs(variance - mean * (1 - mean)) < 0.011),
)
COUNTS = Support("whole numbers from 0 up", lambda reward: (reward >= 0) & (reward % 1 == 0))
NON_NEGATIVE = Support("0 or more", lambda reward: reward >= 0)


def nearest_category(values: Array, reward: Array) -> Array:
    """The index of the value nearest to each reward."""
    xp = namespace(values, reward)
    order = xp.argsort(values)
    ordered = values[order]
    return order[xp.searchsorted((ordered[1:] + ordered[:-1]) / 2, reward)]


def is_listed(values: Array, reward: Array) -> Array:
    """Whether each reward is one of the values, which a model may hold in single precision."""
    xp = namespace(values, reward)
    nearest = values[nearest_category(values, reward)]
    tolerance = xp.minimum(2e-7 * abs(nearest), 1e-3 * xp.diff(xp.sort(values)).min())
    return abs(reward - nearest) <= tolerance
