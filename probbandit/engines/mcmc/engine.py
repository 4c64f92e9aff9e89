"""When to refit, and what to decide with in between."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, double_on_cpu
from probbandit.display import fitting_bar
from probbandit.engines.base import Engine, Unsuitable
from probbandit.engines.mcmc.collapsed import CollapsedTarget
from probbandit.engines.mcmc.general import ContextTarget, GeneralTarget
from probbandit.engines.mcmc.health import SamplerDiagnostics, SamplerWarning
from probbandit.engines.mcmc.nuts import Chains
from probbandit.engines.mcmc.particles import ParticlePosterior, Particles
from probbandit.engines.mcmc.sampler import Fit, Sampler, unstarted
from probbandit.engines.mcmc.target import Target
from probbandit.engines.observations import Detail, Observations
from probbandit.engines.posterior import (
    LEAST_RETAINED,
    RewardMoments,
    describe_model_worth,
    draws_for_moments,
)
from probbandit.logs import Rows
from probbandit.structure import BoundModel, NotConjugate, Trace, check_many_rows, recognise_mixed_hierarchy
from probbandit.structure.tracing import require_working_jax

_LEAST_EFFECTIVE_SHARE = 0.25
_USES_OF_A_DRAW = 2
_MOST_SURPRISE = 15.0, 0.02
"""In log likelihood, and the further allowance for each reward that the arm has."""
_MOST_REWEIGHTED = 256
"""Rewards a run. More than this between decisions go straight to a refit."""
_SUMMARY_BLOCKS = 4
_MOST_BLOCKS = 32


class _Effort(NamedTuple):
    n_chains: int
    n_slots: int
    n_retries: int
    runs_at_once: int


_LIVE, _SIMULATED = _Effort(8, 128, 2, 1), _Effort(4, 64, 1, 4)
_BLOCK = _LIVE.n_chains * _LIVE.n_slots


@dataclass(frozen=True)
class _Filter:
    """Replaced whole, so that a refit which fails or is interrupted leaves the last one as it was."""

    chains: Chains
    fitted_count: NumpyArray
    """Each run's rewards when its particles were drawn."""
    weighed: Observations
    """The rewards that the particles' weights reflect."""
    particles: Particles | None = None
    surprise: NumpyArray | None = None
    """Cells by prior draws: how much better than the particles each has predicted the latest rewards."""
    recent: tuple[Rows, ...] = ()


