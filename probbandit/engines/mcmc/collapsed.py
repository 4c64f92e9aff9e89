"""The collapsed engine's target: the shared latents alone, with the arms integrated out."""

from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, record
from probbandit.engines.base import RewardMoments
from probbandit.engines.mcmc.observations import Summarised
from probbandit.engines.mcmc.target import Held, Target, at_cells
from probbandit.families import Statistics
from probbandit.structure import AffineWorth, BoundModel, Hierarchy, Program
from probbandit.variates import Variates


@record
class _Density:
    program: Program

    def __call__(self, position: Array, statistics: Statistics) -> Array:
        log_prior, family = self.program(position)
        return log_prior + family.log_evidence(statistics).sum()


class CollapsedTarget(Target):
    """Its table is the arms' prior under each draw, so arms are always drawn given every reward."""

    name = "collapsed"

    def __init__(self, bound: BoundModel, hierarchy: Hierarchy, generator: np.random.Generator) -> None:
        super().__init__(bound, hierarchy.coordinates, hierarchy.program, generator)
        self.density, self.support = _Density(hierarchy.program), hierarchy.example.support
        self._worth, self.can_draw_some_arms = hierarchy.worth, isinstance(hierarchy.worth, AffineWorth)

    def reward_moments(self, table: Any, held: Held | None, generator: np.random.Generator) -> RewardMoments:
        family = table.updated(held.as_columns()) if isinstance(held, Statistics) else table
        shape = np.broadcast_shapes(*(leaf.shape[-2:] for leaf in jax.tree.leaves(family)))
        return RewardMoments.of(family, shape, generator)

    def no_observations(self) -> Summarised:
        return Summarised(Statistics.empty(self.n_arms, self.categories), self.categories)

    def log_likelihood(
        self, table: Any, before: Summarised, cell: Array, reward: Array
    ) -> tuple[Array, Array]:
        touched, row = np.unique(cell, return_inverse=True)
        known = at_cells(table, touched).updated(_at(before.statistics, touched[:, None]))
        return touched, known.log_evidence(before.of_rows(len(touched), row, reward).as_columns())

    def draw(
        self,
        table: Any,
        observations: Summarised,
        cell: Array,
        index: Array,
        position: Array,
        random: Variates,
    ) -> Array:
        family = at_cells(table, cell, index).updated(_at(observations.statistics, cell))
        n_runs = len(observations.statistics.count) // self.n_arms
        worth = jax.tree.map(lambda leaf: leaf[cell // n_runs], self._worth)
        return worth.draw(family, random, position=position)

    def weight(self, table: Any, cell: Array, shares: Array, statistics: Statistics) -> Array:
        return 1 / np.vecdot(1 / (at_cells(table.weight, cell) + statistics.count[..., None]), shares)


def _at(statistics: Statistics, cell: Array) -> Statistics:
    taken: Statistics = jax.tree.map(lambda leaf: leaf[..., cell], statistics)
    return taken
