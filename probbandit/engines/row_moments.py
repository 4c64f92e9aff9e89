"""The moments of each arm's rewards over a sample of its rows, for a model whose rows have contexts."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probbandit.arrays import Array
from probbandit.engines.posterior import RewardMoments
from probbandit.families import Statistics
from probbandit.logs import Rows
from probbandit.structure import BoundModel

_SAMPLED_ROWS = 512


def sampled_rows(rows: Rows, n_arms: int, generator: np.random.Generator) -> Rows:
    """From rows in order of arm."""
    count, most = np.asarray(rows.count), max(_SAMPLED_ROWS // n_arms, 12)
    total, is_many = np.bincount(rows.arm, count), np.bincount(rows.arm) > most
    steps = (np.arange(most) + generator.random()) / most
    places = (total.cumsum() - total)[is_many, None] + total[is_many, None] * steps
    picked = np.minimum(count.cumsum().searchsorted(places.ravel(), "right"), len(count) - 1)
    sampled = np.bincount(picked, minlength=len(count)) * np.minimum(total / most, 1)[rows.arm]
    count = np.where(is_many[rows.arm], sampled, count)
    return replace(rows, count=count).take(count > 0)


def moments_over(name: str, bound: BoundModel, rows: Rows, by_row: Mapping[str, Array]) -> RewardMoments:
    """`bound` has that outcome as its reward. `by_row` has its mean, variance and any scale, by draws."""
    reward = bound.encoding.values_of(name, rows)
    if name != bound.encoding.reward and not bound.observes_reward_itself:
        reward = np.asarray(bound.trace(bound.point, rows.arm, reward).observed, float)
    is_seen = by_row["scale"][:, 0] > 0 if "scale" in by_row else np.ones(len(reward), bool)
    rows, reward, of_rows = rows.take(np.asarray(is_seen)), reward[is_seen], by_row["mean"][is_seen]
    reward = reward if bound.values is None else np.take(bound.values, reward.astype(int))
    statistics = Statistics.of_rows(bound.n_arms, rows.arm, reward, count=rows.count)
    share = np.divide(np.asarray(rows.count), statistics.count[rows.arm])[:, None]
    first = np.flatnonzero(np.diff(rows.arm, prepend=-1))

    def average(values: Array) -> Array:
        by_arm = np.zeros((bound.n_arms, values.shape[1]))
        by_arm[rows.arm[first]] = np.add.reduceat(values * share, first)
        return by_arm

    mean, noise = average(of_rows), average(by_row["variance"][is_seen])
    variance = noise + average((of_rows - mean[rows.arm]) ** 2)
    return RewardMoments(mean, variance, noise, statistics, name, bound.has_light_tails)
