"""Rewards of 0 or 1."""

from typing import Self

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace, record, scipy_special, sqrt
from probbandit.families.base import ONE, Estimable, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.shapes import gamma_bound, log_off_both_ends, log_rising
from probbandit.families.spread import between_arms, concentration, grand_mean
from probbandit.families.statistics import Statistics
from probbandit.families.support import BINARY
from probbandit.variates import Variates


@record
class BetaBernoulli(Estimable):
    """rate ~ Beta(alpha, beta); reward ~ Bernoulli(rate)."""

    alpha: Array
    beta: Array

    name = "Beta-Bernoulli"
    support = BINARY
    form = Form(
        dist.BernoulliProbs,
        {"probs": {ONE, monomial(beta=1)}},
        mean=monomial(beta=1),
        rule="the probability must be the arm's Beta latent, or 1 minus it",
    )

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        first, second = probe.shapes("beta")
        flipped = probe.at(beta=0.25)["probs"] > 0.5

        def either(usual: Array, otherwise: Array) -> Array:
            return namespace(flipped, usual, otherwise).where(flipped, otherwise, usual)

        prior = cls(either(first, second), either(second, first))
        return prior, lambda parameters: {"beta": either(parameters["probs"], 1 - parameters["probs"])}

    def updated(self, statistics: Statistics) -> Self:
        count, mean = statistics.count, statistics.mean
        return type(self)(self.alpha + count * mean, self.beta + count * (1 - mean))

    def log_evidence(self, statistics: Statistics) -> Array:
        count, successes = statistics.count, statistics.total
        xp = namespace(self.alpha, self.beta, count)
        axes = (1,) * max(np.ndim(self.weight), np.ndim(count))

        def stacked(*parts: Array) -> Array:
            shape = np.broadcast_shapes(axes, *map(np.shape, parts))
            return xp.stack([xp.broadcast_to(part, shape) for part in parts])

        # One call for all three compiles to far less. A prior that the arms share stays one column.
        prior = stacked(self.alpha, self.beta, self.weight)
        hits, misses, both = log_rising(prior, stacked(successes, count - successes, count))
        evidence: Array = hits + misses - both
        return evidence

    def draw(self, random: Variates) -> Parameters:
        return {"probs": self.draw_mean(random)}

    def mean_reward(self, parameters: Parameters) -> Array:
        return parameters["probs"]

    def draw_mean(self, random: Variates) -> Array:
        return random.beta(self.alpha, self.beta)

    def reward_variance(self, parameters: Parameters) -> Array:
        return parameters["probs"] * (1 - parameters["probs"])

    def moments(self) -> tuple[Array, Array]:
        return self.alpha / self.weight, sqrt(self.alpha * self.beta / (self.weight + 1)) / self.weight

    def quantile(self, level: Numbers) -> Array:
        return scipy_special.betaincinv(self.alpha, self.beta, level)

    def cdf(self, mean: Array) -> Array:
        return scipy_special.betainc(self.alpha, self.beta, mean.clip(0, 1))

    def bound(self, z: Numbers) -> Array:
        # A beta variate is a ratio of gammas; each takes its share of the deviation.
        xp = namespace(self.alpha, z)
        successes = gamma_bound(self.alpha, z * xp.sqrt(self.beta / self.weight))
        failures = gamma_bound(self.beta, -z * xp.sqrt(self.alpha / self.weight))
        return successes / (successes + failures)

    @property
    def weight(self) -> Array:
        return self.alpha + self.beta

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        rate, count = grand_mean(statistics), statistics.count
        noise = rate * (1 - rate)
        rate, spread = between_arms(count, statistics.mean, noise, growth=-1, regularize=regularize)
        total = concentration(spread / (rate * (1 - rate)), count.sum())
        return self.of_numbers(rate * total, (1 - rate) * total)

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.alpha, self.beta)
        return [xp.log(self.alpha / self.beta)], [xp.log(self.weight)]

    def log_penalty(self) -> Array:
        xp = namespace(self.alpha, self.beta)
        return xp.log(self.alpha * self.beta / self.weight**2) / 2 + log_off_both_ends(self.weight)
