"""A log as one batch of rewards for a bandit."""

from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Array
from probbandit.engines import LinearEngine, SampledEngine
from probbandit.families import Rewards, Statistics
from probbandit.families.base import unknown_noise
from probbandit.logs import Arms, Log, Rows


@dataclass(frozen=True)
class Batch:
    position: Array
    """Of each of the log's arms among the bandit's."""
    statistics: Statistics
    rows: Rows | None = None
    """By the bandit's arms and as its likelihood sees them, for an engine that takes rows."""

    def pass_to(self, engine: LinearEngine | SampledEngine) -> None:
        if self.rows is None:
            if isinstance(engine, SampledEngine):
                engine.add_many(self.statistics)
        elif self.rows.count is not None:
            engine.add_many((self.rows.arm, self.rows.packed, self.rows.count))
        elif len(self.rows.arm):
            engine.add(self.rows.arm, self.rows.packed)


def require_one_experiment(log: Log) -> None:
    if log.n_experiments > 1:
        raise ValueError(
            f"The log holds {log.n_experiments} experiments, and a bandit is one. Pass that one's rows, "
            "or learn a prior from them all with pb.fit_prior."
        )


def read_batch(
    log: Log,
    context: Array | None,
    arms: Arms,
    rewards: Rewards,
    noise: Array | None,
    sampled: SampledEngine | None,
    generator: np.random.Generator,
) -> Batch:
    """Raises an error that names the row if any of the log cannot be taken."""
    require_one_experiment(log)
    position = arms.positions(log)
    if log.se is not None:
        return Batch(position, _as_rewards(log, position, noise).by_arm(len(arms), position))
    log.check(rewards)
    # A few rows let a sampled engine reweight its draws instead of refitting.
    wants_rows = sampled is not None and (
        sampled.target.needs_each_reward or (log.has_rewards and len(log) <= 1000)
    )
    if not (wants_rows or rewards.needs_each_reward or context is not None):
        return Batch(position, log.statistics.by_arm(len(arms), position))
    logged = log.rows
    own_arm, reward, count = rewards.rounded_rows(logged.arm, logged.reward, logged.count, generator)
    arm = position[own_arm]
    statistics = Statistics.of_rows(len(arms), arm, reward, rewards.categories, count)
    if sampled is None or not len(arm):
        return Batch(position, statistics, None if context is None else Rows(arm, reward, count, context))
    observed, allowed = sampled.target.observed(arm, rewards.for_model(reward), context)
    if not allowed.all():
        row = int(allowed.argmin())
        raise rewards.refusal(reward.item(row), f"in {log.describe(own_arm[row], reward[row])}")
    return Batch(position, statistics, Rows.unpacked(arm, observed, count))


def _as_rewards(log: Log, position: Array, noise: Array | None) -> Statistics:
    """An estimate says as much as the number of rewards whose mean would have its standard error."""
    if noise is None:
        raise unknown_noise()
    return Statistics((noise[position] / log.se) ** 2, log.statistics.mean, log.statistics.m2)
