"""The MCMC engine's targets: every latent, for any likelihood, with or without a context."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, as_columns, blocks_of, double_on_cpu, record
from probbandit.checks import ModelError
from probbandit.engines.intake import Intake
from probbandit.engines.mcmc.target import Target, at_cells
from probbandit.engines.observations import Detail, Observations, equal_rows, first_of_each
from probbandit.engines.posterior import RewardMoments
from probbandit.engines.row_moments import moments_over, sampled_rows
from probbandit.families import Statistics
from probbandit.logs import Rows
from probbandit.structure import (
    BoundModel,
    Coordinates,
    Likelihood,
    Program,
    RowModel,
    Trace,
    describe_rows,
    for_outcome,
    latent_values,
    map_draws,
)
from probbandit.variates import Variates

_MOMENTS = "worth", "mean", "variance"
_REFERENCE_DRAWS = 128
_BLOCK = 16
_CHUNKS = 32
_FEWEST_BLOCKS = 8
"""In a chunk. Each time the rows outgrow the chunks, these grow 16 times and NUTS is compiled again."""


@record
class _Density:
    program: Program
    likelihood: Likelihood = field(metadata={"static": True})

    def __call__(self, position: Array, data: Any) -> Array:
        log_prior, table = self.program(position)
        if data[0] is None:  # Pseudo-observations, with one block for each arm.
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


def _in_chunks(rows: Rows, runs: Array, n_runs: int, filler: Array) -> tuple[Array, Array, Array, Array]:
    """Arms, packed rewards and counts as runs by chunks by blocks, and how many chunks are in use.

    The rewards of a block share an arm, so that the density looks up its parameters once.
    """
    assert rows.count is not None
    (own_arm, own_run), packed = np.divmod(rows.arm, n_runs), rows.packed
    rows_by_run = [np.flatnonzero(own_run == run) for run in runs]
    layouts = [blocks_of(own_arm[own], _BLOCK) for own in rows_by_run]
    needed, chunk = max(int(block.max(initial=0)) + 1 for block, _ in layouts), _FEWEST_BLOCKS
    while chunk * _CHUNKS < needed:
        chunk *= 16
    arm, count = np.zeros((len(runs), chunk * _CHUNKS), int), np.zeros((len(runs), chunk * _CHUNKS, _BLOCK))
    reward = np.full(count.shape + filler.shape, filler)
    for run, (own, (block, slot)) in enumerate(zip(rows_by_run, layouts, strict=True)):
        if len(own):
            # Padding copies a real row, so that its density and gradient are finite.
            arm[run], reward[run] = own_arm[own[0]], packed[own[0]]
            arm[run, block], reward[run, block] = own_arm[own], packed[own, None]
            reward[run, block, slot], count[run, block, slot] = packed[own], rows.count[own]
    arm, reward, count = (
        part.reshape(len(runs), _CHUNKS, chunk, *part.shape[2:]) for part in (arm, reward, count)
    )
    return arm, reward, count, np.full(len(runs), -(-needed // chunk))


class GeneralTarget(Target):
    def __init__(self, bound: BoundModel, generator: np.random.Generator) -> None:
        self._likelihood, coordinates = Likelihood.of(bound), Coordinates(bound, bound.reference.latents)

        def describe(position: Array) -> tuple[Array, dict[str, Any]]:
            trace, log_prior = coordinates.trace(position)
            table = describe_rows(trace, self._likelihood, bound.values)
            return log_prior, table | (
                {"latents": as_columns(latent_values(trace))} if bound.is_contextual else {}
            )

        program, distribution = Program.of(describe, np.zeros(len(coordinates.sites))), bound.reference.reward
        super().__init__(bound, coordinates, program, generator)
        self._set_density(_Density(program, self._likelihood))
        self._intake = intake = Intake(bound)
        self._type, self.rewards, self.needs_rows = intake.type, intake.rewards, intake.needs_rows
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

    def observed(self, rows: Rows) -> tuple[NumpyArray, NumpyArray]:
        reward, allowed = self._intake.observed(rows)
        if self._intake.is_support_known and not self.bound.is_contextual:
            return reward, allowed
        # One reward with no finite density would spoil every later fit, so some draw must give it one.
        packed, kept = replace(rows, reward=reward).packed, np.flatnonzero(allowed)
        order, first = equal_rows(rows.arm[kept], packed[kept])
        doubtful = np.minimum.reduceat(kept[order], first) if len(kept) else kept
        for draws in np.split(np.arange(_REFERENCE_DRAWS), _REFERENCE_DRAWS // 4):
            if len(doubtful):
                table = jax.tree.map(lambda leaf, draws=draws: leaf[..., draws], self._reference)
                log_prob = self._log_probs([(table, rows.arm[doubtful])], packed[doubtful])
                doubtful = doubtful[~np.isfinite(log_prob).any(axis=1)]
        allowed[doubtful] = False
        return reward, allowed

    def detail_of(self, observed: Rows, n_cells: int) -> Detail | None:
        return self._intake.detail_of(observed, n_cells)

    def data(self, observations: Observations, runs: Array) -> Any:
        if self._intake.pseudo_observe is not None:
            return self._intake.pseudo_observe(super().data(observations, runs))
        distribution = self._likelihood.distribution([leaf[..., 0, 0] for leaf in self._reference["leaves"]])
        filler = np.asarray(distribution.support.feasible_like(np.zeros(1)), self._type)[0]
        filler = filler if self.bound.context is None else np.append(self.bound.context, filler)
        rows = self._intake.rows_to_fit(observations)
        return _in_chunks(rows, runs, len(observations.seen) // self.n_arms, filler)

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        return self.coordinates.trace(inputs["position"])[0]

    def weigh(
        self, table: Any, before: Observations, cell: NumpyArray, packed: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        arm = cell // (len(before.seen) // self.n_arms)
        gains = self._log_probs([(table, cell), (self._reference, arm)], packed)
        return cell, gains[:, :-_REFERENCE_DRAWS], gains[:, -_REFERENCE_DRAWS:]

    def draw(
        self,
        table: Any,
        given: Statistics | Array | None,
        cell: Array,
        index: Array,
        position: Array,
        random: Variates,
    ) -> Array:
        return np.asarray(table["worth"][cell, index])

    def own_draws(self, table: Any, context: Array | None) -> Array:
        return np.array(self._by_arm(table, context)["worth"][:, 0].T)

    def weight(self, table: Any, shares: Array, count: Array, context: Array | None) -> Array:
        by_arm = self._by_arm(table, context)
        mean, variance = by_arm["mean"], by_arm["variance"]
        with np.errstate(all="ignore"):
            weight = np.vecdot(variance, shares) / np.vecdot(
                (mean - np.vecdot(mean, shares)[..., None]) ** 2, shares
            )
        # Where the rewards have no variance to compare with, the prior counts as one of them.
        return np.where((weight > 0) & (weight < np.inf), weight, count + 1)

    def outcome_moments(
        self, table: Any, held: Observations, generator: np.random.Generator
    ) -> list[RewardMoments]:
        return [RewardMoments(table["mean"], table["variance"])]

    def _by_arm(self, table: Any, context: Array | None) -> dict[str, Array]:
        """Worth and the rewards' moments, as arms by columns by particles."""
        return {name: table[name].reshape(self.n_arms, -1, table[name].shape[-1]) for name in _MOMENTS}

    def _at_rows(self, table: Any, cell: Array, packed: Array) -> dict[str, Any]:
        """Some of `describe_rows`, for each row under each particle."""
        return {"leaves": at_cells(table["leaves"], cell)}

    def _log_probs(self, tables: list[tuple[Any, Array]], packed: Array) -> NumpyArray:
        """Rows by the particles of some tables, each of which comes with the rows' cells."""
        # Padding to a power of four bounds the number of compilations.
        padded = np.arange(4 ** (((len(packed) - 1).bit_length() + 1) // 2)) % len(packed)
        by_table = [self._at_rows(table, cell, packed) for table, cell in tables]
        found = jax.tree.map(lambda *own: np.concatenate(own, axis=-1), *by_table)
        leaves = [leaf[..., padded, :] for leaf in found["leaves"]]
        reward = packed.reshape(len(packed), -1)[padded, -1].astype(self._type)
        with double_on_cpu():
            log_prob: NumpyArray = np.asarray(self._likelihood.log_probs(leaves, reward))[: len(packed)]
        return log_prob + found["others"] if "others" in found else log_prob


@record
class _ContextDensity:
    program: Program
    model: RowModel
    reward_type: type = field(metadata={"static": True})

    def __call__(self, position: Array, data: Any) -> Array:
        log_prior, table = self.program(position)
        return log_prior + over_chunks(self._of_blocks, [leaf[..., 0] for leaf in table["latents"]], data)

    def _of_blocks(self, latents: list[Array], blocks: Any) -> Array:
        def of_row(arm: Array, row: Array) -> Array:
            found = self.model.one_arm(latents, arm, row[:-1])
            log_prob = self.model.likelihood.log_prob(found["leaves"], row[-1:].astype(self.reward_type))[0]
            return log_prob + found["others"] if "others" in found else log_prob

        arm, rows, count = blocks
        log_prob = jax.vmap(jax.vmap(of_row, in_axes=(None, 0)))(arm, rows)
        return jnp.where(count > 0, count * log_prob, 0).sum()


class ContextTarget(GeneralTarget):
    """A packed row is [features, reward], and a table also holds the latents."""

    def __init__(self, bound: BoundModel, generator: np.random.Generator) -> None:
        super().__init__(bound, generator)
        self._model = RowModel.of(bound)
        self._set_density(_ContextDensity(self._program, self._model, self._type))
        self.is_log_concave = bound.is_ready_made

    def draw(
        self,
        table: Any,
        given: Statistics | Array | None,
        cell: Array,
        index: Array,
        position: Array,
        random: Variates,
    ) -> Array:
        if self._is_usual(given):
            return super().draw(table, given, cell, index, position, random)
        return self._at(table, np.asarray(given), cell[0], index)["worth"]

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:
        if self._model.lookups.strays is not None and not self._is_usual(contexts):
            self._model.lookups.check(first_of_each(contexts, slice(None)), names)

    def _is_usual(self, context: Any) -> bool:
        """Whether it is the one for which a table has the arms' worth, as when decisions need no inputs."""
        return bool((context == self.bound.context).all())

    @cached_property
    def _outcomes(self) -> dict[str, tuple[BoundModel, RowModel]]:
        views = {name: for_outcome(self.bound, name) for name in self.bound.encoding.outcomes}
        return {
            name: (own, self._model if own is self.bound else RowModel.of(own)) for name, own in views.items()
        }

    def outcome_moments(
        self, table: Any, held: Observations, generator: np.random.Generator
    ) -> list[RewardMoments]:
        if not len((rows := self._intake.rows(held)).arm):
            return []
        rows = sampled_rows(rows, self.n_arms, generator)
        arguments = table["latents"], 0 * rows.arm, rows.arm, np.asarray(rows.context)
        return [
            moments_over(name, bound, rows, model.at_rows(*arguments))
            for name, (bound, model) in self._outcomes.items()
        ]

    def _by_arm(self, table: Any, context: Array | None) -> dict[str, Array]:
        assert context is not None
        if self._is_usual(context):
            return super()._by_arm(table, context)
        n_runs, n_draws = table["latents"][0].shape[-2:]
        return self._at(
            table, context, np.arange(n_runs)[:, None], np.tile(np.arange(n_draws), (len(context), 1))
        )

    def _at_rows(self, table: Any, cell: Array, packed: Array) -> dict[str, Any]:
        arm, run = np.divmod(cell, table["latents"][0].shape[-2])
        return self._model.at_rows(table["latents"], run, arm, packed[:, :-1])

    def _at(self, table: Any, context: Array, run: Array, index: Array) -> dict[str, Array]:
        """Arms by the shape of `index`, whose first axis goes with the contexts."""
        latents = [
            leaf[..., np.broadcast_to(run, index.shape).ravel(), index.ravel()] for leaf in table["latents"]
        ]
        context = context.T.reshape(*context.shape[::-1], *[1] * (index.ndim - 1))
        context = np.broadcast_to(context, (len(context), *index.shape)).reshape(len(context), index.size)
        found = map_draws(self._model.every_arm, (latents, context))
        if np.isnan(found["worth"]).any():
            raise ModelError("The model gives an arm a worth of NaN at this context.")
        # A vague prior overflows in some draws, and one arm may be ruled out on purpose.
        for at in np.flatnonzero(np.isinf(found["worth"]).reshape(self.n_arms, -1).all(axis=0))[:1]:
            draws = [leaf[..., 0, :] for leaf in table["latents"]]
            repeated = context[:, [at] * draws[0].shape[-1]]
            if np.isinf(map_draws(self._model.every_arm, (draws, repeated))["worth"]).all():
                raise ModelError("The model gives every arm an infinite worth at this context.")
        return {name: found[name].reshape(-1, *index.shape) for name in _MOMENTS}
