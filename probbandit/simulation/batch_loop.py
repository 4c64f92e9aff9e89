"""The loop that plays a batch at a time, as a live test is run. Arrays are arms by runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probbandit.arrays import NumpyArray, as_columns
from probbandit.bandit import State
from probbandit.bandit.selection import with_floor
from probbandit.engines import Engine, Posterior
from probbandit.policies import Thompson, select
from probbandit.simulation.ledger import Learner, Ledger
from probbandit.simulation.plan import Plan
from probbandit.simulation.rules import LEADERS, Ending, Outcome, Schedule, gaps_to_best
from probbandit.simulation.truths import Truth
from probbandit.variates import NumpyVariates

_DRAWS = 1024
_VALUES_AT_ONCE = 1 << 22
_VALUES_KEPT = 1 << 23
"""Of the final draws of all a bandit's runs."""
_DECISIONS_FOR_WEIGHTS = 256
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
    n_arms, n_runs = shape = len(bandit.arms), len(runs)
    gaps = gaps_to_best(truth.worth[runs].T, bandit)
    leaders = gaps.argsort(axis=0, kind="stable")[:LEADERS]
    n_kept = min(_VALUES_KEPT // truth.worth.size, _n_draws(n_arms)) * (plan.max_loss is not None)
    ending, playing = Ending.before(truth.worth[runs].T, gaps, n_kept), np.arange(n_runs)
    pulls, standing, standings = np.zeros(shape), np.zeros((1 + len(leaders), n_runs)), []
    look = _Look(learner, ledger.engine, 0, 0, generator)
    weights = look.weights(plan.floor)
    for batch, start in enumerate(range(0, horizon, int(schedule.batch_size))):
        end = min(start + int(schedule.batch_size), horizon)
        counts = (end - start) * (np.arange(n_arms)[:, None] == ending.picked)
        if len(playing):
            counts[:, playing] = generator.multinomial(end - start, weights.T).T
        pulls += counts
        now = gaps_to_best(truth.worth_in(batch)[runs].T, bandit)
        gain = np.vstack([(counts * now).sum(axis=0), np.take_along_axis(counts, leaders, axis=0)])
        inside = checkpoints[(start < checkpoints) & (checkpoints <= end)]
        standings += [standing + gain * ((at - start) / (end - start)) for at in inside]
        standing += gain
        ending.saved += (end - start) * now[~bandit.retired].mean(axis=0) - gain[0]
        if len(playing) and (end < horizon or plan.max_loss is not None):
            ledger.end_batch(batch, counts[:, playing])
            look = _Look(learner, ledger.engine, batch + 1, end, generator)
            weights = look.weights(plan.floor) if end < horizon else weights
            if plan.max_loss is not None:
                goes_on = ~_stop(look, ending, playing, plan.max_loss, end)
                playing, weights = playing[goes_on], weights[:, goes_on]
                if len(playing) and not goes_on.all():
                    ledger.keep(goes_on)
        report(end - start)
    by_checkpoint, engine = np.array(standings), ledger.engine
    return Outcome(
        by_checkpoint[:, 0],
        pulls,
        by_checkpoint[:, 1:],
        engine.n_refits,
        engine.n_poor_refits,
        None if plan.max_loss is None else ending,
    )


def _stop(look: "_Look", ending: Ending, playing: NumpyArray, max_loss: float, n_rounds: int) -> NumpyArray:
    """Note what each run would pick now, and say which stop, by the rule of `Bandit.should_stop`."""
    active, runs = ~look.learner.bandit.retired, np.arange(len(playing))
    with np.errstate(invalid="ignore"):
        loss = np.nan_to_num((look.gains.max(axis=0) - look.gains).mean(axis=-1), nan=np.inf)
    picked, moments = loss.argmin(axis=0), look.posterior.moments()
    stops = loss[picked, runs] < max_loss
    if moments is not None:
        stops &= np.isfinite(moments[1][active]).all(axis=0)
    ending.rounds[playing], ending.stopped[playing], ending.picked[playing] = n_rounds, stops, picked
    ending.prob_best[playing] = look.prob_best[picked, runs]
    ending.draws[..., playing] = np.moveaxis(look.draws[..., : len(ending.draws)], -1, 0)
    return stops


def _n_draws(n_arms: int) -> int:
    return int(np.clip(_VALUES_AT_ONCE // n_arms, 16, _DRAWS))


@dataclass(frozen=True)
class _Look:
    """What a bandit makes of its rewards before a batch. Weights and stopping share its draws."""

    learner: Learner
    engine: Engine
    batch: int
    n_rounds: int
    generator: np.random.Generator

    @cached_property
    def posterior(self) -> Posterior:
        return self.engine.posterior(self.learner.context(np.array([self.batch])), _DRAWS)

    @cached_property
    def draws(self) -> NumpyArray:
        """Of worth, as arms by runs by draws."""
        return np.asarray(self.posterior.many_draws(_n_draws(self.engine.n_arms), self._random))

    @cached_property
    def gains(self) -> NumpyArray:
        """The draws with costs negated, and with retired arms below all others."""
        bandit = self.learner.bandit
        gains = -self.draws if bandit.settings.minimize else self.draws
        return gains if bandit.active is None else np.where(bandit.active[:, None, None], gains, -np.inf)

    @cached_property
    def prob_best(self) -> NumpyArray:
        return np.asarray(select.shares(Thompson(), self.gains, self.engine.n_arms).mean(axis=-1))

    def weights(self, floor: float) -> NumpyArray:
        bandit = self.learner.bandit
        chances = self.prob_best if type(bandit.settings.policy) is Thompson else self._chances()
        floored = with_floor(chances / chances.sum(axis=0), bandit.active, floor)
        return np.asarray(floored / floored.sum(axis=0))

    def _chances(self) -> NumpyArray:
        bandit, random = self.learner.bandit, self._random
        view = select.view(
            self.engine.statistics,
            self.posterior if bandit.needs_posterior else None,
            np.zeros(random.shape),
            bandit.n_rewards + self.n_rounds + 1,
            as_columns(bandit.active),
            bandit.settings.minimize,
        )
        policy, wins, unused = (
            bandit.settings.policy,
            np.zeros(random.shape),
            self.generator.bit_generator.state,
        )
        for _ in range(_DECISIONS_FOR_WEIGHTS):
            wins += select.shares(policy, select.scores(policy, view, random, bandit.first_pulls), len(wins))
            if self.generator.bit_generator.state == unused:
                break
        return wins

    @property
    def _random(self) -> NumpyVariates:
        return NumpyVariates(self.generator, (self.engine.n_arms, self.engine.n_runs))
