"""Drawing many rewards of an arm as a few weighted rows, so that the cost does not follow their number.

Rewards are drawn for groups, each of which is some pulls of one arm in one run. The `arm` of the rows that
come back is the index of their group.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import scipy.stats

from probbandit.arrays import Array, NumpyArray, double_on_cpu, members
from probbandit.engines.observations import distinct
from probbandit.engines.pseudo_observations import BY_LIKELIHOOD
from probbandit.families import Statistics
from probbandit.families.late import LateAmount, LateConversion
from probbandit.families.revenue import WINDFALL_SIZE, ZeroOrAmount
from probbandit.logs import Rows
from probbandit.simulation.environments import (
    Environment,
    HistogramEnvironment,
    LogEnvironment,
    ModelEnvironment,
)
from probbandit.variates import JaxVariates, seed_words

_FEW_AT_ONCE, _MOST_AT_ONCE = 1 << 10, 1 << 17
"""Single rewards are drawn in just two sizes, since each is compiled."""
_POISSON_DEVIATIONS = 8
_BINARY = dist.BernoulliProbs, dist.BernoulliLogits, LateConversion
NORMAL_AMOUNTS = dist.Normal, ZeroOrAmount, LateAmount
"""Rewards of these kinds are summed up by their zeros, and the others' count, mean and spread."""


class Groups(NamedTuple):
    run: NumpyArray
    arm: NumpyArray
    size: NumpyArray

    def take(self, some: NumpyArray | slice) -> Groups:
        return Groups(*(part[some] for part in self))


class _Values(NamedTuple):
    """Of an environment whose rewards can be listed."""

    most: int
    of: Callable[[Groups], tuple[NumpyArray, NumpyArray]]
    """Their rewards and the chances of those, as groups by values."""


class Totals:
    def __init__(self, environment: Environment, takes_moments: bool) -> None:
        """`takes_moments` if the bandit needs no more of rewards than one of `NORMAL_AMOUNTS` would."""
        self._environment, self._takes_moments = environment, takes_moments
        self._kind = None
        if isinstance(environment, ModelEnvironment):
            self._kind = type(environment.likelihood.distribution(environment.leaves))

    def draw(self, groups: Groups, generator: np.random.Generator) -> Iterator[Rows]:
        """In parts of bounded size."""
        if not len(groups.size):
            return
        if self._takes_moments and self._kind in NORMAL_AMOUNTS:
            yield _zeros_and_amounts(groups.size, self._amounts(groups, generator))
        elif self._values is not None and self._values.most <= max(groups.size.mean(), 2):
            yield from _tallies(self._values, groups, generator)
        elif self._takes_moments:
            amounts = Statistics.empty(len(groups.size))
            for rows in self._singles(groups, generator):
                rows = rows.take(rows.reward != 0)
                amounts = amounts.merged(Statistics.of_rows(len(groups.size), rows.arm, rows.reward))
            yield _zeros_and_amounts(groups.size, amounts)
        else:
            yield from self._singles(groups, generator)

    def _distribution(self, groups: Groups) -> Any:
        """Its parameters are groups by those of one row."""
        model = self._environment
        assert isinstance(model, ModelEnvironment)
        return model.likelihood.distribution(
            [leaf[groups.run, groups.arm % leaf.shape[1]] for leaf in model.leaves]
        )

    def _parameter(self, name: str, groups: Groups) -> NumpyArray:
        """As groups by its values."""
        with double_on_cpu():
            return np.array(getattr(self._distribution(groups), name), float).reshape(len(groups.run), -1)

    def _amounts(self, groups: Groups, generator: np.random.Generator) -> Statistics:
        loc, scale = (self._parameter(name, groups)[:, 0] for name in ("loc", "scale"))
        if self._kind is dist.Normal:
            return _normals(groups.size, loc, scale, generator)
        sales = generator.binomial(groups.size, self._parameter("probs", groups)[:, 0])
        if self._kind is LateAmount:
            return _normals(sales, loc, scale, generator)
        windfalls = generator.binomial(sales, self._parameter("windfall", groups)[:, 0])
        ordinary = _normals(sales - windfalls, loc, scale, generator)
        return ordinary.merged(_normals(windfalls, loc + WINDFALL_SIZE * scale, scale, generator))

    @cached_property
    def _values(self) -> _Values | None:
        environment = self._environment
        if isinstance(environment, LogEnvironment | HistogramEnvironment):
            return _logged_values(environment)
        assert isinstance(environment, ModelEnvironment)

        def listed(groups: Groups) -> tuple[NumpyArray, NumpyArray]:
            chances = self._parameter("probs", groups)
            if environment.values is None:
                return np.array([[1.0, 0.0]]), np.hstack([chances, 1 - chances])
            return np.asarray(environment.values, float)[None], chances

        if environment.values is not None or self._kind in _BINARY:
            return _Values(2 if environment.values is None else len(environment.values), listed)
        if self._kind is not dist.Poisson:
            return None
        largest = np.max(environment.likelihood.distribution(environment.leaves).rate)
        reach = int(_POISSON_DEVIATIONS * (np.sqrt(largest) + 1))

        def counts(groups: Groups) -> tuple[NumpyArray, NumpyArray]:
            rate = self._parameter("rate", groups)
            values = np.maximum(np.floor(rate) - reach, 0) + np.arange(2 * reach + 1)
            return values, scipy.stats.poisson.pmf(values, rate)

        return _Values(2 * reach + 1, counts)

    @cached_property
    def _on_device(self) -> Environment:
        with double_on_cpu():
            environment: Environment = jax.device_put(self._environment)
        return environment

    def _singles(self, groups: Groups, generator: np.random.Generator) -> Iterator[Rows]:
        ends = groups.size.cumsum()
        at_once = _FEW_AT_ONCE if ends[-1] <= 8 * _FEW_AT_ONCE else _MOST_AT_ONCE
        for start in range(0, ends[-1], at_once):
            group = np.repeat(np.arange(len(ends)), np.diff((ends - start).clip(0, at_once), prepend=0))
            padded = np.pad(group, (0, at_once - len(group)))
            with double_on_cpu():
                reward = _draw(self._on_device, groups.run[padded], groups.arm[padded], seed_words(generator))
            yield Rows(group, np.asarray(reward)[: len(group)])


