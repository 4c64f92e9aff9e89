"""The loop for contexts and sampled engines, in NumPy over a batch of runs. Arrays are arms by runs."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.bandit import Snapshot
from probbandit.bandit.decisions import best_arms
from probbandit.engines import LinearEngine, SampledEngine
from probbandit.families import Statistics
from probbandit.logs import Rows
from probbandit.policies.base import turn_scores
from probbandit.simulation.environments import Round
from probbandit.simulation.runner import LEADERS, Outcome, Schedule, gaps_to_best
from probbandit.variates import NumpyVariates


class _Learner:
    """What a bandit has learnt in each run."""

    def __init__(self, name: str, bandit: Snapshot, random: NumpyVariates) -> None:
        self._name, self._bandit, self._random, n_runs = name, bandit, random, random.shape[1]
        self.statistics = jax.tree.map(lambda leaf: np.repeat(leaf[..., None], n_runs, -1), bandit.statistics)
        self.engine: Any = bandit.engine
        if isinstance(self.engine, LinearEngine | SampledEngine):
            self.engine = self.engine.for_runs(n_runs, random.generator)
        else:
            self.engine = as_columns(self.engine)

    def learn(self, rounds: list[Rows]) -> None:
        """From rewards that arrive together."""
        rules, (n_arms, n_runs), cells, seen, batches = self._bandit.rewards, self._random.shape, [], [], []
        for given in rounds:
            reward = rules.rounded(given.reward, self._random.resized((n_runs,)))
            observed, allowed = Rows(given.arm, reward, None, given.context).packed, np.True_
            if isinstance(self.engine, SampledEngine):
                observed, allowed = self.engine.target.observed(
                    given.arm, rules.for_model(reward), given.context
                )
            if not (allowed := allowed & np.isfinite(given.reward) & rules.allows(given.reward)).all():
                where = f"that the truth gave the bandit {self._name!r}"
                raise rules.refusal(given.reward.item(allowed.argmin()), where)
            cells.append(given.arm * n_runs + np.arange(n_runs))
            seen.append(observed)
            batches.append(Statistics.of_round(n_arms, given.arm, reward, rules.categories))
        if isinstance(self.engine, LinearEngine | SampledEngine):
            self.engine.add(np.concatenate(cells), np.concatenate(seen))
        past = self.statistics.discounted((self._bandit.discount or 1.0) ** len(rounds))
        self.statistics = functools.reduce(Statistics.merged, batches, past)


def play_on_host(
    name: str,
    bandit: Snapshot,
    rounds: Iterator[Round],
    shape: tuple[int, int],
    contexts: Array | None,
    schedule: Schedule,
    generator: np.random.Generator,
    report: Callable[[int], None],
) -> Outcome:
    """As `play_runs`. At the end of a batch, the runs whose pools have worn thin are refitted together."""
    (n_arms, n_runs), random, policy = shape, NumpyVariates(generator, shape), bandit.policy
    learner, runs, available = _Learner(name, bandit, random), np.arange(n_runs), as_columns(bandit.available)
    sampled = learner.engine if isinstance(learner.engine, SampledEngine) else None
    pulls, pending, by_rank, lost = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(n_runs)
    in_flight: collections.deque[Rows] = collections.deque()
    checkpoints, regret, leaders_pulls = set(schedule.checkpoints.tolist()), [], []
    for t, now in zip(range(max(checkpoints)), rounds, strict=False):
        context, begins_batch = None if contexts is None else contexts[now.row], t % schedule.batch_size == 0
        if begins_batch and (paid := [in_flight.popleft() for _ in range(len(in_flight) - schedule.delay)]):
            learner.learn(paid)
            for rows in paid:
                pending[rows.arm, runs] -= 1
        if begins_batch or context is not None:
            state = policy.state(
                learner.engine, learner.statistics, pending, 0.0, available, bandit.minimize, context
            )
        state.round = bandit.n_rewards + t + 1
        with np.errstate(all="ignore"):  # An arm may have no rewards to score.
            scores = policy.scores(state, random)
        if needed := policy.rewards_needed(n_arms):
            scores = np.where(state.is_short(needed), turn_scores(state), scores)
        arm = best_arms(state.offered(scores), shape, generator)
        if sampled is not None:
            sampled.used(1)
        gaps = gaps_to_best(now.worth, bandit)
        gap = gaps[arm, runs]
        lost += gap
        by_rank[(gaps < gap).sum(axis=0), runs] += 1
        pulls[arm, runs] += 1
        pending[arm, runs] += 1
        in_flight.append(Rows(arm, now.pay(arm), None, context))
        report(1)
        if t + 1 in checkpoints:
            regret.append(lost.copy())
            leaders_pulls.append(by_rank[:LEADERS].copy())
    refits = (0, 0) if sampled is None else (sampled.n_refits, sampled.n_poor_refits)
    return Outcome(np.array(regret), pulls, np.array(leaders_pulls), *refits)
