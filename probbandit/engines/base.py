"""What policies and summaries may ask of a posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from probbandit.arrays import Array
from probbandit.families import Conjugacy, Statistics
from probbandit.variates import NumpyVariates, Variates

_DRAWS_FOR_A_BOUND = 64


class Posterior(Protocol):
    @property
    def draws_are_exact(self) -> bool:
        """As opposed to taken from a pool, whose error more draws do not lessen."""

    def of_arms(self, arms: Array) -> Self | None:
        """The arms at these indices, if they are independent of the others."""

    def among(self, arms: Array) -> Self | None:
        """The same for joint draws, if those of some arms can be made without the others'."""

    def in_columns(self) -> Self:
        """The same, ready for draws of shape arms by decisions."""

    def draw(self, random: Variates) -> Array:
        """Joint draws of every arm's worth, of shape `random.shape`."""

    def bound(self, z: Array, random: Variates) -> Array:
        """Roughly the quantile of worth `z` standard normal deviations out; at 0, its centre."""

    @property
    def weight(self) -> Array:
        """How many rewards the knowledge of each arm is worth, the prior included."""

    def moments(self) -> tuple[Array, Array] | None:
        """The exact mean and standard deviation of worth, where they are known."""

    def quantile(self, level: Array) -> Array | None:
        """The exact quantile of worth, where it is known."""

    def cdf(self, worth: Array) -> Array | None:
        """The exact distribution function of each arm's worth, where it is known."""

    def own_draws(self) -> Array | None:
        """Draws by arms, if the posterior is known only through these."""


@dataclass(frozen=True)
class Negated:
    """A posterior of costs as one of gains, so that whatever seeks the most finds the least."""

    costs: Posterior

    @property
    def draws_are_exact(self) -> bool:
        return self.costs.draws_are_exact

    def of_arms(self, arms: Array) -> "Negated | None":
        some = self.costs.of_arms(arms)
        return None if some is None else Negated(some)

    def among(self, arms: Array) -> "Negated | None":
        some = self.costs.among(arms)
        return None if some is None else Negated(some)

    def in_columns(self) -> "Negated":
        return Negated(self.costs.in_columns())

    def draw(self, random: Variates) -> Array:
        return -self.costs.draw(random)

    def bound(self, z: Array, random: Variates) -> Array:
        return -self.costs.bound(-z, random)

    @property
    def weight(self) -> Array:
        return self.costs.weight

    def moments(self) -> tuple[Array, Array] | None:
        return (moments := self.costs.moments()) and (-moments[0], moments[1])

    def quantile(self, level: Array) -> Array | None:
        return None if (found := self.costs.quantile(1 - level)) is None else -found

    def cdf(self, worth: Array) -> Array | None:
        return None if (found := self.costs.cdf(-worth)) is None else 1 - found

    def own_draws(self) -> Array | None:
        return None if (found := self.costs.own_draws()) is None else -found


@dataclass(frozen=True)
class RewardMoments:
    """Draws of the mean and variance of each arm's rewards, as arms by draws.

    Arms that are alike may share a row.
    """

    mean: Array
    variance: Array
    noise: Array | None = None
    """With a context, the part of the variance that the features do not explain."""
    statistics: Statistics | None = None
    """Of the rewards at whose contexts these are, if that is a sample."""

    @classmethod
    def of(cls, family: Conjugacy, shape: tuple[int, ...], generator: np.random.Generator) -> Self:
        parameters = family.draw(NumpyVariates(generator, shape))
        return cls(family.mean_reward(parameters), np.broadcast_to(family.reward_variance(parameters), shape))


def draws_for_moments(n_arms: int) -> int:
    return int(np.clip(2_000_000 // n_arms, 2, 1024))


def sampled_bound(draw: Callable[[Variates], Array], z: Array, random: Variates) -> Array:
    """`Posterior.bound` from a few draws for each decision, on a further last axis."""
    draws = draw(random.resized((*random.shape, _DRAWS_FOR_A_BOUND)))
    return draws.mean(axis=-1) + z * draws.std(axis=-1)
