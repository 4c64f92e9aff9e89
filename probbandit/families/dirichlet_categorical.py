"""Rewards from a short list of values, such as stars."""

from typing import Self

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace, record
from probbandit.families.base import Estimable, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.shapes import log_off_both_ends, log_rising
from probbandit.families.spread import between_arms, concentration
from probbandit.families.statistics import Statistics
from probbandit.families.support import REAL
from probbandit.variates import Variates


@record
class DirichletCategorical(Estimable):
    """probs ~ Dirichlet(concentration); reward = values[Categorical(probs)]. Categories come first."""

    concentration: Array
    values: Array

    name = "Dirichlet-Categorical"
    support = REAL  # The list of values narrows it.
    form = Form(
        dist.CategoricalProbs,
        {"probs": {monomial(dirichlet=1)}},
        mean=monomial(dirichlet=1),
        rule="the probabilities must be the arm's Dirichlet latent itself",
    )

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        (prior,) = probe.shapes("dirichlet")
        assert probe.values is not None
        values = np.broadcast_to(probe.values[:, None], prior.shape)
        return cls(prior, values), lambda parameters: {"dirichlet": parameters["probs"]}

    def updated(self, statistics: Statistics) -> Self:
        assert statistics.category_counts is not None
        return type(self)(self.concentration + statistics.category_counts, self.values)

    def log_evidence(self, statistics: Statistics) -> Array:
        assert statistics.category_counts is not None
        each = log_rising(self.concentration, statistics.category_counts).sum(axis=0)
        return each - log_rising(self.weight, statistics.count)

    def draw(self, random: Variates) -> Parameters:
        return {"probs": random.dirichlet(self.concentration)}

    def mean_reward(self, parameters: Parameters) -> Array:
        return (parameters["probs"] * self.values).sum(axis=0)

    def reward_variance(self, parameters: Parameters) -> Array:
        return (parameters["probs"] * (self.values - self.mean_reward(parameters)) ** 2).sum(axis=0)

    def moments(self) -> tuple[Array, Array]:
        share = self.concentration / self.weight
        mean = self.mean_reward({"probs": share})
        variance = (share * (self.values - mean) ** 2).sum(axis=0) / (self.weight + 1)
        return mean, namespace(variance).sqrt(variance)

    def bound(self, z: Numbers) -> Array:
        mean, sd = self.moments()
        return namespace(mean, z).clip(mean + sd * z, self.values.min(axis=0), self.values.max(axis=0))

    @property
    def weight(self) -> Array:
        return self.concentration.sum(axis=0)

    def moment_estimate(self, statistics: Statistics, regularize: bool) -> Self:
        assert statistics.category_counts is not None
        count = statistics.count
        # A value that was never seen counts as half a reward, so that it stays possible.
        shares, spreads = np.full(len(self.values), 0.5 / count.sum()), np.zeros(len(self.values))
        for category, tally in enumerate(statistics.category_counts):
            if share := tally.sum() / count.sum():
                shares[category], spreads[category] = between_arms(
                    count, tally / np.maximum(count, 1), share * (1 - share), growth=-1, regularize=regularize
                )
        shares /= shares.sum()
        total = concentration(spreads.sum() / (shares * (1 - shares)).sum(), count.sum())
        return type(self)(total * shares[:, None], self.values)

    def coordinates(self, unit: float) -> tuple[list[Array], list[Array]]:
        xp = namespace(self.concentration)
        return list(xp.log(self.concentration / self.weight)), [xp.log(self.weight)]

    def log_penalty(self) -> Array:
        xp = namespace(self.concentration)
        return xp.log(self.concentration / self.weight).sum(axis=0) / 2 + log_off_both_ends(self.weight)
