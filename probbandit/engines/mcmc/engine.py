"""When to refit, and what to decide with in between."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.engines.base import RewardMoments
from probbandit.engines.mcmc.contextual import ContextPosterior, ContextTarget
from probbandit.engines.mcmc.health import SamplerDiagnostics, SamplerWarning
from probbandit.engines.mcmc.nuts import Chains
from probbandit.engines.mcmc.observations import Summarised
from probbandit.engines.mcmc.particles import ParticlePosterior, Particles
from probbandit.engines.mcmc.sampler import Fit, Sampler, unstarted
from probbandit.engines.mcmc.target import Held, Observations, Target
from probbandit.families import Statistics
from probbandit.structure.sites import require_working_jax

_LEAST_EFFECTIVE_SHARE = 0.25
_LEAST_RETAINED = 0.9
_USES_OF_A_DRAW = 2
_MOST_SURPRISE = 15.0, 0.02
"""In log likelihood, and the further allowance for each reward that the arm has."""
_MOST_REWEIGHTED = 256
"""Rewards a run. More than this at once go straight to a refit."""
_SUMMARY_BLOCKS = 4
_MOST_BLOCKS = 32


@dataclass(frozen=True)
class _Effort:
    n_chains: int
    n_slots: int
    n_retries: int
    runs_at_once: int

    @property
    def n_draws(self) -> int:
        return self.n_chains * self.n_slots


_LIVE = _Effort(n_chains=8, n_slots=128, n_retries=2, runs_at_once=1)
_SIMULATED = _Effort(n_chains=4, n_slots=64, n_retries=1, runs_at_once=4)


@dataclass(frozen=True)
class _State:
    """Replaced whole, so that a refit which fails or is interrupted leaves the last one as it was."""

    observations: Observations
    chains: Chains
    particles: Particles | None
    count: Array
    """Each run's rewards."""
    fitted_count: Array
    """Each run's rewards when its pool was drawn."""
    surprise: Array | None = None
    """Cells by prior draws: how much better than the pool each has predicted the latest rewards."""
    recent: list[tuple[Any, Any]] = field(default_factory=list)
    """Cells and rewards that none of the above has taken in."""