class MCMCEngine(Engine):
    """Decisions come from particles, which each reward reweights, and which are redrawn when worn thin."""

    name = "mcmc"
    most_useful_rows = _MOST_REWEIGHTED
    can_be_pickled = False
    most_runs = 64

    def __init__(self, target: Target, form: str, reason: str) -> None:
        self._target = target
        self.form = form
        self.reason = reason
        self._unstarted = unstarted(target, _LIVE.n_chains)
        self.needs_rows, self.can_draw_prior = target.needs_rows, target.can_draw_prior
        self.refit_diagnostics: SamplerDiagnostics | None = None
        super().__init__(target.n_arms, target.rewards)

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        check_many_rows(bound)
        target = (ContextTarget if bound.is_contextual else GeneralTarget)(bound, generator)
        return cls(
            target,
            f"{type(bound.reference.reward).__name__} rewards",
            f"NUTS samples {bound.describe_latents()}.",
        )

    def restore(self, observations: Observations) -> None:
        super().restore(observations)
        self._effort, self._uses = _LIVE if self.n_runs == 1 else _SIMULATED, np.zeros(self.n_runs)
        chains = jax.tree.map(lambda leaf: leaf.repeat(self.n_runs, axis=0), self._new_chains())
        self._filter = _Filter(chains, np.zeros(self.n_runs), observations)
        self._inspected: tuple[Particles, Fit | None] | None = None
        self._has_warned: dict[int, bool] = {}
        """By the size of the fit, so that a warning about decisions does not silence one about a summary."""

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:
        self._target.check_contexts(contexts, names)

    def observed(self, rows: Rows) -> tuple[Rows, NumpyArray]:
        reward, allowed = self._target.observed(replace(rows, arm=rows.arm // self.n_runs))
        return replace(rows, reward=reward), allowed

    def detail_of(self, observed: Rows) -> Detail | None:
        return self._target.detail_of(observed, self.n_arms * self.n_runs)

    def prepare(self, batch: Observations, observed: Rows | None = None) -> Self:
        other, now = copy.copy(self), self._filter
        other._observations, other._inspected = self._followed_by(batch), None
        n_unweighed = other._observations.seen.sum() - now.weighed.seen.sum()
        if (
            now.particles is None
            or observed is None
            or observed.count is not None
            or n_unweighed > _MOST_REWEIGHTED * self.n_runs
        ):
            other._filter = _Filter(now.chains, now.fitted_count, other._observations)
        else:
            other._filter = replace(now, recent=(*now.recent, observed))
        return other

    @property
    def has_fit(self) -> bool:
        return self._filter.particles is not None

    def refresh(self) -> None:
        self._caught_up(may_renew=True)

    def posterior(self, context: NumpyArray | None, n_decisions: int) -> ParticlePosterior:
        # Without a new reward, worn particles wait for `refresh`, so that no decision stalls.
        particles = self._caught_up(may_renew=bool(self._filter.recent) or self.n_runs > 1)
        self._uses += n_decisions
        return ParticlePosterior(self._target, particles, self._observations.statistics, context)

    def _caught_up(self, may_renew: bool) -> Particles:
        now = self._filter = self._reweighted()
        count = self._observations.seen.reshape(-1, self.n_runs).sum(axis=0)
        # Heavy tails can keep the weights even while the mass moves to another mode, which only new chains
        # find.
        is_cold = (count > 2 * now.fitted_count + 2 * self.n_arms) | (now.particles is None)
        if now.surprise is not None:
            most = _MOST_SURPRISE[0] + _MOST_SURPRISE[1] * self._observations.statistics.count
            is_cold |= (now.surprise.max(axis=1) > most).reshape(-1, self.n_runs).any(axis=0)
        is_worn = self._uses >= _USES_OF_A_DRAW * self._effort.n_chains * self._effort.n_slots
        is_due = is_cold | (is_worn & may_renew)
        if self.discount:  # Reweighting takes new rewards in, but cannot let old ones go.
            is_due |= self.discount ** (count - now.fitted_count) < LEAST_RETAINED
        if now.particles is not None:
            is_due |= ~(now.particles.effective_share >= _LEAST_EFFECTIVE_SHARE)
        return self._refit(is_due, is_cold, count) if now.particles is None or is_due.any() else now.particles

    def inspect(self, context: NumpyArray | None, n_draws: int = 0) -> ParticlePosterior:
        particles, n_blocks = self._inspection()[0], min(-(-n_draws // _BLOCK), _MOST_BLOCKS)
        if n_blocks * _BLOCK > particles.log_weights.size:
            particles = self._fit_for_inspection(n_blocks)[0]
        return ParticlePosterior(self._target, particles, self._observations.statistics, context)

    def fit(self) -> Fit | None:
        return self._inspection()[1]

    def describe(self) -> list[str]:
        health, bound = "there are no rewards yet, so draws come straight from the prior.", self._target.bound
        if (fit := self.fit()) is not None:
            found = fit.diagnostics[0]
            health = f"good ({found})." if found.is_good else f"poor ({found}). {found.advice()}"
        return [f"Health: {health}", describe_model_worth(bound)]

    def reward_moments(self, generator: np.random.Generator, of_prior: bool) -> RewardMoments | None:
        return next(iter(self.outcome_moments(generator, of_prior)), None)

    def outcome_moments(self, generator: np.random.Generator, of_prior: bool) -> list[RewardMoments]:
        target = self._target
        if not of_prior:
            table = jax.tree.map(lambda leaf: leaf[..., ::_SUMMARY_BLOCKS], self._inspection()[0].table)
            return target.outcome_moments(table, self._observations, generator)
        table = target.table(target.prior_positions[None, : draws_for_moments(self.n_arms)])
        contexts = replace(
            Observations.empty(self.n_arms, self.rewards.categories), detail=self._observations.detail
        )
        return target.outcome_moments(table, contexts, generator) if self.can_draw_prior else []

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        """A fit is thinned to `n_draws`, which divides its size."""
        if self._is_at_prior() or (fit := self.fit()) is None:
            positions = generator.choice(self._target.prior_positions, n_draws, replace=False)
        else:
            positions = fit.draws[0, :: fit.draws.shape[1] // n_draws]
        return {"position": positions.T, **self._target.arm_draws(positions, self.statistics, generator)}

    def tracer(self, bound: BoundModel) -> Callable[[Mapping[str, Array]], Trace]:
        return self._target.trace

    def _new_chains(self) -> Chains:
        new, n_chains = self._unstarted, self._effort.n_chains
        return Chains(new.position[:, :n_chains], new.step[:, :n_chains], new.cov_factor)

    def _is_at_prior(self) -> bool:
        return self.can_draw_prior and not self._observations.seen.any()

    def _reweighted(self) -> _Filter:
        now, n_runs = self._filter, self.n_runs
        if not now.recent or now.particles is None:
            return now
        cell, packed = (
            np.concatenate(parts)
            for parts in zip(*((rows.arm, rows.packed) for rows in now.recent), strict=True)
        )
        cell, gains, elsewhere = self._target.weigh(now.particles.table, now.weighed, cell, packed)
        log_weights, surprise = now.particles.log_weights.copy(), None
        np.add.at(log_weights, cell % n_runs, np.where(np.isnan(gains), -np.inf, gains))
        if elsewhere is not None:
            surprise = (
                np.zeros((self.n_arms * n_runs, elsewhere.shape[1]))
                if now.surprise is None
                else now.surprise.copy()
            )
            with np.errstate(all="ignore"):
                top = gains.max(axis=1, keepdims=True)
                predicted = np.vecdot(np.exp(gains - top), now.particles.shares[cell % n_runs])[:, None]
                np.add.at(surprise, cell, np.fmin(np.fmax(elsewhere - top - np.log(predicted), -1e9), 1e9))
            surprise[cell] = np.maximum(surprise[cell], 0)
        particles = Particles(now.particles.positions, now.particles.table, log_weights)
        return _Filter(now.chains, now.fitted_count, self._observations, particles, surprise)

    def _refit(self, is_due: NumpyArray, is_cold: NumpyArray, count: NumpyArray) -> Particles:
        now, effort, runs = self._filter, self._effort, np.flatnonzero(is_due)
        chains: Chains = jax.tree.map(np.copy, now.chains)
        for whole, new in zip(jax.tree.leaves(chains), jax.tree.leaves(self._new_chains()), strict=True):
            whole[is_cold] = new
        positions = np.empty((len(runs), effort.n_chains * effort.n_slots, len(self._target.sites)))
        if self._is_at_prior():
            for own in positions:
                own[:] = self.generator.choice(self._target.prior_positions, len(own), replace=False)
        else:
            for start in range(0, len(runs), effort.runs_at_once):
                group = runs[start : start + effort.runs_at_once]
                padded = np.resize(group, effort.runs_at_once)
                fit = self._sample(
                    padded, jax.tree.map(lambda leaf, at=padded: leaf[at], chains), 1, self.generator
                )
                positions[start : start + len(group)] = fit.draws[: len(group)]
                for whole, part in zip(jax.tree.leaves(chains), jax.tree.leaves(fit.chains), strict=True):
                    whole[group] = part[: len(group)]
                self.refit_diagnostics = fit.diagnostics[0]
                self.n_refits += len(group)
                self.n_poor_refits += sum(not found.is_good for found in fit.diagnostics[: len(group)])
        particles = Particles.of(self._target, positions)
        if now.particles is not None and not is_due.all():
            particles = now.particles.with_runs(runs, particles)
        surprise = None if now.surprise is None else now.surprise * np.tile(~is_cold, self.n_arms)[:, None]
        self._filter = _Filter(
            chains, np.where(is_due, count, now.fitted_count), self._observations, particles, surprise
        )
        self._uses[runs] = 0
        return particles

    def _inspection(self) -> tuple[Particles, Fit | None]:
        self._inspected = self._inspected or self._fit_for_inspection(_SUMMARY_BLOCKS)
        return self._inspected

    def _fit_for_inspection(self, n_blocks: int) -> tuple[Particles, Fit | None]:
        if self._is_at_prior():
            most = max(_SUMMARY_BLOCKS * _BLOCK, 2_000_000 // self.n_arms)
            return Particles.of(self._target, self._target.prior_positions[None, :most]), None
        # From new chains, so that the result depends on the rewards alone and not on what was asked before.
        fit = self._sample(
            np.zeros(1, int), self._unstarted, n_blocks, np.random.default_rng([self.seed, n_blocks])
        )
        return Particles.of(self._target, fit.draws), fit

    def _sample(self, runs: NumpyArray, chains: Chains, n_blocks: int, generator: np.random.Generator) -> Fit:
        require_working_jax()
        with double_on_cpu():
            data = jax.device_put(self._target.data(self._observations, runs))
        with fitting_bar(self.is_quiet) as bar:
            sampler = Sampler(self._target, data, self._effort.n_slots, generator, bar.update)
            fit = sampler.fit(chains, n_blocks, self._effort.n_retries)
        fit = replace(fit, draws=self._target.completed(fit.draws, data, generator))
        found = fit.diagnostics[0]
        is_news = not (found.is_good or self._has_warned.get(n_blocks))
        self._has_warned[n_blocks] = not found.is_good
        if is_news and not self.is_quiet:
            warnings.warn(
                f"MCMC is still unhealthy after trying harder ({found}). {found.advice()}",
                SamplerWarning,
                stacklevel=2,
            )
        return fit


class CollapsedEngine(MCMCEngine):
    name = "collapsed"

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        return bool(bound.shared_latents()) and not bound.is_contextual

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        if bound.is_contextual:
            raise Unsuitable(cls.name, "it takes a context")
        try:
            hierarchy = recognise_mixed_hierarchy(bound)
        except NotConjugate as refusal:
            given = "even given its shared latents, " * bool(bound.shared_latents())
            raise Unsuitable(cls.name, given + refusal.reason) from None
        family, shared = hierarchy.example.name, ", ".join(map(repr, bound.shared_latents()))
        reason = f"Given {shared}, the arms are {family}. NUTS samples those, and arms are drawn exactly."
        return cls(CollapsedTarget(bound, hierarchy, generator), f"hierarchical {family}", reason)
