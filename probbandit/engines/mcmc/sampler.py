"""From wherever the chains were to healthy draws: tuning, checking and retrying."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.mcmc.health import Modes, SamplerDiagnostics
from probbandit.engines.mcmc.nuts import SAMPLE_STATS, Chains, Plan, Stretch, advance
from probbandit.engines.mcmc.target import Target
from probbandit.variates import seed_words

_LOG_DENSITY = SAMPLE_STATS.index("lp")
_WINDOW = 16
_MOST_WINDOWS = 12
_MOST_DENSE = 64
_START_SPREADS = (1, 1, 1, 1, 0.3, 0.1, 0.01, 4, 20)
"""Starts are prior draws, and also nearer ones for a vague prior and further ones for a narrow support."""
_RETRIES = [(0.95, 3), (0.99, 6)]
"""The acceptance rate and thinning with which a poor fit is tried again."""


@dataclass(frozen=True)
class Fit:
    draws: NumpyArray
    """Runs by draws by coordinates, chain after chain."""
    sample_stats: NumpyArray
    """Runs by chains by draws by `SAMPLE_STATS`."""
    chains: Chains
    diagnostics: list[SamplerDiagnostics]


def unstarted(target: Target, n_chains: int) -> Chains:
    """One run's chains, which have no position yet, and the prior's scale."""
    finite = np.where(np.isfinite(target.prior_positions), target.prior_positions, 0)
    low, high = np.quantile(finite, [0.16, 0.84], axis=0)
    scale = np.where(high > low, (high - low) / 2, 1)
    cov_factor = np.diag(scale) if len(scale) <= _MOST_DENSE else scale
    position = np.full((1, n_chains, len(scale)), np.nan)
    return Chains(position, np.full((1, n_chains), 0.5), cov_factor[None])


@dataclass(frozen=True)
class Sampler:
    target: Target
    data: Any
    """With the runs on the first axis."""
    n_slots: int
    """Draws from each chain in one block."""
    generator: np.random.Generator

    def fit(self, chains: Chains, n_blocks: int, n_retries: int) -> Fit:
        chains, settled = self._tuned(self._started(chains), 0.8)
        fit = self._sampled(chains, n_blocks, Plan(0 if settled else _WINDOW, self.n_slots, 1, 0.8, 10))
        for acceptance, thin in _RETRIES[:n_retries]:
            good = np.array([diagnostics.is_good for diagnostics in fit.diagnostics])
            if good.all():
                break
            by_chain = fit.draws.reshape(*chains.step.shape, -1, fit.draws.shape[-1])
            chains = replace(fit.chains, cov_factor=_whitened(fit.chains.cov_factor, by_chain)[0])
            chains = self._regrouped(
                chains, list(map(Modes.of, by_chain, fit.sample_stats[..., _LOG_DENSITY]))
            )
            plan = Plan(_WINDOW * thin, self.n_slots, thin, acceptance, 10)
            retry = self._sampled(self._tuned(chains, acceptance)[0], n_blocks, plan)
            diagnostics = [
                old if keep else new
                for keep, old, new in zip(good, fit.diagnostics, retry.diagnostics, strict=True)
            ]
            retry.draws[good], retry.sample_stats[good] = fit.draws[good], fit.sample_stats[good]
            fit = replace(retry, diagnostics=diagnostics)
        for run, of_run in enumerate(fit.diagnostics):
            if not of_run.chains_agree:
                self._weigh_modes(fit, run)
        return fit

    def _weigh_modes(self, fit: Fit, run: int) -> None:
        """In place. How many chains fall into a mode says nothing of its mass."""
        stats = fit.sample_stats[run]
        by_chain = fit.draws[run].reshape(*stats.shape[:2], -1)
        modes = Modes.of(by_chain, stats[..., _LOG_DENSITY])
        if len(modes.log_mass) == 1:
            return
        diagnostics = fit.diagnostics[run]
        within = [
            SamplerDiagnostics.of(by_chain[modes.of_chain == mode], diagnostics.divergent, self.target.sites)
            for mode in range(len(modes.log_mass))
        ]
        fit.diagnostics[run] = replace(
            diagnostics, has_two_sound_modes=len(within) == 2 and all(each.chains_agree for each in within)
        )
        picked = modes.resampled(stats.shape[1], self.generator)
        fit.draws[run], stats[:] = (
            fit.draws[run, picked],
            stats.reshape(len(picked), -1)[picked].reshape(stats.shape),
        )

    def _advance(self, chains: Chains, plan: Plan) -> Stretch:
        seeds = seed_words(self.generator, chains.step.shape)

        def run(which: slice) -> Stretch:
            some = Chains(chains.position[:, which], chains.step[:, which], chains.cov_factor)
            with jax.enable_x64(True):
                stretch = advance(self.target.density, self.n_slots, some, self.data, plan, seeds[:, which])
            result: Stretch = jax.tree.map(np.asarray, stretch)
            return result

        n_runs, n_chains = chains.step.shape
        if n_runs > 1:  # A simulation keeps the cores busy already.
            return run(slice(None))
        halves = [slice(n_chains // 2), slice(n_chains // 2, None)]
        if plan.n_keep == 0:  # This comes first in a fit, so it may compile, which one thread should do.
            parts = list(map(run, halves))
        else:
            with ThreadPoolExecutor(2) as pool:
                parts = list(pool.map(run, halves))
        joined: Stretch = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
        return joined

    def _density(self, chains: Chains, position: Array) -> Array:
        found = self._advance(replace(chains, position=position), Plan(0, 0, 1, 0.8, 1)).density
        return np.where(np.isfinite(found), found, -np.inf)

    def _lags(self, density: Array, best: Array) -> Array:
        """Whether a chain is lower than any posterior draw, or any mode that matters, could be."""
        return ~(density > best - 100 - len(self.target.sites))

    def _started(self, chains: Chains) -> Chains:
        """Restart, each on its own, the chains that have no position or that new rewards have stranded."""
        position, best = chains.position, self._density(chains, chains.position)

        def trial(factor: float) -> Array:
            return self.target.scaled(self.generator.choice(self.target.prior_positions, best.shape), factor)

        lost = self._lags(
            best, np.maximum(best, self._density(chains, trial(0.01))).max(axis=1, keepdims=True)
        )
        for attempt in range(50 * len(_START_SPREADS)):
            if not lost.any() or (attempt >= len(_START_SPREADS) and np.isfinite(best).all()):
                break
            candidate = trial(_START_SPREADS[attempt % len(_START_SPREADS)])
            found = self._density(chains, candidate)
            # Taking any higher start would herd the chains into the tallest mode, and hide the others.
            better = lost & np.isfinite(found) & self._lags(best, found)
            position, best = np.where(better[..., None], candidate, position), np.where(better, found, best)
        if np.isinf(best).any():
            raise ModelError(
                "NUTS cannot start: the model's log density or its gradient is not finite at draws from the "
                "prior. Look for a log, root or division that leaves its domain, also inside jnp.where, and "
                "for rewards that the prior all but rules out. The bandit has kept its rewards."
            )
        return replace(chains, position=position)

    def _regrouped(self, chains: Chains, modes: list[Modes]) -> Chains:
        """Move the chains whose modes have no weight to the best place that any of them has found.

        Each chain may have some arms in their best modes and none all, so the best chain tries the others'
        arms.
        """
        runs, arms, negligible = np.arange(len(modes)), self.target.coordinates.arms, modes[0].negligible
        log_mass = np.array([each.log_mass[each.of_chain] for each in modes])
        leader, density = log_mass.argmax(axis=1), self._density(chains, chains.position)
        best, gained = chains.position[runs, leader], np.zeros(len(runs))
        for arm in np.unique(arms[np.any([each.is_disputed for each in modes], axis=0) & (arms >= 0)]):
            candidates = np.where(arms == arm, chains.position, best[:, None])
            found = self._density(chains, candidates)
            gain = np.nan_to_num(found.max(axis=1) - found[runs, leader])
            best = np.where((gain > negligible)[:, None], candidates[runs, found.argmax(axis=1)], best)
            gained += gain * (gain > negligible)
        is_moved = log_mass < (log_mass[runs, leader] + gained - negligible)[:, None]
        is_moved |= self._lags(density, density.max(axis=1, keepdims=True))
        position = np.where(is_moved[..., None], best[:, None], chains.position)
        return Chains(
            position, np.where(is_moved, chains.step[runs, leader, None], chains.step), chains.cov_factor
        )

    def _tuned(self, chains: Chains, acceptance: float) -> tuple[Chains, bool]:
        """Run short windows until the whitening fits the posterior and the step size stops growing."""
        previous_step: Numbers = 0.0
        for _ in range(_MOST_WINDOWS):
            stretch = self._advance(chains, Plan(_WINDOW, _WINDOW, 1, acceptance, 7))
            cov_factor, fits = _whitened(chains.cov_factor, stretch.draws[:, :, :_WINDOW])
            step = np.median(stretch.step, axis=1, keepdims=True)
            settled = fits & ((step > 0.35) | (step < 1.3 * previous_step)).ravel()
            chains = Chains(stretch.position, stretch.step, chains.cov_factor)
            if settled.all():
                # One window is too short for a chain to find its step alone.
                return replace(chains, step=np.broadcast_to(step, chains.step.shape)), True
            chains.cov_factor = np.where(
                settled.reshape(-1, *[1] * (cov_factor.ndim - 1)), chains.cov_factor, cov_factor
            )
            # The old step suited the old whitening, and a good one allows about this.
            chains.step = np.where(settled[:, None], chains.step, np.maximum(chains.step, 0.2))
            previous_step = step
        return chains, False

    def _sampled(self, chains: Chains, n_blocks: int, plan: Plan) -> Fit:
        blocks, stats, divergences = [], [], np.zeros(len(chains.step))
        for block in range(n_blocks):
            stretch = self._advance(chains, replace(plan, n_adapt=0) if block else plan)
            chains = Chains(stretch.position, stretch.step, chains.cov_factor)
            blocks.append(stretch.draws)
            stats.append(stretch.sample_stats)
            divergences += np.mean(stretch.divergences, axis=1)
        draws = np.concatenate(blocks, axis=2)
        shares = divergences / (n_blocks * self.n_slots * plan.thin)
        diagnostics = [
            SamplerDiagnostics.of(*run, self.target.sites) for run in zip(draws, shares, strict=True)
        ]
        return Fit(
            draws.reshape(len(draws), -1, draws.shape[-1]), np.concatenate(stats, axis=2), chains, diagnostics
        )


def _whitened(cov_factor: Array, draws: Array) -> tuple[Array, Any]:
    """A better root for each run, from its chains' draws, and whether the present one is near enough."""
    n_runs, n_chains, n_draws, size = draws.shape
    # Deviations within chains, so that chains that are still far apart do not inflate the scale.
    deviations = (draws - draws.mean(axis=2, keepdims=True)).reshape(n_runs, -1, size)
    dense = cov_factor.ndim == 3
    white = np.linalg.solve(cov_factor, deviations.mT).mT if dense else deviations / cov_factor[:, None]
    scale = np.clip(white.std(axis=1), 1e-3, 1e3)
    fits = ((scale > 0.5) & (scale < 2)).all(axis=1)
    if not dense:
        return cov_factor * scale, fits
    white = white / scale[:, None]
    # Few draws overstate correlations, so those are shrunk.
    trust = n_chains * n_draws / (n_chains * n_draws + 2 * size)
    correlation = trust * (white.mT @ white) / white.shape[1] + (1 - trust) * np.eye(size)
    return cov_factor @ (scale[:, :, None] * np.linalg.cholesky(correlation)), fits