class SampledEngine:
    """Decisions come from a pool that is reweighted by each reward and redrawn when that wears thin."""

    def __init__(
        self,
        target: Target,
        generator: np.random.Generator,
        discount: float | None,
        summary_seed: int = 0,
        start: _State | None = None,
    ) -> None:
        """`discount` is the share of the past that each reward leaves, if it forgets."""
        self.target, self.name, self._discount = target, target.name, discount
        self._generator, self._effort = generator, _LIVE if start is None else _SIMULATED
        self._summary_seed, self._unstarted = summary_seed, unstarted(target, 1, _LIVE.n_chains)
        self._state = start or _State(
            target.no_observations(), self._unstarted, None, np.zeros(1), np.zeros(1)
        )
        self._uses = np.zeros(len(self._state.count))
        self._inspected: tuple[float, Particles, Fit | None] | None = None
        self._warned: dict[int, bool] = {}
        """By the size of the fit, so that a warning about decisions does not silence one about a summary."""
        self.warns = start is None
        """Of poor health. A simulation or a check reports that in its own way."""
        self.refit_health: SamplerDiagnostics | None = None
        """Of the last refit for decisions."""
        self.n_refits = self.n_poor_refits = 0

    def add(self, cell: Any, reward: Any) -> None:
        """Take rewards as `Target.observed` gives them. A few wait for the next decision."""
        state = self._state
        if len(state.recent) + len(cell) <= 2 * _MOST_REWEIGHTED * len(state.count):
            state.recent.append((cell, reward))
        else:
            self._state = self._absorbed(replace(state, recent=[*state.recent, (cell, reward)]))

    def add_many(self, batch: Held) -> None:
        """Take one run's rewards together. Statistics serve unless the target `needs_each_reward`."""
        if size := (batch.count if isinstance(batch, Statistics) else batch[2]).sum():
            state = self._absorbed(self._state)
            past = (
                state.observations.discounted(self._discount**size) if self._discount else state.observations
            )
            self._state = _State(
                _joined(past, batch), state.chains, None, state.count + size, state.fitted_count
            )

    def held(self) -> Held:
        return self._absorbed(self._state).observations.held()

    def restore(self, held: Held, n_rewards: float) -> None:
        """Start a new engine from what another `held`."""
        self._state = replace(
            self._state,
            observations=_joined(self._state.observations, held),
            count=np.full(1, float(n_rewards)),
        )

    def used(self, n_decisions: int) -> None:
        self._uses += n_decisions

    def posterior(self, statistics: Statistics, context: Array | None = None) -> ParticlePosterior:
        """For the next decisions."""
        state = self._state = self._absorbed(self._state)
        # Heavy tails can keep the weights even while the mass moves to another mode, which only new chains
        # find.
        is_cold = (state.count > 2 * state.fitted_count + 2 * self.target.n_arms) | (state.particles is None)
        if state.surprise is not None:
            most = _MOST_SURPRISE[0] + _MOST_SURPRISE[1] * statistics.count
            is_cold |= (state.surprise.max(axis=1).reshape(most.shape) > most).any(axis=0)
        due = is_cold | (self._uses >= _USES_OF_A_DRAW * self._effort.n_draws)
        if self._discount:  # Reweighting takes new rewards in, but cannot let old ones go.
            due |= self._discount ** (state.count - state.fitted_count) < _LEAST_RETAINED
        if state.particles is not None:
            due |= ~(state.particles.effective_share >= _LEAST_EFFECTIVE_SHARE)
        if due.any():
            self._refit(np.flatnonzero(due), np.flatnonzero(is_cold))
        assert self._state.particles is not None
        return self._as_posterior(self._state.particles, state.observations, statistics, context)

    def inspect(
        self, statistics: Statistics, n_draws: int = 0, context: Array | None = None
    ) -> ParticlePosterior:
        """A larger fit to every reward, from its own random stream, which leaves decisions alone."""
        state, n_blocks = self._absorbed(self._state), min(-(-n_draws // _LIVE.n_draws), _MOST_BLOCKS)
        particles = self._inspection(state)[0]
        if n_blocks * _LIVE.n_draws > particles.log_weights.size:
            particles = self._fit_for_inspection(state, n_blocks)[0]
        return self._as_posterior(particles, state.observations, statistics, context)

    def _as_posterior(
        self, particles: Particles, observations: Observations, statistics: Statistics, context: Array | None
    ) -> ParticlePosterior:
        if isinstance(self.target, ContextTarget):
            if context is not None:
                self.target.model.lookups.check(context)
            return ContextPosterior(self.target, particles, observations, statistics, context)
        return ParticlePosterior(self.target, particles, observations, statistics)

    def reward_moments(
        self, statistics: Statistics, of_prior: bool, generator: np.random.Generator
    ) -> RewardMoments:
        state = self._absorbed(self._state)
        held = state.observations.held()
        if of_prior:
            return self.target.prior_moments(generator, held if isinstance(held, tuple) else None)
        table = jax.tree.map(lambda leaf: leaf[..., ::_SUMMARY_BLOCKS], self._inspection(state)[0].table)
        return self.target.reward_moments(table, held, generator)

    def tells_arms_apart(self) -> bool:
        return self.target.tells_arms_apart()

    def full_fit(self) -> Fit | None:
        """The fit behind `inspect`, or None if that draws from the prior."""
        return self._inspection(self._absorbed(self._state))[1]

    def _inspection(self, state: _State) -> tuple[Particles, Fit | None]:
        if self._inspected is None or self._inspected[0] != state.count.item():
            self._inspected = state.count.item(), *self._fit_for_inspection(state, _SUMMARY_BLOCKS)
        return self._inspected[1:]

    def copy(self) -> Self:
        """A copy of the rewards, from which to start runs."""
        other = type(self)(self.target, np.random.default_rng(0), self._discount)
        other._state = replace(self._absorbed(self._state), recent=[])
        return other

    def for_runs(self, n_runs: int, generator: np.random.Generator) -> Self:
        """An engine whose every run starts from this one's rewards."""
        state, chains = self._absorbed(self._state), unstarted(self.target, n_runs, _SIMULATED.n_chains)
        count = np.repeat(state.count, n_runs)
        return type(self)(
            self.target,
            generator,
            self._discount,
            start=_State(state.observations.repeated(n_runs), chains, None, count, count),
        )

    def _absorbed(self, state: _State) -> _State:
        if not state.recent:
            return state
        cells, rewards = zip(*state.recent, strict=True)
        cell, reward, n_runs, particles = (
            np.hstack(cells),
            np.concatenate(rewards),
            len(state.count),
            state.particles,
        )
        surprise = state.surprise
        if particles is None or len(cell) > _MOST_REWEIGHTED * n_runs:
            particles = None
        elif len(cell):
            touched, gains = self.target.log_likelihood(particles.table, state.observations, cell, reward)
            log_weights = particles.log_weights.copy()
            np.add.at(log_weights, touched % n_runs, np.where(np.isnan(gains), -np.inf, gains))
            if (elsewhere := self.target.log_likelihood_elsewhere(cell // n_runs, reward)) is not None:
                surprise = (
                    np.zeros((self.target.n_arms * n_runs, elsewhere.shape[1]))
                    if surprise is None
                    else surprise.copy()
                )
                with np.errstate(all="ignore"):
                    top = gains.max(axis=1)
                    predicted = top + np.log(
                        np.vecdot(np.exp(gains - top[:, None]), particles.shares[cell % n_runs])
                    )
                    np.add.at(
                        surprise, cell, np.nan_to_num(elsewhere - predicted[:, None], posinf=1e9, neginf=-1e9)
                    )
                surprise[cell] = np.maximum(surprise[cell], 0)
            particles = Particles(particles.positions, particles.table, log_weights)
        count = state.count + np.bincount(cell % n_runs, minlength=n_runs)
        past, weights = state.observations, None
        if self._discount:
            # The rewards of one call are simultaneous.
            sizes = np.array([len(part) for part in cells])
            later = (len(cell) - sizes.cumsum()) / n_runs
            past, weights = (
                past.discounted(self._discount ** (len(cell) / n_runs)),
                np.repeat(self._discount**later, sizes),
            )
        return _State(
            past.added(cell, reward, weights), state.chains, particles, count, state.fitted_count, surprise
        )

    def _refit(self, runs: Array, cold: Array) -> None:
        state, effort = self._state, self._effort
        chains: Chains = jax.tree.map(np.copy, state.chains)
        for whole, new in zip(jax.tree.leaves(chains), jax.tree.leaves(self._unstarted), strict=True):
            whole[cold] = new[0, : whole.shape[1]]
        surprise = None if state.surprise is None else state.surprise.copy()
        if surprise is not None:
            surprise.reshape(self.target.n_arms, len(state.count), -1)[:, cold] = 0
        positions = np.empty((len(runs), effort.n_draws, len(self.target.sites)))
        if self._is_at_prior(state):
            positions[:] = [
                self._generator.choice(self.target.prior_positions, effort.n_draws, replace=False)
                for _ in runs
            ]
        else:
            for start in range(0, len(runs), effort.runs_at_once):
                group = runs[start : start + effort.runs_at_once]
                padded = np.resize(group, effort.runs_at_once)
                own = jax.tree.map(lambda leaf, at=padded: leaf[at], chains)
                fit = self._fit(state.observations.for_runs(padded), own, 1, self._generator)
                positions[start : start + len(group)] = fit.draws[: len(group)]
                for whole, part in zip(jax.tree.leaves(chains), jax.tree.leaves(fit.chains), strict=True):
                    whole[group] = part[: len(group)]
                self.refit_health = fit.health[0]
                self.n_refits += len(group)
                self.n_poor_refits += sum(not health.is_good for health in fit.health[: len(group)])
        particles = Particles.of(self.target, positions)
        if state.particles is not None and len(runs) < len(state.count):
            particles = state.particles.with_runs(runs, particles)
        fitted_count = state.fitted_count.copy()
        fitted_count[runs] = state.count[runs]
        self._state = _State(state.observations, chains, particles, state.count, fitted_count, surprise)
        self._uses[runs] = 0

    def _is_at_prior(self, state: _State) -> bool:
        return self.target.can_draw_prior and not state.count.any()

    def _fit_for_inspection(self, state: _State, n_blocks: int) -> tuple[Particles, Fit | None]:
        if self._is_at_prior(state):
            most = max(_SUMMARY_BLOCKS * _LIVE.n_draws, 2_000_000 // self.target.n_arms)
            return Particles.of(self.target, self.target.prior_positions[None, :most]), None
        # From new chains, so that the result depends on the rewards alone and not on what was asked before.
        generator, chains = np.random.default_rng([self._summary_seed, n_blocks]), self._unstarted
        fit = self._fit(state.observations.for_runs(np.zeros(1, int)), chains, n_blocks, generator)
        return Particles.of(self.target, fit.draws), fit

    def _fit(self, data: Any, chains: Chains, n_blocks: int, generator: np.random.Generator) -> Fit:
        require_working_jax()
        with jax.enable_x64(True):
            data = jax.device_put(data)
        fit = Sampler(self.target, data, self._effort.n_slots, generator).fit(
            chains, n_blocks, self._effort.n_retries
        )
        health = fit.health[0]
        if self.warns:
            is_usable = health.is_good or (health.has_two_sound_modes and n_blocks == 1)
            warn, self._warned[n_blocks] = not (is_usable or self._warned.get(n_blocks)), not is_usable
            if warn:
                message = f"MCMC is still unhealthy after trying harder ({health}). {health.advice()}"
                warnings.warn(message, SamplerWarning, stacklevel=2)
        return fit


def _joined(observations: Observations, more: Held) -> Observations:
    if not isinstance(more, Statistics):
        return observations.added(*more)
    assert isinstance(observations, Summarised)
    return observations.merged(more)
