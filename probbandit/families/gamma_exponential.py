"""Rewards that are durations."""

from typing import Self

import numpy as np
import numpyro.distributions as dist
import scipy.special

from probbandit.arrays import Array, namespace, record
from probbandit.families.base import Form, Parameters, monomial
from probbandit.families.gamma_rate import GammaRate
from probbandit.families.shapes import gamma_bound
from probbandit.families.spread import between_arms, grand_mean
from probbandit.families.statistics import Statistics
from probbandit.families.support import NON_NEGATIVE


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

    def quantile(self, level: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self.rate / scipy.special.gammainccinv(self.shape, level)

    def cdf(self, mean: Array) -> Array:
        with np.errstate(divide="ignore"):
            return scipy.special.gammaincc(self.shape, self.rate / abs(mean.clip(0)))

    def bound(self, z: Array) -> Array:
        return self.rate / gamma_bound(self.shape, -z)

    @property
    def weight(self) -> Array:
        return self.shape

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        noise = grand_mean(statistics) ** 2
        mean, spread = between_arms(statistics.count, statistics.mean, noise, growth=1, regularize=regularize)
        shape = 2 + mean**2 / spread
        return type(self)(shape, mean * (shape - 1))
