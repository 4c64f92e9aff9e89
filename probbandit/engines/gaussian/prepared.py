"""What the Gaussian engine makes of a model before any rewards. All copies of an engine share it."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.base import Engine
from probbandit.engines.gaussian.hyperparameters import fit_to_nothing
from probbandit.engines.gaussian.live import LiveTables
from probbandit.engines.gaussian.mixture import Mixture
from probbandit.engines.intake import Intake
from probbandit.engines.mcmc import MCMCEngine
from probbandit.engines.mcmc.target import MAX_COORDINATES
from probbandit.engines.observations import first_of_each
from probbandit.logs import Rows
from probbandit.structure import (
    BoundModel,
    LatentGaussian,
    Lookups,
    NotLatentGaussian,
    Program,
    check_many_rows,
    for_outcome,
    map_draws,
)
from probbandit.structure.blocks import CrossesBlocks
from probbandit.structure.identity import Imprint
from probbandit.structure.jaxprs import Jaxpr

_MOST_REMEMBERED = 100_000
_ROWS_AT_ONCE = 1 << 15


class Prepared:
    """Making one raises `NotLatentGaussian` for any other model."""

    def __init__(self, bound: BoundModel, generator: np.random.Generator) -> None:
        self.model = model = LatentGaussian(bound)
        check_many_rows(bound)
        self.intake = Intake(bound)
        self.is_exact = bool(model.is_quadratic.all()) and not model.n_hyperparameters
        self.suits_sampler = model.blocks.n_weights + model.n_hyperparameters <= MAX_COORDINATES
        self.takes_rewards_as_given = bound.observes_reward_itself
        self.outcomes = {name: for_outcome(bound, name) for name in bound.encoding.outcomes}
        self._imprint = None if bound.is_ready_made else Imprint.of(bound)
        self._lookups = Lookups.of(bound) if bound.is_contextual else Lookups(None)
        self._latents = Jaxpr.of(model.row.latents, model.start, np.zeros(model.blocks.n_weights))
        self._checked: set[bytes] = set()
        self._indexing = np.union1d(model.likelihood.keys, model.worth.keys).astype(int)
        self._indexing = self._indexing[self._indexing < model.width - 1]
        self._is_any_row_allowed = (
            self.intake.is_support_known
            and len(self.outcomes) == 1
            and None not in model.key_sizes
            and (bound.encoding.window or model.likelihood.known_columns.tolist() in ([], [model.width - 1]))
        )
        self.sampler = cache(self._sampler)
        fit = fit_to_nothing(model)
        if not fit.is_integrated.all():
            raise NotLatentGaussian("the prior of its hyperparameters is too vague, or has no one peak")
        self.start, self.prior = fit.peak.as_start, Mixture.of(fit)
        self._at_start = LiveTables(model, self.start.position, self.prior.gaussians)
        if not bound.is_ready_made:
            self._require_worth()
        self._seed = int(generator.integers(2**63))  # Last, so that a refusal leaves the generator alone.

    def _require_worth(self) -> None:
        model, arms = self.model, np.arange(self.model.bound.n_arms)
        rows = model.before_rewards(model.bound.made_up(1))[None]
        loadings = self.prior.loadings(model.worth, np.arange(self.prior.n_nodes), arms[:1024], rows)
        with np.errstate(all="ignore"):
            if np.isnan(model.worth.expressions[0](*loadings.draw(64, np.random.default_rng(0)))).any():
                raise NotLatentGaussian("an arm's worth is NaN at some draws from the prior")

    def describe(self) -> str:
        model, blocks = self.model, self.model.blocks
        given = (
            f"Given {', '.join(map(repr, model.row.hyperparameters))}, the"
            if model.row.hyperparameters
            else "The"
        )
        parts = [f"{blocks.n_blocks:,} blocks of {blocks.n_own:,}"] * (blocks.n_own > 0)
        parts += [f"{blocks.n_shared:,} that any row may read"] * (blocks.n_shared > 0)
        return (
            f"{given} latents {', '.join(map(repr, model.row.weights))} are Normal, and reach the likelihood "
            f"through linear predictors. Their weights are {' and '.join(parts)}."
        )

    # Checking rows

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:
        if self._lookups.strays is None:
            return
        if len(contexts) != 1:
            self._lookups.check(first_of_each(contexts, self._indexing), names)
        elif (key := contexts[0, self._indexing].tobytes()) not in self._checked:
            self._lookups.check(contexts, names)
            self._checked = set() if len(self._checked) > _MOST_REMEMBERED else self._checked
            self._checked.add(key)

    def crosses_blocks(self, contexts: NumpyArray | None) -> bool:
        """Whether some arm's worth there reads weights that the Gaussians keep apart."""
        model, arms = self.model, np.arange(self.model.bound.n_arms)
        if contexts is None or not len(model.worth.keys) or model.blocks.n_blocks == 1:
            return False
        rows = first_of_each(model.before_rewards(contexts), model.worth.keys)
        size = max(_ROWS_AT_ONCE // len(arms), 1)
        try:
            for some in np.split(rows, range(size, len(rows), size)):
                every = np.tile(arms, len(some))[None], some.repeat(len(arms), axis=0)[None]
                index = model.worth.terms(self.start.position, *every, False)[0][0]
                model.blocks.block_of(index.reshape(len(index), -1))
        except CrossesBlocks:
            return True
        return False

    def allows(self, rows: Rows) -> NumpyArray:
        """Whether each has a finite density. One that had none would spoil every later fit."""
        allowed, model = np.ones(len(rows.arm), bool), self.model
        for start in () if self._is_any_row_allowed else range(0, len(allowed), _ROWS_AT_ONCE):
            some = rows.take(part := slice(start, start + _ROWS_AT_ONCE))
            _, coefficient, knowns = model.likelihood.terms(
                self.start.position, some.arm[None], model.packed(some)[None], False
            )
            allowed[part] = np.isfinite(coefficient[0]).all(axis=(1, 2, 3)) & self._is_possible(
                some.packed.T, knowns[0, :, 0].T
            )
        return allowed

    def allows_one(self, arm: int, row: NumpyArray) -> bool:
        """For a live row. It is False where that cannot be told quickly."""
        if self._is_any_row_allowed:
            return True
        if self.intake.type is int and row[-1] % 1:
            return False
        try:
            values = self._at_start.of_reward(arm, self.model.filled(row))[1]
        except CrossesBlocks:
            return False
        knowns = values[-self.model.likelihood.n_knowns :]
        return bool(np.isfinite(values[: -len(knowns)]).all() and self._is_possible(row[1:], knowns))

    def _is_possible(self, columns: NumpyArray, knowns: NumpyArray) -> NumpyArray:
        model, encoding = self.model, self.model.bound.encoding
        with np.errstate(all="ignore"):
            _, *found = (own(*[0.0] * len(model.terms), *knowns) for own in model.likelihood.expressions)
            n_parts = 1 + len(model.terms)
            is_possible = np.isfinite(sum(found[:n_parts])) & (found[n_parts] != 0)
        for name, scale in zip(encoding.outcomes[1:], found[n_parts + 2 :], strict=True):
            is_possible = is_possible & ((scale == 0) | ~np.isnan(columns[encoding.place_of(name)]))
        return is_possible

    # Drawing the latents

    def latents(self, position: NumpyArray, weights: NumpyArray) -> Mapping[str, Array]:
        return dict(map_draws(self._latents_program, (position, weights)))

    @cached_property
    def _latents_program(self) -> Program:
        return Program.of(
            lambda pair: self._latents(*pair), (self.model.start, np.zeros(self.model.blocks.n_weights))
        )

    def latents_of_sampler(
        self, sampler: Engine, n_draws: int, generator: np.random.Generator
    ) -> Mapping[str, Array]:
        draws, trace = dict(sampler.latent_draws(n_draws, generator)), sampler.tracer(self.model.bound)

        def values(draw: Mapping[str, Array]) -> dict[str, Array]:
            found = trace(draw)
            return {name: found.values[name] for name in found.latents}

        return dict(map_draws(Program.of(values, {name: own[..., 0] for name, own in draws.items()}), draws))

    def _sampler(self) -> Engine:
        bound = self.model.bound
        if not self.suits_sampler:
            raise ModelError(
                "The Gaussian fit has failed its check, and the model has too many latents for NUTS. That "
                "comes of a vague prior on weights that few rewards inform, so give those a tighter one. The "
                "bandit has kept its rewards."
            )
        if self._imprint is not None:
            self._imprint.require_unchanged(
                bound.model, (bound.n_arms, bound.n_features if bound.is_contextual else None)
            )
        return MCMCEngine.for_model(bound, np.random.default_rng(self._seed))
