"""Which rewards a likelihood allows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax

from probbandit.arrays import Array, Numbers, namespace, record


@jax.tree_util.register_static
@dataclass(frozen=True, slots=True)
class Support:
    description: str
    """Completes the sentence "rewards must be ..."."""
    contains: Callable[[Numbers], Array | bool]
    """An elementwise test for finite rewards."""
    can_give: Callable[[Array, Array], Array | bool] = lambda mean, variance: mean >= 0
    """Whether such rewards could have this mean and variance, after rounding to two decimals."""
    counts_zeros: bool = False
    """Whether a reward of 0 is an event of its own."""


def _could_be_binary(mean: Array, variance: Array) -> Array:
    """As a lambda this takes mypy many minutes."""
    excess = variance - mean * (1 - mean)
    return (mean >= 0) & (mean <= 1) & (abs(excess) < 0.011)


REAL = Support("finite numbers", lambda reward: True, lambda mean, variance: True)
AMOUNTS = replace(REAL, counts_zeros=True)
BINARY = Support("0 or 1", lambda reward: (reward == 0) | (reward == 1), _could_be_binary)
COUNTS = Support("whole numbers from 0 up", lambda reward: (reward >= 0) & (reward % 1 == 0))
NON_NEGATIVE = Support("0 or more", lambda reward: reward >= 0)


@functools.cache
def within_unit_interval(support: Support) -> Support:
    """For a policy whose `reward_range` was left at its default."""

    if support is BINARY:
        return support

    def can_give(mean: Array, variance: Array) -> Array:
        is_inside = (mean >= 0) & (mean <= 1) & (variance < mean * (1 - mean) + 0.011)
        return is_inside & support.can_give(mean, variance)

    return Support(
        f"{support.description} between 0 and 1, unless the policy is given their reward_range",
        lambda reward: support.contains(reward) & (reward >= 0) & (reward <= 1),
        can_give,
        support.counts_zeros,
    )


@record
class Categories:
    """What rewards are tallied under: each of a list of values or, without a list, 0 and all the rest."""

    values: Array | None

    @classmethod
    def of(cls, support: Support, values: Array | None) -> Categories | None:
        return cls(values) if support.counts_zeros or values is not None else None

    def __len__(self) -> int:
        return 2 if self.values is None else len(self.values)

    def index(self, reward: Array) -> Array:
        return 1 * (reward != 0) if self.values is None else nearest_category(self.values, reward)


def nearest_category(values: Array, reward: Numbers) -> Array:
    """The index of the value nearest to each reward."""
    xp = namespace(values, reward)
    order = xp.argsort(values)
    ordered = values[order]
    return order[xp.searchsorted((ordered[1:] + ordered[:-1]) / 2, reward)]


def is_listed(values: Array, reward: Numbers) -> Array:
    """Whether each reward is one of the values, which a model may hold in single precision."""
    xp = namespace(values, reward)
    nearest = values[nearest_category(values, reward)]
    tolerance = xp.minimum(2e-7 * abs(nearest), 1e-3 * xp.diff(xp.sort(values)).min())
    return abs(reward - nearest) <= tolerance
