"""The loop that plays a batch at a time, as a live test is run. Arrays are arms by runs."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probbandit.arrays import NumpyArray, as_columns
from probbandit.bandit import State
from probbandit.bandit.propensities import with_floor
from probbandit.engines import Engine, Posterior
from probbandit.policies import Thompson, select
from probbandit.policies.batches import batch_shares
from probbandit.simulation.ledger import Learner, Ledger
from probbandit.simulation.plan import Plan
from probbandit.simulation.rules import LEADERS, Ending, Outcome, Schedule, gaps_to_best
from probbandit.simulation.truths import Truth
from probbandit.variates import NumpyVariates

_DRAWS = 1024
_VALUES_AT_ONCE = 1 << 22
_VALUES_KEPT = 1 << 23
"""Of the final draws of all a bandit's runs."""
_LARGE_BATCH, _FEW_ARMS = 10_000, 100


def suits(bandit: State, schedule: Schedule) -> bool:
    """Whether it plays as the loops over rounds would, and faster."""
    policy = bandit.settings.policy
    is_blind = policy.is_vectorised and not (policy.uses_pending or policy.uses_round or bandit.first_pulls)
    return bool(is_blind and schedule.batch_size >= _LARGE_BATCH and len(bandit.arms) <= _FEW_ARMS)


def most_runs(n_arms: int) -> int:
    return max(_VALUES_AT_ONCE // (n_arms * _DRAWS), 1)


def play_batches(
    learner: Learner,
    truth: Truth,
    runs: NumpyArray,
    schedule: Schedule,
    plan: Plan,
    checkpoints: NumpyArray,
    generator: np.random.Generator,
    report: Callable[[int], None],
) -> Outcome:
    """`report` hears of each batch's rounds."""
    bandit, horizon, ledger = learner.bandit, int(checkpoints[-1]), Ledger(learner, truth, runs, generator)
    worth, max_loss = truth.worth[runs].T, plan.max_loss
    gaps = gaps_to_best(worth, bandit)
    leaders = gaps.argsort(axis=0, kind="stable")[:LEADERS]
    n_kept = 0 if max_loss is None else min(_VALUES_KEPT // truth.worth.size, _n_draws(len(worth)))
    ending, playing = Ending.before(worth, gaps, n_kept), np.arange(len(runs))
    # A run's standing is its regret, and then the leaders' pulls.
    pulls, standing, standings = np.zeros(worth.shape), np.zeros((1 + len(leaders), len(runs))), []
    size = int(schedule.batch_size)
    look = _Look(bandit, ledger.engine, learner.context(np.array([0])), generator)
    weights = look.weights(0, min(size, horizon), plan.floor)
    for batch, start in enumerate(range(0, horizon, size)):
        end = min(start + size, horizon)
        counts = (end - start) * (np.arange(len(worth))[:, None] == ending.picked)
        counts[:, playing] = generator.multinomial(end - start, weights.T).T
        gaps_now = gaps_to_best(truth.worth_in(batch)[runs].T, bandit)
        gain = np.vstack([(counts * gaps_now).sum(axis=0), np.take_along_axis(counts, leaders, axis=0)])
        inside = checkpoints[(start < checkpoints) & (checkpoints <= end)]
        standings += [standing + gain * ((at - start) / (end - start)) for at in inside]
        pulls, standing = pulls + counts, standing + gain
        ending.saved += (end - start) * gaps_now[~bandit.retired].mean(axis=0) - gain[0]
        if len(playing) and (end < horizon or max_loss is not None):
            ledger.end_batch(batch, counts[:, playing])
            look = _Look(bandit, ledger.engine, learner.context(np.array([batch + 1])), generator)
            weights = look.weights(end, min(size, horizon - end), plan.floor) if end < horizon else weights
            if max_loss is not None and (stops := look.judge(ending, playing, end, max_loss)).any():
                playing, weights = playing[~stops], weights[:, ~stops]
                ledger.drop(stops)
        report(end - start)
    regret, leaders_pulls = np.array(standings)[:, 0], np.array(standings)[:, 1:]
    refits = ledger.engine.n_refits, ledger.engine.n_poor_refits
    return Outcome(regret, pulls, leaders_pulls, *refits, None if max_loss is None else ending)


def _n_draws(n_arms: int) -> int:
    return int(np.clip(_VALUES_AT_ONCE // n_arms, 16, _DRAWS))


class _Sample(NamedTuple):
    draws: NumpyArray
    """Of worth, as arms by runs by draws."""
    gains: NumpyArray
    """The same with costs negated, and with retired arms below all others."""
    prob_best: NumpyArray


class _Look:
    """What a bandit makes of its rewards between two batches. Weights and stopping share its draws."""

    def __init__(
        self, bandit: State, engine: Engine, context: NumpyArray | None, generator: np.random.Generator
    ) -> None:
        self._bandit, self._engine, self._context = bandit, engine, context
        self._random = NumpyVariates(generator, (engine.n_arms, engine.n_runs))

    def weights(self, n_rounds: int, batch_size: int, floor: float) -> NumpyArray:
        """As `Bandit.weights`, after this many rounds."""
        is_thompson = type(self._bandit.settings.policy) is Thompson
        wins = self._sample.prob_best if is_thompson else self._wins(n_rounds, batch_size)
        floored = with_floor(wins / wins.sum(axis=0), self._bandit.active, floor)
        return np.asarray(floored / floored.sum(axis=0))

    def judge(self, ending: Ending, playing: NumpyArray, n_rounds: int, max_loss: float) -> NumpyArray:
        """Note what each run would pick now, and say which stop, by the rule of `Bandit.should_stop`."""
        sample, active = self._sample, ~self._bandit.retired
        with np.errstate(invalid="ignore"):
            loss = (sample.gains.max(axis=0) - sample.gains).mean(axis=-1)
        loss = np.where(active[:, None], np.nan_to_num(loss, nan=np.finfo(float).max), np.inf)
        picked, stops = loss.argmin(axis=0), loss.min(axis=0) < max_loss
        if (moments := self._posterior().moments()) is not None:
            stops &= np.isfinite(np.asarray(moments[1][active])).all(axis=0)
        ending.rounds[playing], ending.stopped[playing], ending.picked[playing] = n_rounds, stops, picked
        ending.prob_best[playing] = sample.prob_best[picked, np.arange(len(playing))]
        ending.draws[..., playing] = np.moveaxis(sample.draws[..., : len(ending.draws)], -1, 0)
        return np.asarray(stops)

    def _posterior(self) -> Posterior:
        return self._engine.posterior(self._context, 0)

    @cached_property
    def _sample(self) -> _Sample:
        bandit, n_arms = self._bandit, self._engine.n_arms
        draws = np.asarray(self._posterior().many_draws(_n_draws(n_arms), self._random))
        gains = -draws if bandit.settings.minimize else draws
        gains = gains if bandit.active is None else np.where(bandit.active[:, None, None], gains, -np.inf)
        return _Sample(draws, gains, select.shares(Thompson(), gains, n_arms).mean(axis=-1))

    def _wins(self, n_rounds: int, batch_size: int) -> NumpyArray:
        bandit, random, policy = self._bandit, self._random, self._bandit.settings.policy
        view = select.view(
            self._engine.statistics,
            self._posterior() if bandit.needs_posterior else None,
            np.zeros(random.shape),
            bandit.n_rewards + n_rounds + 1,
            as_columns(bandit.active),
            bandit.settings.minimize,
        )
        return batch_shares(policy, view, random, bandit.first_pulls, batch_size)
