"""Weighted posterior draws for each run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.engines.mcmc.target import Target
from probbandit.engines.posterior import Posterior
from probbandit.families import Statistics
from probbandit.variates import Variates


@dataclass(frozen=True)
class Particles:
    positions: NumpyArray
    """Runs by draws by coordinates."""
    table: Any
    log_weights: NumpyArray

    @classmethod
    def of(cls, target: Target, positions: NumpyArray) -> Self:
        return cls(positions, target.table(positions), np.zeros(positions.shape[:2]))

    def with_runs(self, runs: Array, fresh: Self) -> Self:
        """Replace some runs' draws. The arrays are reused, so these must not be used again."""
        n_runs = len(self.log_weights)
        self.positions[runs], self.log_weights[runs] = fresh.positions, fresh.log_weights
        for whole, part in zip(jax.tree.leaves(self.table), jax.tree.leaves(fresh.table), strict=True):
            whole[..., (np.arange(0, whole.shape[-2], n_runs)[:, None] + runs).ravel(), :] = part
        return type(self)(self.positions, self.table, self.log_weights)

    @cached_property
    def shares(self) -> Array:
        """The normalised weights; NaN for a run whose draws have all been ruled out."""
        with np.errstate(invalid="ignore"):
            weights = np.exp(self.log_weights - self.log_weights.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def effective_share(self) -> Array:
        return 1 / (np.vecdot(self.shares, self.shares) * self.shares.shape[1])

    @cached_property
    def cumulative(self) -> Array:
        """The runs' weights end to end, so that one search serves them all."""
        return self.shares.cumsum()


@dataclass(frozen=True)
class ParticlePosterior(Posterior):
    """Its columns are the runs or, if there is one run, any number of decisions or contexts."""

    target: Target
    particles: Particles
    statistics: Statistics
    """By cell."""
    context: Array | None
    arms: Array | None = None
    """Those that it draws, if not all."""

    draws_are_exact = False

    def among(self, arms: Array) -> Self | None:
        return replace(self, arms=arms) if self.target.can_draw_some_arms else None

    def draw(self, random: Variates) -> Array:
        n_runs, n_draws = self.particles.log_weights.shape
        run = np.arange(n_runs).reshape(-1, *[1] * (len(random.shape) - 2))
        place = self.particles.cumulative.searchsorted(run + random.resized(random.shape[1:]).uniform())
        index = np.minimum(np.maximum(place - run * n_draws, 0), n_draws - 1)
        arms = np.arange(self.target.n_arms) if self.arms is None else self.arms
        cell = arms.reshape(-1, *[1] * run.ndim) * n_runs + run
        position = self.particles.positions[run, index]
        given = self.statistics if self.context is None else self.context
        return self.target.draw(
            self.particles.table, given, cell, index, np.moveaxis(position, -1, 0), random
        )

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        return self.draw(random.resized((*random.shape, n_draws)))

    @cached_property
    def weight(self) -> Array:
        count = self.statistics.count.reshape(self.target.n_arms, -1)
        return self.target.weight(self.particles.table, self.particles.shares, count, self.context)

    def own_draws(self) -> Array | None:
        return self.target.own_draws(self.particles.table, self.context)
