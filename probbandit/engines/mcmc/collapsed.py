"""The collapsed engine's target: the shared latents alone, with the arms integrated out."""

from collections.abc import Mapping

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, record
from probbandit.engines.exact import draw_parameters
from probbandit.engines.mcmc.target import Target, at_cells
from probbandit.engines.observations import Observations
from probbandit.engines.posterior import RewardMoments
from probbandit.families import Conjugacy, Rewards, Statistics
from probbandit.structure import AffineWorth, BoundModel, Hierarchy, Program, Trace
from probbandit.variates import NumpyVariates, Variates


@record
class _Density:
    program: Program

    def __call__(self, position: Array, statistics: Statistics) -> Array:
        log_prior, family = self.program(position)
        total: Array = log_prior + family.log_evidence(statistics).sum()
        return total


class CollapsedTarget(Target):
    """Its table is the arms' prior under each particle, so arms are always drawn given every reward."""

    def __init__(self, bound: BoundModel, hierarchy: Hierarchy, generator: np.random.Generator) -> None:
        super().__init__(bound, hierarchy.coordinates, hierarchy.program, generator)
        self._hierarchy = hierarchy
        self._set_density(_Density(hierarchy.program))
        self.rewards = Rewards.checked(hierarchy.example.support, bound.values)
        self.can_draw_some_arms = isinstance(hierarchy.worth, AffineWorth)

    def arm_draws(
        self, positions: NumpyArray, statistics: Statistics, generator: np.random.Generator
    ) -> Mapping[str, Array]:
        random = NumpyVariates(generator, (self.n_arms, len(positions)))
        return draw_parameters(self.table(positions[None]).updated(statistics), random)

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        return self._hierarchy.trace(inputs)

    def weigh(
        self, table: Conjugacy, before: Observations, cell: NumpyArray, packed: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray, None]:
        touched, row = np.unique(cell, return_inverse=True)
        known = at_cells(table, touched).updated(_at(before.statistics, touched[:, None]))
        batch = Statistics.of_rows(len(touched), row, packed, self.rewards.categories)
        return touched, np.asarray(known.log_evidence(batch.as_columns())), None

    def draw(
        self,
        table: Conjugacy,
        given: Statistics | Array | None,
        cell: Array,
        index: Array,
        position: Array,
        random: Variates,
    ) -> Array:
        assert isinstance(given, Statistics)
        arm = cell // (len(given.count) // self.n_arms)
        worth: AffineWorth = jax.tree.map(lambda leaf: leaf[arm], self._hierarchy.worth)
        return worth.draw(at_cells(table, cell, index).updated(_at(given, cell)), random, position=position)

    def weight(self, table: Conjugacy, shares: Array, count: Array, context: Array | None) -> Array:
        cell = np.arange(count.size).reshape(count.shape)
        return np.reciprocal(np.vecdot(1 / (at_cells(table.weight, cell) + count[..., None]), shares))

    def outcome_moments(
        self, table: Conjugacy, held: Observations, generator: np.random.Generator
    ) -> list[RewardMoments]:
        family = table.updated(held.statistics.as_columns()) if held.seen.any() else table
        shape = np.broadcast_shapes(*(leaf.shape[-2:] for leaf in jax.tree.leaves(family)))
        return [RewardMoments.of(family, shape, generator)]


def _at(statistics: Statistics, cell: Array) -> Statistics:
    taken: Statistics = jax.tree.map(lambda leaf: leaf[..., cell], statistics)
    return taken
