"""What the sampled engines differ in.

An engine serves many runs at once, of which a live bandit has one. A cell is one arm of one run,
numbered `arm * n_runs + run`. A table describes each draw in a pool, as arrays that end in cells by
draws; an array that the arms share has one cell a run.
"""

from abc import ABC, abstractmethod
from typing import Any, Protocol, Self, TypeAlias

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.engines.base import RewardMoments, draws_for_moments
from probbandit.engines.mcmc.nuts import Density
from probbandit.families import Categories, Statistics
from probbandit.families.support import Support
from probbandit.structure import BoundModel, Coordinates, Program, map_draws, tells_arms_apart
from probbandit.variates import Variates

MAX_COORDINATES = 20_000

Held: TypeAlias = Statistics | tuple[Array, Array, Array]
"""Rewards as the likelihood sees them: their statistics; or cells, rewards and counts."""


class Observations(Protocol):
    """Rewards by cell, as little of them as the likelihood needs. Adding gives a new object."""

    def added(self, cell: Array, reward: Array, count: Array | None = None) -> Self: ...

    def discounted(self, kept: float) -> Self:
        """With every reward counting for this share of what it did."""

    def held(self) -> Held: ...

    def repeated(self, n_runs: int) -> Self:
        """One run's rewards, for each of many."""

    def for_runs(self, runs: Array) -> Any:
        """The data that the density takes, with these runs on the first axis."""


class Target(ABC):
    name: str
    support: Support
    density: Density
    keeps_statistics = True
    """As opposed to rows."""
    can_draw_some_arms = False
    """Afresh, and without drawing the others."""
    needs_each_reward = False
    """Whether the likelihood needs more than each arm's count, mean and variance."""

    def __init__(
        self,
        bound: BoundModel,
        coordinates: Coordinates,
        program: Program,
        generator: np.random.Generator,
    ) -> None:
        """`program` takes a position to its log prior density and its part of a table."""
        self._bound, self._program = bound, program
        self.n_arms, self.sites = bound.n_arms, coordinates.sites
        self.arm_of_coordinate = coordinates.arms
        self.has_expected_reward = bound.reference.expected_reward is not None
        if len(self.sites) > MAX_COORDINATES:
            raise ModelError(
                f"NUTS would have {len(self.sites):,} values to sample, and the limit is {MAX_COORDINATES:,}."
            )
        self.prior_positions, self.can_draw_prior = coordinates.prior_draws(generator)
        self._middle = np.nan_to_num(np.median(self.prior_positions[:1024], axis=0), posinf=0, neginf=0)
        log_prior = map_draws(program, self.prior_positions[:1024].T)[0]
        if not np.isfinite(log_prior).any():
            raise ModelError(
                "The model's log density is not finite at any draw from its prior, so NUTS cannot start."
            )

    @property
    def categories(self) -> Categories | None:
        """Of the rewards as they are `observed`."""
        n_values = self._bound.reference.n_categories
        return Categories.of(self.support, np.arange(n_values) if n_values else None)

    def table(self, positions: Array) -> Any:
        """From positions as runs by draws by coordinates."""
        _, n_draws, size = positions.shape
        table = map_draws(self._program, positions.reshape(-1, size).T)[1]
        return jax.tree.map(lambda leaf: np.array(leaf).reshape(*leaf.shape[:-2], -1, n_draws), table)

    def scaled(self, positions: Array, factor: Array) -> Array:
        """Positions moved towards the middle of the prior, or away from it."""
        return self._middle + (positions - self._middle) * factor

    def tells_arms_apart(self) -> bool:
        return tells_arms_apart(self._bound)

    def observed(self, arm: Array, reward: Array, context: Array | None = None) -> tuple[Array, Array]:
        """Each reward or category as the likelihood sees it, after any context, and whether it may be."""
        return reward, np.True_

    def prior_moments(self, generator: np.random.Generator, held: Held | None = None) -> RewardMoments:
        """NaN if the prior cannot be drawn. `held` is for the contexts that it has."""
        if not self.can_draw_prior:
            return RewardMoments(np.full((1, 1), np.nan), np.full((1, 1), np.nan))
        table = self.table(self.prior_positions[None, : draws_for_moments(self.n_arms)])
        return self.reward_moments(table, held, generator)

    @abstractmethod
    def reward_moments(self, table: Any, held: Held | None, generator: np.random.Generator) -> RewardMoments:
        """Under a table's draws, and given any rewards that the table does not reflect."""

    @abstractmethod
    def no_observations(self) -> Observations: ...

    @abstractmethod
    def log_likelihood(self, table: Any, before: Any, cell: Array, reward: Array) -> tuple[Array, Array]:
        """What new rewards add to each draw's log weight: cells, and a row of additions for each."""

    @abstractmethod
    def draw(
        self, table: Any, observations: Any, cell: Array, index: Array, position: Array, random: Variates
    ) -> Array:
        """Worth for these cells under the pool's draws at `index`, whose positions have coordinates first."""

    @abstractmethod
    def weight(self, table: Any, cell: Array, shares: Array, statistics: Statistics) -> Array:
        """How many rewards the knowledge of each arm is worth. `cell` is arms by runs."""

    def log_likelihood_elsewhere(self, arm: Array, reward: Array) -> Array | None:
        """Rows by draws from the prior, which stand for modes that the chains are not in."""
        return None

    def own_draws(self, table: Any) -> Array | None:
        """One run's worth as draws by arms, if the pool's draws are all that there is to it."""
        return None


def at_cells(table: Any, cell: Array, index: Any = slice(None)) -> Any:
    return jax.tree.map(lambda leaf: leaf[..., cell % leaf.shape[-2], index], table)
