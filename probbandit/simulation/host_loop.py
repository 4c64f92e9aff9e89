"""The loop for any engine and policy, in NumPy over a batch of runs. Arrays are arms by runs."""

import collections
from collections.abc import Callable, Iterator

import numpy as np

from probbandit.arrays import NumpyArray, as_columns
from probbandit.bandit import State
from probbandit.engines import Engine
from probbandit.logs import Rows
from probbandit.policies import Uniform, select
from probbandit.simulation.environments import Round
from probbandit.simulation.rules import LEADERS, Outcome, Schedule, from_truth, gaps_to_best
from probbandit.variates import NumpyVariates


def play_on_host(
    name: str,
    bandit: State,
    rounds: Iterator[Round],
    contexts: NumpyArray | None,
    schedule: Schedule,
    checkpoints: NumpyArray,
    random: NumpyVariates,
    report: Callable[[int], None],
) -> Outcome:
    """Play the runs that are the columns of `random`. `report` hears of each round."""
    n_runs, shape, policy = random.shape[1], random.shape, bandit.settings.policy
    engine = bandit.engine.holding(
        bandit.engine.observations.repeated(n_runs), n_runs=n_runs, generator=random.generator, is_quiet=True
    )
    runs = np.arange(n_runs)
    available = as_columns(bandit.active)
    pulls, pending, by_rank, lost = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(n_runs)
    in_flight: collections.deque[Rows] = collections.deque()
    ends, regret, leaders_pulls = set(checkpoints.tolist()), [], []
    for t, now in zip(range(max(ends)), rounds, strict=False):
        context = None if contexts is None else contexts[now.row]
        if paid := [in_flight.popleft() for _ in range(int(schedule.n_learnt(t)) - t + len(in_flight))]:
            _learn(name, bandit, engine, paid, random)
            for rows in paid:
                pending[rows.arm, runs] -= 1
        if context is not None or schedule.begins_batch(t):
            n_decisions = int(schedule.batch_size) if context is None else 1
            posterior = engine.posterior(context, n_decisions) if bandit.needs_posterior else None
            view = select.view(engine.statistics, posterior, pending, 0, available, bandit.settings.minimize)
        view.round = bandit.n_rewards + t + 1
        arm = select.best_arms(policy, select.scores(policy, view, random, bandit.first_pulls), random)
        gaps = gaps_to_best(now.worth, bandit)
        gap = gaps[arm, runs]
        lost += gap
        by_rank[(gaps < gap).sum(axis=0), runs] += 1
        pulls[arm, runs] += 1
        pending[arm, runs] += 1
        in_flight.append(_as_rows(name, bandit, arm, now.pay(arm), context))
        report(1)
        if t + 1 in ends:
            regret.append(lost.copy())
            leaders_pulls.append(by_rank[:LEADERS].copy())
    return Outcome(np.array(regret), pulls, np.array(leaders_pulls), engine.n_refits, engine.n_poor_refits)


def _as_rows(
    name: str, bandit: State, arm: NumpyArray, paid: dict[str, NumpyArray], context: NumpyArray | None
) -> Rows:
    encoding = bandit.settings.encoding
    if type(bandit.settings.policy) is Uniform:  # It learns nothing, so any outcome will do.
        return Rows(arm, np.nan_to_num(paid.get(encoding.reward, next(iter(paid.values())))))
    if len(encoding.outcomes) == 1 and encoding.reward not in paid and "reward" in paid:
        return Rows(arm, paid["reward"], None, context)
    if missing := [each for each in encoding.outcomes if each not in paid]:
        raise ValueError(
            f"The bandit {name!r} learns from {missing[0]!r}, but the truth gives "
            f"{', '.join(map(repr, paid))}."
        )
    for outcome in encoding.names(source="outcome"):
        np.asarray(context)[:, encoding.place_of(outcome)] = paid[outcome]
    return Rows(arm, paid[encoding.reward], None, context)


def _learn(name: str, bandit: State, engine: Engine, rounds: list[Rows], random: NumpyVariates) -> None:
    n_runs = engine.n_runs
    cell = (np.array([rows.arm for rows in rounds]) * n_runs + np.arange(n_runs)).ravel()
    reward = np.concatenate([rows.reward for rows in rounds])
    contexts = [rows.context for rows in rounds if rows.context is not None]
    bandit.rewards.check_rows(reward, lambda _: from_truth(name))
    reward = bandit.rewards.rounded(reward, random.resized(reward.shape))
    engine.add(
        Rows(cell, reward, None, np.concatenate(contexts) if contexts else None), lambda _: from_truth(name)
    )
