"""Weighted posterior draws for each run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.engines.base import sampled_bound
from probbandit.engines.mcmc.target import Observations, Target
from probbandit.families import Statistics
from probbandit.variates import Variates


@dataclass(frozen=True)
class Particles:
    positions: Array
    """Runs by draws by coordinates."""
    table: Any
    log_weights: Array

    @classmethod
    def of(cls, target: Target, positions: Array) -> Self:
        return cls(positions, target.table(positions), np.zeros(positions.shape[:2]))

    def with_runs(self, runs: Array, fresh: Self) -> Self:
        """Replace some runs' draws. The arrays are reused, so this pool must not be used again."""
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
class ParticlePosterior:
    """A `Posterior` whose columns are the runs or, if there is one run, any number of decisions."""

    target: Target
    particles: Particles
    observations: Observations
    statistics: Statistics

    arms: Array | None = field(default=None, kw_only=True)
    """Those that it draws, if not all."""

    draws_are_exact = False

    def of_arms(self, arms: Array) -> None:
        return None

    def among(self, arms: Array) -> Self | None:
        return replace(self, arms=arms) if self.target.can_draw_some_arms else None

    def in_columns(self) -> Self:
        return self

    def picks(self, random: Variates) -> tuple[Array, Array]:
        """The run, and the index in its pool, of each joint draw."""
        n_runs, n_draws = self.particles.log_weights.shape
        run = np.arange(n_runs).reshape(-1, *[1] * (len(random.shape) - 2))
        place = self.particles.cumulative.searchsorted(run + random.resized(random.shape[1:]).uniform())
        return run, np.minimum(np.maximum(place - run * n_draws, 0), n_draws - 1)

    def draw(self, random: Variates) -> Array:
        run, index = self.picks(random)
        arms = np.arange(self.target.n_arms) if self.arms is None else self.arms
        cell = arms.reshape(-1, *[1] * run.ndim) * len(run) + run
        position = self.particles.positions.transpose(2, 0, 1)[:, run, index]
        return self.target.draw(self.particles.table, self.observations, cell, index, position, random)

    def bound(self, z: Array, random: Variates) -> Array:
        return sampled_bound(self.draw, z, random)

    @cached_property
    def weight(self) -> Array:
        cell = np.arange(self.target.n_arms * len(self.particles.shares)).reshape(self.target.n_arms, -1)
        return self.target.weight(self.particles.table, cell, self.particles.shares, self.statistics)

    def moments(self) -> None:
        return None

    def quantile(self, level: Array) -> None:
        return None

    def cdf(self, worth: Array) -> None:
        return None

    def own_draws(self) -> Array | None:
        return self.target.own_draws(self.particles.table)
