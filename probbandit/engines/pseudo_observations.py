"""A few weighted rewards an arm whose likelihood is that of all its rewards, up to a constant."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.engines.observations import group_numbers
from probbandit.families import Categories, Rewards, Statistics
from probbandit.families.late import LateAmount, LateConversion
from probbandit.families.revenue import ZeroOrAmount
from probbandit.families.support import AMOUNTS, BINARY, COUNTS, NON_NEGATIVE, REAL, Support
from probbandit.logs import Encoding, Log, Rows
from probbandit.logs.log import with_rows

PseudoObserve = Callable[[Statistics], tuple[None, Array, Array]]
"""Gives the density's data: no arm index, since there is one block an arm; rewards; and their counts."""


def _two_points(held: Statistics) -> tuple[None, Array, Array]:
    sd = np.sqrt(held.m2 / np.maximum(held.count, 1))
    return None, np.stack([held.mean - sd, held.mean + sd], -1), np.stack([held.count / 2] * 2, -1)


def _mean(held: Statistics) -> tuple[None, Array, Array]:
    return None, held.mean[..., None], held.count[..., None]


def _neighbours(held: Statistics) -> tuple[None, Array, Array]:
    """The whole numbers on either side of the mean, which are 0 and 1 for a mean of 1."""
    below = np.maximum(np.ceil(held.mean) - 1, 0)
    above = held.count * (held.mean - below)
    return None, np.stack([below, below + 1], -1).astype(int), np.stack([held.count - above, above], -1)


def _zero_and_two_amounts(held: Statistics) -> tuple[None, Array, Array]:
    assert held.category_counts is not None
    zeros, sales = np.moveaxis(np.asarray(held.category_counts), -2, 0)
    _, amounts, counts = _two_points(replace(held, category_counts=np.array([zeros, sales])).without_zeros())
    amounts = np.where(amounts == 0, 1e-100, amounts)
    return None, np.insert(amounts, 0, 0, axis=-1), np.concatenate([zeros[..., None], counts], axis=-1)


def categories(held: Statistics) -> tuple[None, Array, Array]:
    assert held.category_counts is not None
    counts = held.category_counts.mT
    return None, np.broadcast_to(np.arange(counts.shape[-1]), counts.shape), counts


BY_LIKELIHOOD: dict[type, tuple[PseudoObserve, Support]] = {
    dist.Normal: (_two_points, REAL),
    ZeroOrAmount: (_zero_and_two_amounts, AMOUNTS),
    dist.Exponential: (_mean, NON_NEGATIVE),
    dist.Poisson: (_neighbours, COUNTS),
    dist.BernoulliProbs: (_neighbours, BINARY),
    dist.BernoulliLogits: (_neighbours, BINARY),
    LateConversion: (_neighbours, BINARY),
    LateAmount: (_zero_and_two_amounts, AMOUNTS),
}


def in_place_of(groups: Rows, held: Statistics, pseudo_observe: PseudoObserve) -> Rows:
    """The rows that stand for some groups of rewards, each of which has one arm and one context."""
    _, reward, count = pseudo_observe(held)
    rows = groups.take(np.arange(len(reward)).repeat(reward.shape[1]))
    return Rows(rows.arm, np.ravel(reward).astype(float), np.ravel(count), rows.context).take(
        np.ravel(count) > 0
    )


def condensed(rows: Rows, likelihood: type, encoding: Encoding, is_for_fit: bool = False) -> Rows:
    """A few for each arm and level, and for each step of a window.

    A fit needs only a few for each bin, within which the likelihood is linear in the time waited.
    """
    (pseudo_observe, support), context = BY_LIKELIHOOD[likelihood], np.array(rows.context)
    reward, keys = rows.reward, context
    if window := encoding.window:
        at, edges = encoding.place_of("elapsed"), np.array((window.edges if is_for_fit else window.steps)[1:])
        sign = np.where(context[:, at] < 0, -1, 1)
        reward, elapsed = (
            window.counted(reward, context[:, at]),
            np.minimum(abs(context[:, at]), window.length),
        )
        context[:, at] = sign * edges[edges.searchsorted(elapsed)]
        keys = np.column_stack([context, reward != 0, window.is_open(reward, elapsed) & (not is_for_fit)])
    group, first = group_numbers(rows.arm, keys)
    held = Statistics.of_rows(len(first), group, reward, Categories.of(support, None), rows.count)
    groups = Rows(rows.arm, reward, None, context).take(first)
    if window:  # Counted back from the upper edge, so that rounding takes no closed row out of the window.
        early = Statistics.of_rows(len(first), group, context[:, at] - sign * elapsed, count=rows.count)
        np.asarray(groups.context)[:, at] -= early.mean
    return in_place_of(groups, held, pseudo_observe)


def completed(log: Log, likelihood: type | None, of_mean: Callable[[NumpyArray], Numbers] | None) -> Log:
    """Means get the spreads that a model implies, and summaries with contexts become rows like them."""
    log = log.with_variance(of_mean)
    if log.groups is None or likelihood not in BY_LIKELIHOOD or BY_LIKELIHOOD[likelihood][1].counts_zeros:
        return log
    pseudo_observe, support = BY_LIKELIHOOD[likelihood]
    log.check(Rewards.checked(support))
    return with_rows(log, in_place_of(log.groups.means, log.groups.statistics, pseudo_observe))
