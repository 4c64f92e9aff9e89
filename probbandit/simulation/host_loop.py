"""The loop for bandits on the sampled engines, in NumPy over a batch of runs. Arrays are arms by runs."""

import collections
import functools
from collections.abc import Callable

import jax
import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.bandit import Snapshot
from probbandit.bandit.decisions import best_arms
from probbandit.engines import SampledEngine
from probbandit.families import Statistics
from probbandit.policies.base import turn_scores
from probbandit.simulation.runner import Outcome, Schedule, leaders
from probbandit.simulation.worlds import World
from probbandit.variates import NumpyVariates, with_variates


@jax.jit
def _draw_rewards(world: World, arm: Array, seed: Array) -> Array:
    return with_variates(functools.partial(world.reward, arm), seed, arm.shape)


def play_sampled_runs(
    name: str,
    bandit: Snapshot,
    world: World,
    gaps: Array,
    schedule: Schedule,
    seed: np.random.SeedSequence,
    report: Callable[[int], None],
) -> Outcome:
    """As `play_runs`. At the end of a batch, the runs whose pools have worn thin are refitted together."""
    assert isinstance(bandit.engine, SampledEngine)
    (n_arms, n_runs), generator = gaps.shape, np.random.default_rng(seed)
    engine, policy, rules = bandit.engine.for_runs(n_runs, generator), bandit.policy, bandit.rewards
    held, available = bandit.statistics, as_columns(bandit.available)
    statistics = Statistics(
        *(np.repeat(leaf[:, None], n_runs, 1) for leaf in (held.count, held.mean, held.squares))
    )
    runs, random = np.arange(n_runs), NumpyVariates(generator, gaps.shape)
    pulls, pending, regret = np.zeros(gaps.shape), np.zeros(gaps.shape), []
    in_flight: collections.deque[Array] = collections.deque()

    def pay(arm: Array) -> tuple[Array, Array, Statistics]:
        with jax.enable_x64(True):
            reward = np.asarray(_draw_rewards(world, arm, generator.integers(2**32, size=2, dtype=np.uint32)))
        rounded = rules.rounded(reward, random.resized(arm.shape))
        observed, allowed = engine.target.observed(arm, rules.for_model(rounded))
        if not (allowed := allowed & np.isfinite(reward) & rules.allows(reward)).all():
            raise rules.refusal(reward.item(allowed.argmin()), f"that the truth gave the bandit {name!r}")
        pending[arm, runs] -= 1
        return (
            arm * n_runs + runs,
            observed,
            Statistics(1.0 * (np.arange(n_arms)[:, None] == arm), rounded, 0.0),
        )

    best, leaders_pulls = leaders(gaps), []
    checkpoints = set(schedule.checkpoints.tolist())
    for t in range(max(checkpoints)):
        if t % schedule.batch_size == 0:
            if paid := [pay(in_flight.popleft()) for _ in range(len(in_flight) - schedule.delay)]:
                cells, observed, batches = zip(*paid, strict=True)
                engine.add(np.hstack(cells), np.hstack(observed))
                past = statistics.faded((bandit.retention or 1.0) ** len(paid))
                statistics = functools.reduce(Statistics.merged, batches, past)
            state = policy.state(engine, statistics, pending, 0.0, available, bandit.minimize)
        state.round = bandit.n_rewards + t + 1
        is_short = state.is_short(policy.rewards_needed(n_arms) or 0)
        scores = state.offered(np.where(is_short, turn_scores(state), policy.scores(state, random)))
        arm = best_arms(scores, gaps.shape, generator)
        engine.used(1)
        pulls[arm, runs] += 1
        pending[arm, runs] += 1
        in_flight.append(arm)
        report(1)
        if t + 1 in checkpoints:
            regret.append(np.einsum("ar,ar->r", pulls, gaps))
            leaders_pulls.append(np.take_along_axis(pulls, best, axis=0))
    return Outcome(np.array(regret), pulls, np.array(leaders_pulls), engine.n_refits, engine.n_poor_refits)