@jax.jit
def _draw(environment: Environment, run: Array, arm: Array, seed: Array) -> Array:
    return environment.for_runs(run).reward(arm, JaxVariates(seed, arm.shape))


def _normals(
    count: NumpyArray, loc: NumpyArray, scale: NumpyArray, generator: np.random.Generator
) -> Statistics:
    mean = generator.normal(loc, scale / np.sqrt(np.maximum(count, 1)))
    m2 = 2 * scale**2 * generator.standard_gamma(np.maximum(count - 1, 0) / 2)
    return Statistics(count.astype(float), mean * (count > 0), m2)


def _zeros_and_amounts(size: NumpyArray, amounts: Statistics) -> Rows:
    _, reward, count = BY_LIKELIHOOD[dist.Normal][0](amounts)
    return _as_rows(np.insert(reward, 0, 0, axis=1), np.column_stack([size - amounts.count, count]))


def _tallies(values: _Values, groups: Groups, generator: np.random.Generator) -> Iterator[Rows]:
    at_once = max(_MOST_AT_ONCE // values.most, 1)
    for start in range(0, len(groups.size), at_once):
        reward, chances = values.of(some := groups.take(slice(start, start + at_once)))
        count = generator.multinomial(some.size, chances / chances.sum(axis=1, keepdims=True))
        rows = _as_rows(np.broadcast_to(reward, count.shape), count)
        yield replace(rows, arm=rows.arm + start)


def _as_rows(reward: NumpyArray, count: NumpyArray) -> Rows:
    """From groups by values."""
    group, value = np.nonzero(count)
    return Rows(group, reward[group, value], count[group, value].astype(float))


def _logged_values(log: LogEnvironment | HistogramEnvironment) -> _Values:
    firsts, at, pool = np.unique(np.asarray(log.first), return_index=True, return_inverse=True)
    sizes = np.asarray(log.count).ravel()[at]
    units, owner, starts = members(sizes, np.arange(len(sizes)))
    rows, weight = firsts[owner] + units - starts[owner], np.ones(len(owner))
    if isinstance(log, HistogramEnvironment):
        passed = np.asarray(log.cumulative)
        weight = passed[rows] - np.where(rows == firsts[owner], 0, passed[rows - 1])
    owner, reward, weight = distinct(owner, np.asarray(log.rewards)[rows], weight)
    n_values = np.bincount(owner)
    ends, pool = n_values.cumsum(), pool.reshape(log.first.shape)

    def of(groups: Groups) -> tuple[NumpyArray, NumpyArray]:
        own = pool[groups.run, groups.arm, None]
        back = np.arange(n_values.max())[::-1]  # The last value takes what rounding leaves, so it is real.
        index = np.maximum(ends[own] - 1 - back, 0)
        return reward[index], np.where(back < n_values[own], weight[index], 0)

    return _Values(int(n_values.max()), of)
