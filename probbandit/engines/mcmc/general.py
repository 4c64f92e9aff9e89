"""The MCMC engine's target: every latent, for any likelihood."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from probbandit.arrays import Array, as_columns, record
from probbandit.checks import ModelError
from probbandit.engines.base import RewardMoments
from probbandit.engines.mcmc import pseudo_observations
from probbandit.engines.mcmc.observations import Rows, Summarised
from probbandit.engines.mcmc.target import Held, Observations, Target, at_cells
from probbandit.families import Statistics
from probbandit.families.support import REAL
from probbandit.structure import BoundModel, Coordinates, Likelihood, Program, describe_rows, latent_values
from probbandit.structure.bound_model import changed_model
from probbandit.variates import Variates

_REFERENCE_DRAWS = 128


@record
class _Density:
    program: Program
    likelihood: Likelihood = field(metadata={"static": True})

    def __call__(self, position: Array, data: Any) -> Array:
        log_prior, table = self.program(position)
        if data[0] is None:  # Stand-ins, with one block for each arm.
            return log_prior + self._of_blocks(table["leaves"], data)
        return log_prior + over_chunks(self._of_blocks, table["leaves"], data)

    def _of_blocks(self, by_arm: list[Array], blocks: Any) -> Array:
        arm, reward, count = blocks
        axes = [None if leaf.shape[-1] == 1 else -1 for leaf in by_arm]
        leaves = [
            leaf[..., 0] if axis is None else leaf if arm is None else leaf[..., arm]
            for leaf, axis in zip(by_arm, axes, strict=True)
        ]
        log_prob = jax.vmap(self.likelihood.log_prob, in_axes=(axes, 0))(leaves, reward)
        return jnp.where(count > 0, count * log_prob, 0).sum()


def over_chunks(of_blocks: Callable[[list[Array], Any], Array], leaves: list[Array], data: Any) -> Array:
    """Sum over the chunks that hold rows, so that room to grow costs nothing.

    JAX cannot differentiate a loop of variable length, so the loop adds up the gradient as well.
    """
    *chunks, n_filled = data
    moving = {at: leaf for at, leaf in enumerate(leaves) if leaf.dtype.kind == "f"}

    def of_chunk(moving: dict[int, Array], chunk: Array) -> Array:
        return of_blocks(
            [moving.get(at, leaf) for at, leaf in enumerate(leaves)], [part[chunk] for part in chunks]
        )

    fixed = jax.lax.stop_gradient(moving)

    def add(chunk: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(of_chunk)(fixed, chunk))

    value, gradient = jax.lax.fori_loop(0, n_filled, add, (0.0, jax.tree.map(jnp.zeros_like, fixed)))
    # Each term is zero, and has the gradient found above.
    moves = {at: jnp.where(jnp.isfinite(leaf), moving[at] - leaf, 0) for at, leaf in fixed.items()}
    return value + sum((gradient[at] * move).sum() for at, move in moves.items())


class GeneralTarget(Target):
    name = "mcmc"

    def __init__(self, bound: BoundModel, generator: np.random.Generator) -> None:
        self._likelihood = Likelihood.of(bound)
        coordinates, values = Coordinates(bound, bound.reference.latents), bound.values

        def describe(position: Array) -> tuple[Array, dict[str, Any]]:
            trace, log_prior = coordinates.trace(position)
            table = describe_rows(trace, self._likelihood, values)
            if bound.is_contextual:
                table["latents"] = as_columns(latent_values(trace))
            return log_prior, table

        program = Program.of(describe, np.zeros(len(coordinates.sites)))
        super().__init__(bound, coordinates, program, generator)
        self.density = _Density(program, self._likelihood)
        distribution = bound.reference.reward
        self._type = int if distribution.support.is_discrete else float
        self._transformed = not bound.observes_reward_itself
        self._probes = bound.observed_at_probes() if self._transformed else None
        self._pseudo_observations: pseudo_observations.PseudoObserve | None
        self._pseudo_observations, self.support = pseudo_observations.BY_LIKELIHOOD.get(
            type(distribution), (None, REAL)
        )
        self._known_support = self._pseudo_observations is not None and not self._transformed
        if values is not None:
            self._pseudo_observations, self._known_support = pseudo_observations.categories, True
        elif self._transformed:
            self.support = REAL
        self.keeps_statistics = self._pseudo_observations is not None
        self.needs_each_reward = self._pseudo_observations is None or self._transformed
        self._known_support |= distribution.support is constraints.real and not self._transformed
        # The later half lie far out, for a support that moves with the latents.
        reach = np.append(np.ones(_REFERENCE_DRAWS // 2), np.geomspace(2, 100, _REFERENCE_DRAWS // 2))
        self._reference = self.table(
            self.scaled(self.prior_positions[None, :_REFERENCE_DRAWS], reach[:, None])
        )
        if np.isnan(self._reference["worth"][:, : _REFERENCE_DRAWS // 2]).any():
            raise ModelError(
                f"The arms have no worth: the mean of {type(distribution).__name__} rewards, or the site "
                '"expected_reward", is NaN at some draws from the prior. '
                'Add an "expected_reward" that is always a number.'
            )

    def observed(self, arm: Array, reward: Array, context: Array | None = None) -> tuple[Array, Array]:
        if self._known_support:
            return reward, np.True_
        allowed = (reward % 1 == 0) | (self._type is float)
        if self._transformed:
            if self._bound.observed_at_probes() != self._probes:
                raise changed_model()
            point, given = self._bound.point, np.where(allowed, reward, 0).astype(self._type)
            reward = np.asarray(self._bound.trace(point, arm, given).observed, float)
            allowed &= np.isfinite(reward)
        if context is not None:
            reward = np.column_stack([context, reward])
        # One reward with no finite density would spoil every later fit, so some draw must give it one.
        doubtful = np.flatnonzero(allowed)
        for draws in np.split(np.arange(_REFERENCE_DRAWS), _REFERENCE_DRAWS // 4):
            if len(doubtful):
                table = jax.tree.map(lambda leaf, draws=draws: leaf[..., draws], self._reference)
                log_prob = self.log_likelihood(table, None, arm[doubtful], reward[doubtful])[1]
                doubtful = doubtful[~np.isfinite(log_prob).any(axis=1)]
        allowed[doubtful] = False
        return reward, allowed

    def reward_moments(self, table: Any, held: Held | None, generator: np.random.Generator) -> RewardMoments:
        return RewardMoments(table["mean"], table["variance"])

    def no_observations(self) -> Observations:
        if self._pseudo_observations is not None:
            return Summarised(
                Statistics.empty(self.n_arms, self.categories), self.categories, 1, self._pseudo_observations
            )
        return Rows(self._feasible_reward(), np.zeros(0, int), np.zeros(0), np.zeros(0))

    def _feasible_reward(self) -> Array:
        distribution = self._likelihood.distribution([leaf[..., 0, 0] for leaf in self._reference["leaves"]])
        with jax.enable_x64(True):
            return np.asarray(distribution.support.feasible_like(np.zeros(1)), self._type)[0]

    def log_likelihood(self, table: Any, before: Any, cell: Array, reward: Array) -> tuple[Array, Array]:
        # Padding to a power of four bounds the number of compilations.
        padded = np.arange(4 ** (((len(cell) - 1).bit_length() + 1) // 2)) % len(cell)
        with jax.enable_x64(True):
            log_prob = self._likelihood.log_probs(
                at_cells(table["leaves"], cell[padded]), reward[padded].astype(self._type)
            )
        return cell, np.asarray(log_prob)[: len(cell)]

    def log_likelihood_elsewhere(self, arm: Array, reward: Array) -> Array:
        return self.log_likelihood(self._reference, None, arm, reward)[1]

    def draw(
        self, table: Any, observations: Any, cell: Array, index: Array, position: Array, random: Variates
    ) -> Array:
        return table["worth"][cell, index]

    def weight(self, table: Any, cell: Array, shares: Array, statistics: Statistics) -> Array:
        mean, variance = table["mean"][cell], table["variance"][cell]
        with np.errstate(all="ignore"):
            spread = np.vecdot((mean - np.vecdot(mean, shares)[..., None]) ** 2, shares)
            weight = np.vecdot(variance, shares) / spread
        # Where the rewards have no variance to compare with, the prior counts as one of them.
        return np.where((weight > 0) & (weight < np.inf), weight, statistics.count + 1)

    def own_draws(self, table: Any) -> Array:
        return table["worth"].T.copy()
