"""Counts and durations, whose rate has a gamma prior."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace, record, scipy_special, sqrt
from probbandit.families.base import Estimable, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.shapes import gamma_bound, log_gamma_evidence, log_off_both_ends
from probbandit.families.spread import between_arms, grand_mean
from probbandit.families.statistics import Statistics
from probbandit.families.support import COUNTS, NON_NEGATIVE
from probbandit.variates import Variates


@record
class GammaRate(Estimable):
    """An arm's rate of events is Gamma(shape, rate)."""

    shape: Array
    rate: Array

    @staticmethod
    @abstractmethod
    def events_and_exposure(statistics: Statistics) -> tuple[Array, Array]: ...

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        (shape,) = probe.shapes("gamma")
        prior = cls(shape, 1 / probe.at(gamma=1.0)["rate"])
        return prior, lambda parameters: {"gamma": parameters["rate"] * prior.rate}

    def updated(self, statistics: Statistics) -> Self:
        events, exposure = self.events_and_exposure(statistics)
        return type(self)(self.shape + events, self.rate + exposure)

    def log_evidence(self, statistics: Statistics) -> Array:
        return log_gamma_evidence(self.shape, self.rate, *self.events_and_exposure(statistics))

    def draw(self, random: Variates) -> Parameters:
        return {"rate": random.gamma(self.shape) / self.rate}

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.shape, self.rate)
        return [xp.log(self.shape / self.rate)], [xp.log(self.shape)]

    def log_penalty(self) -> Array:
        return log_off_both_ends(self.shape)


@record
class GammaPoisson(GammaRate):
    """mean ~ Gamma(shape, rate); reward ~ Poisson(mean)."""

    name = "Gamma-Poisson"
    support = COUNTS
    form = Form(
        dist.Poisson,
        {"rate": {monomial(gamma=1)}},
        mean=monomial(gamma=1),
        rule="the rate must be a multiple of the arm's Gamma latent",
    )

    @staticmethod
    def events_and_exposure(statistics: Statistics) -> tuple[Array, Array]:
        return statistics.total, statistics.count

    @property
    def log_base_measure(self) -> Callable[[Array], Array]:
        return lambda rewards: -scipy_special.gammaln(rewards + 1)

    def mean_reward(self, parameters: Parameters) -> Array:
        return parameters["rate"]

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["rate"]

    def moments(self) -> tuple[Array, Array]:
        return self.shape / self.rate, sqrt(self.shape) / self.rate

    def quantile(self, level: Numbers) -> Array:
        return scipy_special.gammaincinv(self.shape, level) / self.rate

    def cdf(self, mean: Array) -> Array:
        return scipy_special.gammainc(self.shape, self.rate * mean.clip(0))

    def bound(self, z: Numbers) -> Array:
        return gamma_bound(self.shape, z) / self.rate

    @property
    def weight(self) -> Array:
        return self.rate

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        noise = grand_mean(statistics)
        mean, spread = between_arms(statistics.count, statistics.mean, noise, regularize=regularize)
        return self.of_numbers(mean**2 / spread, mean / spread)


@record
class GammaExponential(GammaRate):
    """1 / mean ~ Gamma(shape, rate); reward ~ Exponential(1 / mean)."""

    name = "Gamma-Exponential"
    support = NON_NEGATIVE
    form = Form(
        dist.Exponential,
        {"rate": {monomial(gamma=1)}},
        mean=monomial(gamma=-1),
        rule="the rate must be a multiple of the arm's Gamma latent, or of 1 over an InverseGamma one",
    )

    @staticmethod
    def events_and_exposure(statistics: Statistics) -> tuple[Array, Array]:
        return statistics.count, statistics.total

    def mean_reward(self, parameters: Parameters) -> Array:
        return 1 / parameters["rate"]

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["rate"] ** -2

    def moments(self) -> tuple[Array, Array]:
        xp = namespace(self.shape)
        with np.errstate(divide="ignore"):
            mean = self.rate / xp.maximum(self.shape - 1, 0)
            return mean, mean / xp.sqrt(xp.maximum(self.shape - 2, 0))

    def noise(self) -> Array:
        return np.hypot(*self.moments()) ** 2

    def quantile(self, level: Numbers) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self.rate / scipy_special.gammainccinv(self.shape, level)

    def cdf(self, mean: Array) -> Array:
        with np.errstate(divide="ignore"):
            return scipy_special.gammaincc(self.shape, self.rate / np.abs(mean.clip(0)))

    def bound(self, z: Numbers) -> Array:
        return self.rate / gamma_bound(self.shape, -z)

    @property
    def weight(self) -> Array:
        return self.shape

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        noise = grand_mean(statistics) ** 2
        mean, spread = between_arms(statistics.count, statistics.mean, noise, growth=1, regularize=regularize)
        shape = 2 + mean**2 / spread
        return self.of_numbers(shape, mean * (shape - 1))
