"""The exact engine: a conjugate prior, updated in closed form."""

from typing import Self

import jax
import numpy as np

from probbandit.arrays import Array, as_columns, differs_by_arm, namespace, record
from probbandit.engines.base import RewardMoments, draws_for_moments, sampled_bound
from probbandit.families import Conjugacy, Statistics
from probbandit.structure import AffineWorth, Worth
from probbandit.variates import Variates


@record
class ExactPosterior:
    family: Conjugacy
    worth: Worth

    draws_are_exact = True

    def of_arms(self, arms: Array) -> Self | None:
        return self.among(arms) if self.family.arms_are_independent else None

    def among(self, arms: Array) -> Self | None:
        return (
            jax.tree.map(lambda leaf: leaf[..., arms], self) if isinstance(self.worth, AffineWorth) else None
        )

    def in_columns(self) -> Self:
        worth = as_columns(self.worth) if isinstance(self.worth, AffineWorth) else self.worth
        return type(self)(as_columns(self.family), worth)

    def own_draws(self) -> None:
        return None

    def draw(self, random: Variates) -> Array:
        return self.worth.draw(self.family, random)

    def bound(self, z: Array, random: Variates) -> Array:
        if isinstance(self.worth, AffineWorth):
            slope = self.worth.slope
            return self.worth.of(self.family.bound(z * namespace(slope).sign(slope)))
        return sampled_bound(self.in_columns().draw, z, random)

    @property
    def weight(self) -> Array:
        return self.family.weight

    def moments(self) -> tuple[Array, Array] | None:
        if not isinstance(self.worth, AffineWorth):
            return None
        # An arm of fixed worth has its moments even if its mean reward has none.
        mean, sd = (np.where(self.worth.slope == 0, 0.0, moment) for moment in self.family.moments())
        return self.worth.of(mean), abs(self.worth.slope) * sd

    def quantile(self, level: Array) -> Array | None:
        if not isinstance(self.worth, AffineWorth):
            return None
        mean = self.family.quantile(np.where(self.worth.slope < 0, 1 - level, level))
        return None if mean is None else self.worth.of(np.where(self.worth.slope == 0, 0.0, mean))

    def cdf(self, worth: Array) -> Array | None:
        if not isinstance(self.worth, AffineWorth) or not self.worth.slope.all():
            return None
        below = self.family.cdf((worth - self.worth.intercept) / self.worth.slope)
        return None if below is None else np.where(self.worth.slope > 0, below, 1 - below)


@record
class ExactEngine:
    prior: Conjugacy
    worth: Worth

    name = "exact"

    def posterior(self, statistics: Statistics, context: None = None) -> ExactPosterior:
        return ExactPosterior(self.prior.updated(statistics), self.worth)

    def tells_arms_apart(self) -> bool:
        return differs_by_arm(self)

    def for_arms(self, n_arms: int) -> Self:
        """This many like the first."""
        return jax.tree.map(lambda leaf: leaf[..., :1].repeat(n_arms, -1), self)  # type: ignore[no-any-return]

    def prior_moments(self, generator: np.random.Generator) -> RewardMoments:
        prior = (
            self.prior
            if self.prior.differing_by_arm()
            else jax.tree.map(lambda leaf: leaf[..., :1], self.prior)
        )
        n_arms = len(prior.weight)
        return RewardMoments.of(as_columns(prior), (n_arms, draws_for_moments(n_arms)), generator)

    def reward_moments(
        self, statistics: Statistics, of_prior: bool, generator: np.random.Generator
    ) -> RewardMoments:
        family = self.prior if of_prior else self.prior.updated(statistics)
        return ExactEngine(family, self.worth).prior_moments(generator)
