"""The MCMC engine for a contextual model. A row is [features, reward], and a table holds the latents."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, grouping_order, record
from probbandit.checks import ModelError
from probbandit.engines.base import RewardMoments
from probbandit.engines.mcmc.general import GeneralTarget, over_chunks
from probbandit.engines.mcmc.observations import Rows
from probbandit.engines.mcmc.particles import ParticlePosterior
from probbandit.engines.mcmc.target import Held
from probbandit.families import Statistics
from probbandit.structure import BoundModel, Program, RowModel, map_draws
from probbandit.variates import Variates

_SAMPLED_ROWS = 512


@record
class _Density:
    program: Program
    model: RowModel
    reward_type: type = field(metadata={"static": True})

    def __call__(self, position: Array, data: Any) -> Array:
        log_prior, table = self.program(position)
        return log_prior + over_chunks(self._of_blocks, [leaf[..., 0] for leaf in table["latents"]], data)

    def _of_blocks(self, latents: list[Array], blocks: Any) -> Array:
        def of_row(arm: Array, row: Array) -> Array:
            leaves = self.model.one_arm(latents, arm, row[:-1])["leaves"]
            return self.model.likelihood.log_prob(leaves, row[-1:].astype(self.reward_type))[0]

        arm, rows, count = blocks
        log_prob = jax.vmap(jax.vmap(of_row, in_axes=(None, 0)))(arm, rows)
        return jnp.where(count > 0, count * log_prob, 0).sum()


class ContextTarget(GeneralTarget):
    def __init__(self, bound: BoundModel, generator: np.random.Generator) -> None:
        super().__init__(bound, generator)
        self.model = RowModel.of(bound)
        self.density = _Density(self._program, self.model, self._type)
        # Whether a reward has a finite density depends on its context too.
        self.keeps_statistics, self.needs_each_reward, self._known_support = False, True, False

    def no_observations(self) -> Rows:
        filler = np.append(np.asarray(self._bound.context), self._feasible_reward())
        return Rows(filler, np.zeros(0, int), np.zeros((0, len(filler))), np.zeros(0))

    def reward_moments(self, table: Any, held: Held | None, generator: np.random.Generator) -> RewardMoments:
        """Over a sample of each arm's contexts."""
        assert isinstance(held, tuple)
        order = generator.permutation(len(held[0]))
        order = order[grouping_order(held[0][order])]
        rank = np.arange(len(order)) - held[0][order].searchsorted(held[0][order])
        arm, rows, count = (part[order[rank < max(_SAMPLED_ROWS // self.n_arms, 12)]] for part in held)
        by_row = self.model.at_rows(table["latents"], 0 * arm, arm, rows[:, :-1])
        statistics, values = (
            Statistics.of_rows(self.n_arms, arm, rows[:, -1], count=count),
            self._bound.values,
        )
        if values is not None:
            statistics = Statistics.of_rows(self.n_arms, arm, values[rows[:, -1].astype(int)], count=count)

        def average(by_row: Array) -> Array:
            by_arm = np.zeros((self.n_arms, by_row.shape[1]))
            np.add.at(by_arm, arm, by_row * (count / statistics.count[arm])[:, None])
            return by_arm

        mean, noise = average(by_row["mean"]), average(by_row["variance"])
        return RewardMoments(mean, noise + average((by_row["mean"] - mean[arm]) ** 2), noise, statistics)

    def log_likelihood(self, table: Any, before: Any, cell: Array, reward: Array) -> tuple[Array, Array]:
        arm, run = np.divmod(cell, table["latents"][0].shape[-2])
        by_row = self.model.at_rows(table["latents"], run, arm, reward[:, :-1])
        return cell, super().log_likelihood(by_row, before, np.arange(len(cell)), reward[:, -1])[1]


@dataclass(frozen=True)
class ContextPosterior(ParticlePosterior):
    """Its columns are the contexts: one for each run or, if there is one run, any number."""

    target: ContextTarget
    context: Array

    def draw(self, random: Variates) -> Array:
        return self._at(*self.picks(random))["worth"]

    @cached_property
    def weight(self) -> Array:
        table = {name: leaf.reshape(-1, leaf.shape[-1]) for name, leaf in self._at_every_draw().items()}
        cell = np.arange(len(table["mean"])).reshape(self.target.n_arms, -1)
        return self.target.weight(table, cell, self.particles.shares, self.statistics)

    def own_draws(self) -> Array:
        return self._at_every_draw()["worth"][:, 0].T

    def _at_every_draw(self) -> dict[str, Array]:
        n_runs, n_draws = self.particles.log_weights.shape
        return self._at(np.arange(n_runs)[:, None], np.tile(np.arange(n_draws), (len(self.context), 1)))

    def _at(self, run: Array, index: Array) -> dict[str, Array]:
        """Arms by the shape of `index`, whose first axis goes with the contexts."""
        run, n_features = np.broadcast_to(run, index.shape).ravel(), self.context.shape[1]
        latents = [leaf[..., run, index.ravel()] for leaf in self.particles.table["latents"]]
        context = self.context.T.reshape(n_features, len(self.context), *[1] * (index.ndim - 1))
        context = np.broadcast_to(context, (n_features, *index.shape)).reshape(n_features, index.size)
        table = map_draws(self.target.model.every_arm, (latents, context))
        if np.isnan(table["worth"]).any():
            raise ModelError("The model gives an arm a worth of NaN at this context.")
        return {name: table[name].reshape(-1, *index.shape) for name in ("worth", "mean", "variance")}
