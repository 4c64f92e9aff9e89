"""From wherever the chains were to healthy draws: tuning, checking and retrying."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray, double_on_cpu
from probbandit.checks import ModelError
from probbandit.engines.mcmc.health import SamplerDiagnostics
from probbandit.engines.mcmc.modes import Modes, find_modes
from probbandit.engines.mcmc.nuts import Chains, Plan, Stretch, advance
from probbandit.engines.mcmc.target import Target
from probbandit.variates import seed_words

_WINDOW = 16
_MOST_WINDOWS = 12
_MOST_DENSE = 64
_START_SPREADS = (1, 1, 1, 1, 0.3, 0.1, 0.01, 4, 20)
"""Starts are prior draws, and also nearer ones for a vague prior and further ones for a narrow support."""
_RETRIES = [(0.95, 3), (0.99, 6)]
"""The acceptance rate and thinning with which a poor fit is tried again."""
_SCOUTS_A_CHAIN = 4
_SCOUTING = Plan(24, 1, 1, 0.6, 3)
_NEW_GROUND = 6.0
"""How far a scout must be from every chain, in the posterior's deviations."""
_MOST_JUMPS = 16
"""Between one transition and the next."""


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
    scale = target.prior_scale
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
    tick: Callable[[], object]
    """It hears of each stretch of transitions."""

    def fit(self, chains: Chains, n_blocks: int, n_retries: int) -> Fit:
        is_cold = np.isnan(np.asarray(chains.position)).any()
        chains, settled = self._tuned(self._started(chains), 0.8)
        if is_cold and not self.target.is_log_concave and (scouted := self._scouted(chains)):
            chains, settled = self._tuned(scouted, 0.8)[0], False
        fit, chains = self._attempt(
            chains, n_blocks, Plan(0 if settled else _WINDOW, self.n_slots, 1, 0.8, 10)
        )
        for acceptance, thin in _RETRIES[:n_retries]:
            good = np.array([diagnostics.is_good for diagnostics in fit.diagnostics])
            if good.all():
                break
            plan = Plan(_WINDOW * thin, self.n_slots, thin, acceptance, 10)
            retry, chains = self._attempt(self._tuned(chains, acceptance)[0], n_blocks, plan)
            diagnostics = [
                old if keep else new
                for keep, old, new in zip(good, fit.diagnostics, retry.diagnostics, strict=True)
            ]
            retry.draws[good], retry.sample_stats[good] = fit.draws[good], fit.sample_stats[good]
            fit = replace(retry, diagnostics=diagnostics)
        return fit

    def _attempt(
        self, chains: Chains, n_blocks: int, plan: Plan, may_regroup: bool = True
    ) -> tuple[Fit, Chains]:
        """A fit, and the chains with which to try again if it is poor."""
        fit = self._sampled(chains, n_blocks, plan)
        if all(diagnostics.is_good for diagnostics in fit.diagnostics):
            return fit, fit.chains
        by_chain = fit.draws.reshape(*chains.step.shape, -1, fit.draws.shape[-1])
        modes = [find_modes(draws, self.target.coordinates.arms) for draws in by_chain]
        again = self._regrouped(
            replace(fit.chains, cov_factor=_whitened(chains.cov_factor, by_chain)[0]), modes
        )
        if may_regroup and not np.array_equal(again.position, fit.chains.position):
            plan = replace(plan, n_adapt=_WINDOW * plan.thin)
            return self._attempt(self._tuned(again, plan.acceptance)[0], n_blocks, plan, may_regroup=False)
        if any(modes):
            # Any chain may jump to the narrowest mode. Later fits start from chains that have not jumped,
            # which still know of the light modes.
            step = np.broadcast_to(fit.chains.step.min(axis=1, keepdims=True), chains.step.shape)
            jumped = self._sampled(replace(fit.chains, step=step), n_blocks, plan, modes)
            # Where most chains have a mode to themselves there may be more, so their disagreement stands.
            diagnostics = [
                old if any(2 * len(each) > step.shape[1] for each in own[:-1] or own) else new
                for own, old, new in zip(modes, fit.diagnostics, jumped.diagnostics, strict=True)
            ]
            fit = replace(jumped, chains=fit.chains, diagnostics=diagnostics)
        return fit, again

    def _advance(self, chains: Chains, plan: Plan) -> Stretch:
        self.tick()
        seeds = seed_words(self.generator, chains.step.shape)

        def run(which: slice) -> Stretch:
            some = Chains(chains.position[:, which], chains.step[:, which], chains.cov_factor)
            with double_on_cpu():
                stretch = advance(self.target.density, self.n_slots, some, self.data, plan, seeds[:, which])
            result: Stretch = jax.tree.map(np.asarray, stretch)
            return result

        n_runs, n_chains = chains.step.shape
        if n_runs > 1:  # A simulation keeps the cores busy already.
            return run(slice(None))
        halves = [slice(n_chains // 2), slice(n_chains // 2, None)]
        # The first call of a fit may compile, which one thread should do; and one transition is not worth
        # two.
        if plan.n_adapt + plan.n_keep <= 1:
            parts = list(map(run, halves))
        else:
            with ThreadPoolExecutor(2) as pool:
                parts = list(pool.map(run, halves))
        joined: Stretch = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
        return joined

    def _density(self, chains: Chains, position: Array) -> NumpyArray:
        found = self._advance(replace(chains, position=position), Plan(0, 0, 1, 0.8, 1)).density
        return np.where(np.isfinite(np.asarray(found)), found, -np.inf)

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

    def _scouted(self, chains: Chains) -> Chains | None:
        """With spare chains moved to the modes that short climbs from far-flung starts find, if any are new.

        A scout may have some arms in new modes and the rest in poor ones, so each arm is also tried alone.
        """
        (_, n_chains, size), arms = chains.position.shape, self.target.coordinates.arms
        sd = np.linalg.norm(chains.cov_factor.reshape(len(chains.step), size, -1), axis=-1)[:, None, None]
        position, density = chains.position.copy(), self._density(chains, chains.position)
        least = density.min(axis=1, keepdims=True) - 2 * self._negligible
        for starts in np.split(
            self.target.far_flung(_SCOUTS_A_CHAIN * n_chains, self.generator), _SCOUTS_A_CHAIN
        ):
            scouts = self._advance(replace(chains, position=starts + 0 * position), _SCOUTING).position
            gap = scouts[:, :, None] - position[:, None]
            distance = np.abs(np.asarray(gap))
            is_far = distance > _NEW_GROUND * sd
            strayed = np.unique(arms[is_far.all(axis=2).any(axis=(0, 1)) & (arms >= 0)])
            for block in [np.ones(size, bool), *(arms == arm for arm in strayed)]:
                is_high = self._density(chains, np.where(block, scouts, chains.position)) > least
                for run, scout in np.argwhere(is_high):
                    points = np.vstack([position[run], scouts[run, scout]])[:, block]
                    is_near = (abs(points[:, None] - points) <= _NEW_GROUND * sd[run, 0][:, block]).all(
                        axis=-1
                    )
                    spare = np.flatnonzero(is_near[:-1].sum(axis=1) > 1)
                    if len(spare) and not is_near[-1, :-1].any():
                        position[run, spare[-1], block] = points[-1]
        return None if np.array_equal(position, chains.position) else replace(chains, position=position)

    @property
    def _negligible(self) -> float:
        """A gap in log mass that leaves a mode no weight, beyond the error of its estimate."""
        return float(7 + len(self.target.sites) ** 0.5 / 2)

    def _regrouped(self, chains: Chains, modes: list[list[Modes]]) -> Chains:
        """Move the chains out of modes that have no weight."""
        before = chains.position
        for turn in range(max(map(len, modes))):
            own = [found[turn] if turn < len(found) else None for found in modes]
            for to in range(max(len(each) for each in own if each)):
                chains = self._jumped(chains, own, np.full(chains.step.shape, to), self._negligible)
        density = self._density(chains, chains.position)
        is_stranded = self._lags(density, density.max(axis=1, keepdims=True))
        leader = np.where(is_stranded, density.argmax(axis=1, keepdims=True), np.arange(density.shape[1]))
        runs = np.arange(len(leader))[:, None]
        chains = Chains(chains.position[runs, leader], chains.step[runs, leader], chains.cov_factor)
        # A chain that was light as a whole may have been alone in some arm's mode, which gets one back.
        place = np.broadcast_to(np.arange(leader.shape[1]), leader.shape)
        for turn in () if np.array_equal(before, chains.position) else range(max(map(len, modes)) - 1):
            own = [found[turn] if turn < len(found) - 1 else None for found in modes]
            is_moved = place < np.array([[len(each) if each else 0] for each in own])
            chains = self._jumped(chains, own, place, np.where(is_moved, -self._negligible, np.inf))
        return chains

    def _jumped(self, chains: Chains, modes: list[Modes | None], to: NumpyArray, least: Numbers) -> Chains:
        """Each chain jumps to a mode of its run if the log of its acceptance ratio is above `least`."""
        landed, log_ratio = np.array(chains.position), -self._density(chains, chains.position)
        for run, own in enumerate(modes):
            if own:
                landed[run], of_volume = own.jump(landed[run], to[run] % len(own))
                log_ratio[run] += of_volume
        is_taken = log_ratio + self._density(chains, landed) > least
        return replace(chains, position=np.where(is_taken[..., None], landed, chains.position))

    def _advance_with_jumps(self, chains: Chains, plan: Plan, modes: list[list[Modes]]) -> Stretch:
        """As `_advance`, where adapting is only waiting for the modes to fill."""
        n_jumps, shape, transitions = min(max(map(len, modes)), _MOST_JUMPS), chains.step.shape, []
        for _ in range(plan.n_adapt + plan.n_keep * plan.thin):
            orders = [self.generator.permutation(len(own)) for own in modes]
            for turn in range(n_jumps):
                picked = [
                    own[at[turn]] if turn < len(own) else None for own, at in zip(modes, orders, strict=True)
                ]
                to, least = (
                    self.generator.integers(2**32, size=shape),
                    -self.generator.exponential(size=shape),
                )
                chains = self._jumped(chains, picked, to, least)
            last = self._advance(chains, replace(plan, n_adapt=0, n_keep=1, thin=1))
            chains = replace(chains, position=last.position)
            transitions.append((last.position, last.sample_stats[:, :, 0].copy(), last.divergences))
        draws, stats, diverged = (
            np.stack(own[plan.n_adapt :], axis=2) for own in zip(*transitions, strict=True)
        )
        stats = stats[:, :, :: plan.thin]
        stats[..., 0] = diverged.reshape(*shape, -1, plan.thin).any(axis=-1)
        return replace(
            last, draws=draws[:, :, :: plan.thin], sample_stats=stats, divergences=diverged.sum(axis=2)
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

    def _sampled(
        self, chains: Chains, n_blocks: int, plan: Plan, modes: list[list[Modes]] | None = None
    ) -> Fit:
        blocks, stats, divergences = [], [], np.zeros(len(chains.step))
        for block in range(n_blocks):
            own = replace(plan, n_adapt=0 if block else 2 * _WINDOW if modes else plan.n_adapt)
            stretch = self._advance_with_jumps(chains, own, modes) if modes else self._advance(chains, own)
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
    # Where constant rewards drive a noise to 0, rounding alone may be far past that clip.
    size_of_white = np.sqrt((white**2).mean(axis=1))
    white = white / np.where(size_of_white > 1e3, size_of_white, scale)[:, None]
    # Few draws overstate correlations, so those are shrunk.
    trust = n_chains * n_draws / (n_chains * n_draws + 2 * size)
    correlation = trust * (white.mT @ white) / white.shape[1] + (1 - trust) * np.eye(size)
    return cov_factor @ (scale[:, :, None] * np.linalg.cholesky(correlation)), fits
