"""Rewards that are counts."""

from typing import Self

import numpyro.distributions as dist
import scipy.special

from probbandit.arrays import Array, record, sqrt
from probbandit.families.base import Form, Parameters, monomial
from probbandit.families.gamma_rate import GammaRate
from probbandit.families.shapes import gamma_bound
from probbandit.families.spread import between_arms, grand_mean
from probbandit.families.statistics import Statistics
from probbandit.families.support import COUNTS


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

    @staticmethod
    def log_base_measure(rewards: Array) -> Array:
        return -scipy.special.gammaln(rewards + 1)

    def mean_reward(self, parameters: Parameters) -> Array:
        return parameters["rate"]

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["rate"]

    def moments(self) -> tuple[Array, Array]:
        return self.shape / self.rate, sqrt(self.shape) / self.rate

    def quantile(self, level: Array) -> Array:
        return scipy.special.gammaincinv(self.shape, level) / self.rate

    def cdf(self, mean: Array) -> Array:
        return scipy.special.gammainc(self.shape, self.rate * mean.clip(0))

    def bound(self, z: Array) -> Array:
        return gamma_bound(self.shape, z) / self.rate

    @property
    def weight(self) -> Array:
        return self.rate

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        noise = grand_mean(statistics)
        mean, spread = between_arms(statistics.count, statistics.mean, noise, regularize=regularize)
        return type(self)(mean**2 / spread, mean / spread)
