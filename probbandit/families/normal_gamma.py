"""Normal rewards with an unknown variance for each arm: VarTS, Algorithm 2 of Saha and Kveton."""

import math
from typing import Self

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace, record, scipy_special, sqrt
from probbandit.families.base import ONE, Estimable, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.normal import FAR
from probbandit.families.shapes import log_gamma_evidence, log_off_both_ends, student_t_bound
from probbandit.families.spread import BOUNDARY, between_arms, noise_variance
from probbandit.families.statistics import Statistics
from probbandit.families.support import REAL
from probbandit.variates import Variates


@record
class NormalGamma(Estimable):
    """precision ~ Gamma(alpha, rate=beta); mean ~ Normal(mu, (kappa * precision) ** -0.5)."""

    mu: Array
    kappa: Array
    alpha: Array
    beta: Array

    name = "Normal-Gamma"
    support = REAL
    form = Form(
        dist.Normal,
        {"loc": {ONE, monomial(normal=1, gamma=-0.5)}, "scale": {monomial(gamma=-0.5)}},
        mean=monomial(normal=1, gamma=-0.5),
        rule="the scales of the reward and of the mean's prior must both be multiples of precision ** -0.5",
    )

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        centre = probe.at(normal=0.0, gamma=1.0)
        mu, scale = centre["loc"], centre["scale"]
        slope = (probe.at(normal=FAR, gamma=1.0)["loc"] - mu) / FAR

        def standardise(parameters: Parameters) -> dict[str, Array]:
            root = scale / parameters["scale"]
            return {"normal": (parameters["loc"] - mu) / slope * root, "gamma": root**2}

        (alpha,) = probe.shapes("gamma")
        return cls(mu, (scale / slope) ** 2, alpha, scale**2), standardise

    @classmethod
    def with_moments(cls, mean: Numbers, spread: Numbers, noise: Numbers, noise_spread: Numbers) -> Self:
        """From the mean and variance of an arm's mean, and the mean and variance of its reward variance.

        Saha and Kveton match the moments of the precision, which may not exist; these are the variance's.
        """
        alpha = 2 + 1 / np.maximum(noise_spread / noise / noise, BOUNDARY)
        least_spread = BOUNDARY**2 * noise
        kappa = noise / np.maximum(spread, least_spread)
        return cls.of_numbers(mean, kappa, alpha, noise * (alpha - 1))

    def updated(self, statistics: Statistics) -> Self:
        count = statistics.count
        kappa = self.kappa + count
        gap = statistics.mean - self.mu
        shift = gap * (count / kappa)
        beta = self.beta + 0.5 * (statistics.m2 + self.kappa * gap * shift)
        return type(self)(self.mu + shift, kappa, self.alpha + 0.5 * count, beta)

    def log_evidence(self, statistics: Statistics) -> Array:
        xp = namespace(self.mu, self.kappa, self.alpha, self.beta)
        count, gain = statistics.count, statistics.count / self.kappa
        misfit = statistics.m2 + count * (statistics.mean - self.mu) ** 2 / (1 + gain)
        constant = (count * math.log(2 * math.pi) + xp.log1p(gain)) / 2
        return log_gamma_evidence(self.alpha, self.beta, count / 2, misfit / 2) - constant

    def draw(self, random: Variates) -> Parameters:
        scale = sqrt(self.beta) / sqrt(random.gamma(self.alpha))
        return {"loc": self.mu + scale / sqrt(self.kappa) * random.normal(), "scale": scale}

    def mean_reward(self, parameters: Parameters) -> Array:
        return parameters["loc"]

    def _scale(self) -> Array:
        """The scale of the mean's Student-t marginal."""
        return sqrt(self.beta / (self.alpha * self.kappa))

    def draw_mean(self, random: Variates) -> Array:
        return self.mu + self._scale() * random.student_t(2.0 * self.alpha)

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["scale"] ** 2

    def moments(self) -> tuple[Array, Array]:
        xp = namespace(self.mu, self.kappa, self.alpha, self.beta)
        with np.errstate(divide="ignore"):
            sd = xp.sqrt(self.beta / (self.kappa * xp.maximum(self.alpha - 1, 0)))
        defined = self.alpha > 0.5
        return xp.where(defined, self.mu, np.nan), xp.where(defined, sd, np.nan)

    def quantile(self, level: Numbers) -> Array:
        return self.mu + self._scale() * scipy_special.stdtrit(2 * self.alpha, level)

    def cdf(self, mean: Array) -> Array:
        return scipy_special.stdtr(2 * self.alpha, (mean - self.mu) / self._scale())

    def bound(self, z: Numbers) -> Array:
        return self.mu + self._scale() * student_t_bound(2 * self.alpha, z)

    @property
    def weight(self) -> Array:
        return self.kappa

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        noise = noise_variance(statistics)
        mu, spread = between_arms(statistics.count, statistics.mean, noise, regularize=regularize)
        degrees = np.maximum(statistics.count - 1, 0)
        if statistics.m2.sum() == 0:
            return self.with_moments(mu, spread, noise, noise**2)
        # For a chi-squared sum of squares S on d degrees, S**2 / (d (d + 2)) estimates sigma**4 unbiased.
        relative = ((statistics.m2 / noise) ** 2 / (degrees + 2)).sum() / degrees.sum() - 1
        if regularize:
            relative = max(relative, (2 / (degrees**2).sum()) ** 0.5)
        return self.with_moments(mu, spread, noise, relative * noise**2)

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.kappa, self.alpha, self.beta)
        typical = [self.mu / unit, xp.log(self.beta / self.alpha) / 2]
        return typical, [xp.log(self._scale()), xp.log(self.alpha)]

    def log_penalty(self) -> Array:
        xp = namespace(self.kappa, self.alpha, self.beta)
        return xp.log(self._scale()) - xp.log1p(1 / self.kappa) / 2 + 2 * log_off_both_ends(self.alpha)
