"""What policies and summaries may ask of a posterior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from probbandit.arrays import Array, Numbers, namespace
from probbandit.checks import ModelError
from probbandit.engines.unshared import mean_and_own_variance, weight_of
from probbandit.families import Conjugacy, Statistics
from probbandit.structure import BoundModel
from probbandit.variates import NumpyVariates, Variates

DRAWS_FOR_A_BOUND = 64
_DRAWS_FOR_COVARIANCES = 256
LEAST_RETAINED = 0.9
"""Under forgetting, a fit is made again when less than this is left of what it was given."""
_TRANSFORMED = (
    "the mean of the transformed reward that the model observes. That is not in the rewards' units, and may "
    "rank the arms otherwise than their mean rewards do. To say what they are worth, add an "
    '"expected_reward" site'
)


class Posterior(ABC):
    """Of every arm's worth. Only `draw` is required; whatever else it knows makes reports exact or faster."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Draws of another shape would broadcast, and give wrong answers in silence."""
        if not cls.__module__.startswith("probbandit.") and (draw := vars(cls).get("draw")):

            def checked(self: Posterior, random: Variates) -> Array:
                if np.shape(draws := draw(self, random)) != random.shape or np.isnan(draws).any():
                    fault = "NaN" if np.shape(draws) == random.shape else f"the shape {np.shape(draws)}"
                    raise ModelError(
                        f"{cls.__name__}.draw gave {fault}. It must give numbers of random.shape, "
                        f"{random.shape}."
                    )
                return np.asarray(draws)

            cls.draw = checked  # type: ignore[method-assign]

    @abstractmethod
    def draw(self, random: Variates) -> Array:
        """Joint draws, of shape `random.shape`, which is arms by decisions."""

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        """As that many calls of `draw`, on a further last axis."""
        return np.stack([self.draw(random) for _ in range(n_draws)], axis=-1)

    def bound(self, z: Numbers, random: Variates) -> Array:
        """Roughly the quantile `z` standard normal deviations out; at 0, the centre."""
        return bound_of(self.many_draws(DRAWS_FOR_A_BOUND, random), z)

    @property
    def weight(self) -> Array:
        """How many rewards the knowledge of each arm is worth, the prior included."""
        raise NotImplementedError(f"{type(self).__name__} has no `weight`, which this policy needs.")

    def unshared(self, count: Array, random: Variates) -> Posterior:
        """The arms without the uncertainty that they share, on any scale that ranks them as worth does."""
        draws = self.many_draws(_DRAWS_FOR_COVARIANCES, random)
        return IndependentNormals(*mean_and_own_variance(draws, count), count)

    def moments(self) -> tuple[Array, Array] | None:
        """The exact mean and standard deviation, where they are known."""
        return None

    def quantile(self, level: Numbers) -> Array | None:
        """The exact quantile, where it is known."""
        return None

    def cdf(self, worth: Array) -> Array | None:
        """The exact distribution function, where it is known."""
        return None

    @property
    def draws_are_exact(self) -> bool:
        """As opposed to taken from particles, whose error more draws do not lessen."""
        return True

    def own_draws(self) -> Array | None:
        """Draws by arms, if the posterior is known only through these."""
        return None

    def of_arms(self, arms: Array) -> Posterior | None:
        """The arms at these indices, if they are independent of the others."""
        return None

    def among(self, arms: Array) -> Posterior | None:
        """The same for joint draws, if those of some arms can be made without the others'."""
        return None

    def in_columns(self) -> Posterior:
        """The same, ready to `draw`, if its arrays have no axis of decisions yet."""
        return self

    def first_column(self) -> Posterior | None:
        """Undoes `in_columns`, if that is worth it for the sake of `cdf`."""
        return None


def bound_of(draws: Array, z: Numbers) -> Array:
    """`Posterior.bound` from a few draws for each decision, on a further last axis."""
    return draws.mean(axis=-1) + z * draws.std(axis=-1)


@dataclass(frozen=True)
class IndependentNormals(Posterior):
    mean: Array
    variance: Array
    count: Array
    """Of each arm's rewards."""

    def draw(self, random: Variates) -> Array:
        return self.bound(random.normal(), random)

    def bound(self, z: Numbers, random: Variates) -> Array:
        sd = namespace(self.variance).sqrt(self.variance)
        return self.mean + z * sd

    @cached_property
    def weight(self) -> Array:
        return weight_of(self.variance, self.count)

    def unshared(self, count: Array, random: Variates) -> Posterior:
        return self


@dataclass(frozen=True)
class Negated(Posterior):
    """A posterior of costs as one of gains, so that whatever seeks the most finds the least."""

    costs: Posterior

    def draw(self, random: Variates) -> Array:
        return -self.costs.draw(random)

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        return -self.costs.many_draws(n_draws, random)

    def bound(self, z: Numbers, random: Variates) -> Array:
        return -self.costs.bound(-z, random)

    @property
    def weight(self) -> Array:
        return self.costs.weight

    def unshared(self, count: Array, random: Variates) -> Posterior:
        return Negated(self.costs.unshared(count, random))

    def moments(self) -> tuple[Array, Array] | None:
        return (moments := self.costs.moments()) and (-moments[0], moments[1])

    def quantile(self, level: Numbers) -> Array | None:
        return None if (found := self.costs.quantile(1 - level)) is None else -found

    def cdf(self, worth: Array) -> Array | None:
        return None if (found := self.costs.cdf(-worth)) is None else 1 - found

    @property
    def draws_are_exact(self) -> bool:
        return self.costs.draws_are_exact

    def of_arms(self, arms: Array) -> Posterior | None:
        return (some := self.costs.of_arms(arms)) and Negated(some)

    def in_columns(self) -> Posterior:
        return Negated(self.costs.in_columns())

    def first_column(self) -> Posterior | None:
        return (column := self.costs.first_column()) and Negated(column)


@dataclass(frozen=True)
class RewardMoments:
    """Draws of the mean and variance of a reward, as arms by draws. Arms that are alike may share a row."""

    mean: Array
    variance: Array
    noise: Array | None = None
    """With a context, the part of the variance that the features do not explain."""
    statistics: Statistics | None = None
    """Of the rewards at whose contexts these are, if that is a sample."""
    outcome: str = "reward"
    has_light_tails: bool | None = None
    """If that differs by outcome."""

    @classmethod
    def of(cls, family: Conjugacy, shape: tuple[int, ...], generator: np.random.Generator) -> Self:
        parameters = family.draw(NumpyVariates(generator, shape))
        return cls(family.mean_reward(parameters), np.broadcast_to(family.reward_variance(parameters), shape))


def draws_for_moments(n_arms: int) -> int:
    return int(np.clip(2_000_000 // n_arms, 2, 1024))


def describe_model_worth(bound: BoundModel) -> str:
    worth = "the mean reward" if bound.observes_reward_itself else _TRANSFORMED
    worth = worth if bound.reference.expected_reward is None else '"expected_reward"'
    return f"Worth: {worth}."
