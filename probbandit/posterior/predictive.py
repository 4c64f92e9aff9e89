"""Scoring and replicating rewards under many draws of the arms' distributions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, double_on_cpu
from probbandit.families.support import nearest_category
from probbandit.structure import BoundModel, Likelihood, Program, Trace, draw_rewards, map_draws
from probbandit.variates import JaxVariates, seed_words

_CELLS_AT_ONCE = 1 << 16
"""One size of block, so that each likelihood is compiled once."""


def as_observed(bound: BoundModel, arm: Array, reward: NumpyArray) -> NumpyArray:
    """Rewards after any transform that the model makes before it observes them."""
    if bound.values is not None or bound.observes_reward_itself:
        return reward
    is_whole = bound.reference.reward.support.is_discrete and not (reward % 1).any()
    given = reward.astype(int) if is_whole else reward
    return np.asarray(bound.trace(bound.point, arm, given).observed, float)


@dataclass(frozen=True)
class Predictive:
    likelihood: Likelihood
    leaves: list[Array]
    """Each ends in arms by draws. If the arms share a leaf, that axis has size 1."""
    values: Array | None
    is_discrete: bool

    @classmethod
    def of(cls, bound: BoundModel, leaves: list[Array]) -> Self:
        is_discrete = bound.reference.reward.support.is_discrete
        return cls(Likelihood.of(bound), leaves, bound.values, is_discrete)

    @property
    def n_draws(self) -> int:
        return int(self.leaves[0].shape[-1])

    def with_noise(self, se: Array) -> Self:
        """For Normal rewards, the distribution of estimates that have these standard errors."""
        loc = self.likelihood.distribution(self.leaves).loc
        loc, scale = np.broadcast_arrays(loc, se[:, None])
        return replace(self, leaves=[loc, scale])

    def log_prob(self, arm: Array, observed: Array) -> NumpyArray:
        """Rows by draws."""
        given = observed if self.values is None else nearest_category(self.values, observed)
        given = given.astype(int if self.is_discrete else float)
        return self._in_blocks(arm, lambda leaves, rows: self.likelihood.log_probs(leaves, given[rows]))

    def sample(self, arm: Array, generator: np.random.Generator) -> NumpyArray:
        """Rows by draws."""

        def block(leaves: list[Array], _: Array) -> Array:
            return np.asarray(_sample(self.likelihood, leaves, self.values, seed_words(generator)))

        return self._in_blocks(arm, block)

    def _in_blocks(self, arm: Array, function: Callable[[list[Array], Array], Array]) -> NumpyArray:
        size = _CELLS_AT_ONCE // self.n_draws
        result = np.empty((len(arm), self.n_draws))
        with double_on_cpu():
            for start in range(0, len(arm), size):
                rows = np.minimum(np.arange(start, start + size), len(arm) - 1)
                leaves = [leaf[..., arm[rows] % leaf.shape[-2], :] for leaf in self.leaves]
                result[start : start + size] = np.asarray(function(leaves, rows))[: len(arm) - start]
        return result


@jax.jit(static_argnums=0)
def _sample(likelihood: Likelihood, leaves: list[Array], values: Array | None, seed: Array) -> Array:
    shape = leaves[0].shape[-2:]
    cells_first = [jnp.moveaxis(leaf.reshape(*leaf.shape[:-2], -1), -1, 0) for leaf in leaves]
    distribution = likelihood.distribution(cells_first)
    return draw_rewards(distribution, values, JaxVariates(seed, (shape[0] * shape[1],))).reshape(shape)


def site_sampler[Tree](
    trace: Callable[[Mapping[str, Array]], Trace], describe: Callable[[Trace], Tree]
) -> Callable[[Mapping[str, Array]], Tree]:
    """From an engine's `latent_draws` to what the model makes of each, with the draws on the last axis."""
    programs: list[Program] = []

    def sample(draws: Mapping[str, Array]) -> Tree:
        if not programs:
            example = {name: np.array(value[..., 0]) for name, value in draws.items()}
            programs.append(Program.of(lambda one: describe(trace(one)), example))
        described: Tree = map_draws(programs[0], dict(draws))
        return described

    return sample
