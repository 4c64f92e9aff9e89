"""A few weighted rewards an arm whose likelihood is that of all its rewards, up to a constant."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, NumpyArray
from probbandit.families import Rewards, Statistics
from probbandit.families.revenue import ZeroOrAmount
from probbandit.families.support import AMOUNTS, BINARY, COUNTS, NON_NEGATIVE, REAL, Support
from probbandit.logs import Log, Rows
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
}


def completed(log: Log, likelihood: type | None, of_mean: Callable[[NumpyArray], Numbers] | None) -> Log:
    """Means get the spreads that a model implies, and summaries with contexts become rows like them."""
    log = log.with_variance(of_mean)
    if log.groups is None or likelihood not in BY_LIKELIHOOD.keys() - {ZeroOrAmount}:
        return log
    (pseudo_observe, support), means = BY_LIKELIHOOD[likelihood], log.groups.means
    log.check(Rewards.checked(support))
    _, reward, count = pseudo_observe(log.groups.statistics)
    rows = means.take(np.arange(len(reward)).repeat(reward.shape[1]))
    rows = Rows(rows.arm, np.ravel(reward).astype(float), np.ravel(count), rows.context).take(
        np.ravel(count) > 0
    )
    return with_rows(log, rows)
