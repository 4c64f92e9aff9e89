"""Normal rewards with known variances: Algorithm 1 of Saha and Kveton."""

import math
from typing import Self

import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace, record, scipy_special, sqrt
from probbandit.families.base import ONE, Estimable, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.spread import between_arms, noise_variance
from probbandit.families.statistics import Statistics
from probbandit.families.support import REAL
from probbandit.variates import Variates

FAR = 2.0**100
"""A normal variate so large that a slope read at it loses no digits to the intercept."""


@record
class Normal(Estimable):
    """mean ~ Normal(mu, sd); reward ~ Normal(mean, reward_sd)."""

    mu: Array
    sd: Array
    reward_sd: Array

    name = "Normal with known variances"
    support = REAL
    of_likelihood = frozenset({"reward_sd"})
    form = Form(
        dist.Normal,
        {"loc": {ONE, monomial(normal=1)}, "scale": {ONE}},
        mean=monomial(normal=1),
        rule="the reward's mean must be linear in the arm's Normal latent, and its scale a constant",
    )

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        centre = probe.at(normal=0.0)
        slope = (probe.at(normal=FAR)["loc"] - centre["loc"]) / FAR
        prior = cls(centre["loc"], abs(slope), centre["scale"])
        return prior, lambda parameters: {"normal": (parameters["loc"] - prior.mu) / slope}

    def with_noise(self, reward_sd: Array) -> Self:
        return type(self)(self.mu, self.sd, reward_sd)

    def updated(self, statistics: Statistics) -> Self:
        gain = statistics.count / self.weight
        surprise, share = statistics.mean - self.mu, gain / (1 + gain)
        mu = self.mu + surprise * share
        return type(self)(mu, self.sd / sqrt(1 + gain), self.reward_sd)

    def log_evidence(self, statistics: Statistics) -> Array:
        xp = namespace(self.mu, self.sd, self.reward_sd)
        count, gain = statistics.count, statistics.count / self.weight
        misfit = statistics.m2 + count * (statistics.mean - self.mu) ** 2 / (1 + gain)
        variance = self.reward_sd**2
        return -(count * xp.log(2 * math.pi * variance) + xp.log1p(gain) + misfit / variance) / 2

    def draw(self, random: Variates) -> Parameters:
        return {"loc": self.mu + self.sd * random.normal(), "scale": self.reward_sd}

    def mean_reward(self, parameters: Parameters) -> Array:
        return parameters["loc"]

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["scale"] ** 2

    def moments(self) -> tuple[Array, Array]:
        return self.mu, self.sd

    def quantile(self, level: Numbers) -> Array:
        return self.bound(scipy_special.ndtri(level))

    def cdf(self, mean: Array) -> Array:
        return scipy_special.ndtr((mean - self.mu) / self.sd)

    def bound(self, z: Numbers) -> Array:
        return self.mu + self.sd * z

    @property
    def weight(self) -> Array:
        return (self.reward_sd / self.sd) ** 2

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        mu, spread = between_arms(statistics.count, statistics.mean, self.reward_sd**2, regularize=regularize)
        return self.of_numbers(mu, spread**0.5, noise_variance(statistics) ** 0.5)

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.sd, self.reward_sd)
        return [self.mu / unit, xp.log(self.reward_sd)], [xp.log(self.sd)]

    def log_penalty(self) -> Array:
        xp = namespace(self.sd, self.reward_sd)
        return xp.log(self.sd) - xp.log1p(1 / self.weight) / 2
