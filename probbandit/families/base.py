"""What a conjugate family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, Protocol, Self

import numpy as np

from probbandit.arrays import Array, Numbers
from probbandit.checks import ModelError
from probbandit.families.statistics import Statistics
from probbandit.families.support import Support
from probbandit.variates import Variates

type Monomial = frozenset[tuple[str, float]]
type Parameters = Mapping[str, Array]
"""Each arm's reward distribution, under NumPyro's names: `loc` and `scale`, `probs` or `rate`."""
type Standardise = Callable[[Parameters], dict[str, Array]]
"""The standard variates at which one particular model gives these parameters."""


def monomial(**powers: float) -> Monomial:
    return frozenset(powers.items())


ONE = monomial()


@dataclass(frozen=True)
class Form:
    """How a family looks once every latent is rewritten in standard variates.

    The variates are "normal", unit-rate "gamma", "beta" and "dirichlet", and a second one of a kind is
    numbered, as "beta2". The rewriting makes centred and non-centred, precision and variance, and rate and
    mean spellings all look alike.
    """

    likelihood: type
    """The NumPyro class of the reward."""
    terms: Mapping[str, set[Monomial]]
    """For each parameter of the likelihood, the terms of which it may be a sum."""
    mean: Monomial
    """The term in which the mean reward is affine."""
    rule: str
    """The same in words, for a user whose model comes close."""

    @property
    def variates(self) -> list[str]:
        return sorted({kind for terms in self.terms.values() for term in terms for kind, _ in term})


class Readable(Protocol):
    """A model of a known form, from which a family reads its hyperparameters."""

    def shapes(self, variate: str) -> tuple[Array, ...]:
        """The shape parameters of a standard variate."""

    def at(self, **variates: float) -> Parameters:
        """The reward distribution when each variate has this value on every arm, and any other is 1/2."""

    @property
    def values(self) -> Array | None:
        """The model's `reward_values`."""


def unknown_noise() -> ModelError:
    return ModelError(
        "A log of means and standard errors needs a model with Normal rewards of known noise, such as "
        "pb.models.gaussian(...). If the counts are known, read the log with count=, mean= and sd=."
    )


class Conjugacy(ABC):
    """A prior or posterior for each arm, in closed form. Its arrays have the arms last."""

    __slots__ = ()
    name: ClassVar[str]
    support: ClassVar[Support]
    of_likelihood: ClassVar[frozenset[str]] = frozenset()
    """The hyperparameters that describe the rewards given the arm, and so are no part of its prior."""
    arms_are_independent: ClassVar[bool] = True

    @property
    def log_base_measure(self) -> Callable[[Array], Array] | None:
        """A function for the part of each reward's log likelihood that depends on it alone, if it has one."""
        return None

    def hyperparameters(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def differing_by_arm(self) -> list[str]:
        """The names of the hyperparameters that are not the same for every arm."""
        values = self.hyperparameters().items()
        return [name for name, value in values if not np.allclose(value, value[..., :1], 1e-14, 0)]

    def with_noise(self, reward_sd: Array) -> Self:
        """The same prior, for observations with these known standard errors."""
        raise unknown_noise()

    # Inference

    @abstractmethod
    def updated(self, statistics: Statistics) -> Self: ...

    @abstractmethod
    def log_evidence(self, statistics: Statistics) -> Array:
        """Each arm's log marginal likelihood, less `log_base_measure`."""

    @abstractmethod
    def draw(self, random: Variates) -> Parameters: ...

    @abstractmethod
    def mean_reward(self, parameters: Parameters) -> Array: ...

    @abstractmethod
    def reward_variance(self, parameters: Parameters) -> Array: ...

    def draw_mean(self, random: Variates) -> Array:
        """A draw of the mean reward."""
        return self.mean_reward(self.draw(random))

    # The distribution of the mean reward

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Mean and standard deviation: inf where the integral diverges, NaN where it is undefined."""

    def quantile(self, level: Numbers) -> Array | None:
        """The exact quantile, where one is known."""
        return None

    def cdf(self, mean: Array) -> Array | None:
        """The exact distribution function, where one is known."""
        return None

    @abstractmethod
    def bound(self, z: Numbers) -> Array:
        """Roughly the quantile `z` standard normal deviations out, allowing for skew and heavy tails.

        It is cheap under `jit`, always finite, and at 0 it is the centre of the distribution.
        """

    @property
    @abstractmethod
    def weight(self) -> Array:
        """How many rewards this knowledge of the mean is worth."""


class Family(Conjugacy):
    """A closed form that can be read from a model."""

    __slots__ = ()
    form: ClassVar[Form]

    @classmethod
    @abstractmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]: ...

    def noise(self) -> Array:
        """The expected variance of a reward about its arm's mean."""
        return self.moments()[1] ** 2 * self.weight


class Estimable(Family):
    """A family whose hyperparameters, which are its fields, can be fitted by moments and in closed form."""

    __slots__ = ()

    @classmethod
    def of_numbers(cls, *hyperparameters: Numbers) -> Self:
        """Any of them may be one number for all arms, which broadcasts as an array would."""
        return cls(*hyperparameters)

    @abstractmethod
    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        """The one prior for all arms whose moments match the data's, net of sampling noise."""

    @abstractmethod
    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        """Unit-free, unbounded coordinates: those for the typical arm, and those for how arms differ."""

    @abstractmethod
    def log_penalty(self) -> Array:
        """A weak log prior that keeps a fit away from the edges at which a bandit stops learning."""
