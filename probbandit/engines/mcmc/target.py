"""What the engines that run NUTS differ in.

A table describes each particle, as arrays that end in cells by particles. An array that the arms share has
one cell a run.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.mcmc.enumeration import Enumerated
from probbandit.engines.mcmc.nuts import Density
from probbandit.engines.observations import Detail, Observations
from probbandit.engines.posterior import RewardMoments
from probbandit.families import Rewards, Statistics
from probbandit.logs import Rows
from probbandit.structure import BoundModel, Coordinates, Program, Trace, map_draws
from probbandit.variates import Variates

MAX_COORDINATES = 20_000
_REACH = 20


class Target(ABC):
    rewards: Rewards
    density: Density
    needs_rows = False
    can_draw_some_arms = False
    """Afresh, and without drawing the others."""
    is_log_concave = False
    """If that is known, so that it has one mode."""

    def __init__(
        self, bound: BoundModel, coordinates: Coordinates, program: Program, generator: np.random.Generator
    ) -> None:
        """`program` takes a position to its log prior density and its part of a table."""
        self.bound, self.coordinates, self._program = bound, coordinates, program
        self.n_arms, self.sites = bound.n_arms, coordinates.sites
        if len(self.sites) > MAX_COORDINATES:
            raise ModelError(
                f"NUTS would have {len(self.sites):,} values to sample, and the limit is {MAX_COORDINATES:,}."
            )
        self.prior_positions, self.can_draw_prior = coordinates.prior_draws(generator)
        self._middle = np.nan_to_num(np.median(self.prior_positions[:1024], axis=0), posinf=0, neginf=0)
        finite = np.where(np.isfinite(self.prior_positions), self.prior_positions, 0)
        low, high = np.quantile(finite, [0.16, 0.84], axis=0)
        self.prior_scale = np.where(high > low, (high - low) / 2, 1)
        if not np.isfinite(map_draws(program, self.prior_positions[:1024].T)[0]).any():
            raise ModelError(
                "The model's log density is not finite at any draw from its prior, so NUTS cannot start."
            )

    def _set_density(self, density: Density) -> None:
        self.density = (
            Enumerated.of(density, self.bound, self.coordinates) if self.coordinates.discrete else density
        )

    def completed(self, draws: NumpyArray, data: Any, generator: np.random.Generator) -> NumpyArray:
        """NUTS's draws, with values for any discrete latents."""
        return (
            self.density.completed(draws, data, generator) if isinstance(self.density, Enumerated) else draws
        )

    def table(self, positions: Array) -> Any:
        """From positions as runs by draws by coordinates."""
        _, n_draws, size = positions.shape
        table = map_draws(self._program, positions.reshape(-1, size).T)[1]
        return jax.tree.map(lambda leaf: np.array(leaf).reshape(*leaf.shape[:-2], -1, n_draws), table)

    def scaled(self, positions: Array, factor: Array | float) -> Array:
        """Positions moved towards the middle of the prior, or away from it."""
        return self._middle + (positions - self._middle) * factor

    def far_flung(self, n_starts: int, generator: np.random.Generator) -> NumpyArray:
        """A Latin hypercube that is dense in the prior's middle, and reaches many of its deviations out."""
        strata = np.tile(np.linspace(-4, 4, n_starts), (len(self.sites), 1))
        spread = np.sinh(generator.permuted(strata, axis=1).T) * _REACH / np.sinh(4)
        return np.asarray(self._middle + self.prior_scale * spread)

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:  # noqa: B027
        """Raise a `ValueError` if the model is not defined at one of them."""

    def observed(self, rows: Rows) -> tuple[NumpyArray, NumpyArray]:
        """Each reward as the likelihood sees it, and whether it may be."""
        return rows.reward, np.ones(len(rows.arm), bool)

    def detail_of(self, observed: Rows, n_cells: int) -> Detail | None:
        return None

    def data(self, observations: Observations, runs: Array) -> Any:
        """What the density takes, with these runs on the first axis."""
        statistics = (
            observations.detail if isinstance(observations.detail, Statistics) else observations.statistics
        )
        return jax.tree.map(
            lambda leaf: np.moveaxis(leaf.reshape(*leaf.shape[:-1], self.n_arms, -1)[..., runs], -1, 0),
            statistics,
        )

    def arm_draws(
        self, positions: NumpyArray, statistics: Statistics, generator: np.random.Generator
    ) -> Mapping[str, Array]:
        """What `trace` takes besides a position."""
        return {}

    def own_draws(self, table: Any, context: Array | None) -> Array | None:
        """One run's worth as draws by arms, if the particles are all that there is to it."""
        return None

    @abstractmethod
    def trace(self, inputs: Mapping[str, Array]) -> Trace: ...

    @abstractmethod
    def weigh(
        self, table: Any, before: Observations, cell: NumpyArray, packed: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray, NumpyArray | None]:
        """What new rewards add to the log weights: some cells, and a row of additions for each.

        Where it can, it also gives the same for draws from the prior, which stand for other modes.
        """

    @abstractmethod
    def draw(
        self,
        table: Any,
        given: Statistics | Array | None,
        cell: Array,
        index: Array,
        position: Array,
        random: Variates,
    ) -> Array:
        """Worth for these cells under the particles at `index`, given the context or else the statistics."""

    @abstractmethod
    def weight(self, table: Any, shares: Array, count: Array, context: Array | None) -> Array:
        """How many rewards the knowledge of each arm is worth. `count` is arms by runs."""

    @abstractmethod
    def outcome_moments(
        self, table: Any, held: Observations, generator: np.random.Generator
    ) -> list[RewardMoments]: ...


def at_cells[Tree](table: Tree, cell: Array, index: Array | slice = slice(None)) -> Tree:
    taken: Tree = jax.tree.map(lambda leaf: leaf[..., cell % leaf.shape[-2], index], table)
    return taken
