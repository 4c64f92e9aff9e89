"""Each arm's rewards in one stretch of time after another, as `Statistics` that are stretches by arms."""

from dataclasses import dataclass, field

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.families import Statistics
from probbandit.logs.levels import in_order, recoded
from probbandit.logs.log import Decided, Groups, Log
from probbandit.logs.order import look_sorted

PERIOD = "period"
FEWEST_REWARDS = 128
"""Of a stretch."""
_MOST_STRETCHES = 64
_MOST_CELLS = 16_384


@dataclass(frozen=True)
class Stretched:
    """A log's `Detail` that may have its stretches already, which saves a pass over the rows."""

    stretches: Statistics | None = field(default=None, kw_only=True)


def most_stretches(n_arms: int) -> int:
    return min(_MOST_STRETCHES, _MOST_CELLS // max(n_arms, 1)) or 1


def stretches_of(log: Log) -> Statistics:
    """By the log's periods, the repeats of its aggregated rows, or the order of its single rewards.

    A log that shows none of those is one stretch. Weights and estimates are no counts, so they give none.
    """
    n_arms, whole = len(log.labels), log.statistics
    if log.se is not None or log.shape == "weighted":
        return no_stretches(n_arms)
    if PERIOD in log.inputs and PERIOD in log.levels:
        rows, levels = log.context_rows, log.levels[PERIOD]
        period = recoded(np.asarray(rows.context)[:, log.inputs.index(PERIOD)], levels, in_order(levels))
        groups = log.groups or Groups(rows, np.zeros(len(period)))
    elif log.source_rows is not None:
        groups, period = log.source_rows, _periods_of_repeats(log.source_rows.means.arm)
    elif isinstance(log.detail, Stretched) and log.detail.stretches is not None:
        return log.detail.stretches
    elif isinstance(log.decisions, Decided) and (n := how_many(n_arms, log.rows.arm, log.rows.reward)) > 1:
        return of_rewards(n_arms, log.rows.arm, log.rows.reward, n)
    else:
        return whole.as_columns(n_arms)
    means, stretch = groups.means, _within_limit(period, period.max(initial=0) + 1, n_arms)
    n, cell = stretch.max(initial=0) + 1, stretch * n_arms + means.arm
    held = Statistics.of_rows(n * n_arms, cell, means.reward, count=means.count)
    held.m2 = held.m2 + np.bincount(cell, groups.m2, n * n_arms)
    # Rows of means alone get their spread from the model, and only for each arm as a whole.
    held = held.as_columns(n_arms)
    lacking = np.maximum(whole.m2 - pooled(held, np.zeros(n, int)).m2, 0)
    return Statistics(held.count, held.mean, held.m2 + lacking * held.count / np.maximum(whole.count, 1))


def how_many(n_arms: int, arm: NumpyArray, reward: NumpyArray) -> int:
    """The stretches into which single rewards are cut, or 0 if their order is not time's."""
    wanted = min(len(arm) // FEWEST_REWARDS, most_stretches(n_arms))
    return 0 if look_sorted(arm, reward) else max(wanted, 1)


def of_rewards(n_arms: int, arm: NumpyArray, reward: NumpyArray, n_stretches: int) -> Statistics:
    return Statistics.of_rows(n_stretches * n_arms, cells_of(n_arms, arm, n_stretches), reward).as_columns(
        n_arms
    )


def cells_of(n_arms: int, arm: NumpyArray, n_stretches: int) -> NumpyArray:
    """Of rows that are cut into equal stretches."""
    sizes = np.diff(np.arange(n_stretches + 1) * len(arm) // n_stretches)
    cells = np.repeat(np.arange(n_stretches) * n_arms, sizes)
    cells += arm
    return cells


def no_stretches(n_arms: int) -> Statistics:
    return Statistics(*np.zeros((3, 0, n_arms)))


def among_arms(stretches: Statistics, n_arms: int, position: NumpyArray) -> Statistics:
    """With its arms at these positions among that many."""
    n_given = len(stretches.count)
    return _regrouped(stretches, _within_limit(np.arange(n_given), n_given, n_arms), position, n_arms)


def pooled(stretches: Statistics, group: NumpyArray) -> Statistics:
    """With one stretch for all those of each group."""
    n_arms = stretches.count.shape[1]
    return _regrouped(stretches, group, np.arange(n_arms), n_arms)


def all_together(stretches: Statistics) -> Statistics:
    """Each arm's rewards over all time."""
    one = pooled(stretches, np.zeros(len(stretches.count), int))
    return Statistics(one.count[0], one.mean[0], one.m2[0])


def _regrouped(stretches: Statistics, group: NumpyArray, position: NumpyArray, n_arms: int) -> Statistics:
    flat = Statistics(stretches.count.ravel(), stretches.mean.ravel(), stretches.m2.ravel())
    cell = (group[:, None] * n_arms + position).ravel()
    return flat.by_arm((group.max(initial=-1) + 1) * n_arms, cell).as_columns(n_arms)


def _within_limit(period: NumpyArray, n_periods: int, n_arms: int) -> NumpyArray:
    """The stretch of each."""
    return period * min(n_periods, most_stretches(n_arms)) // max(n_periods, 1)


def _periods_of_repeats(arm: NumpyArray) -> NumpyArray:
    """Rows may go period by period, or arm by arm with as many for each. In any other order they are one."""
    count = np.bincount(arm)[arm]
    if np.count_nonzero(np.diff(arm)) < len(np.unique(arm)) and len(np.unique(count)) == 1:
        return np.arange(len(arm)) % count
    period, seen = np.zeros(len(arm), int), set[int]()
    for row, own in enumerate(arm.tolist()):
        if own in seen:
            period[row], seen = 1, set()
        seen.add(own)
    return period.cumsum() * (period.sum() < count.max(initial=0))
