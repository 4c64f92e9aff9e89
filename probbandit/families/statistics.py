"""Sufficient statistics for every family."""

from collections.abc import Callable
from typing import Self, cast

import numpy as np

from probbandit.arrays import ROWS_IN_A_CHUNK, Array, Numbers, NumpyArray, in_chunks, one_hot, record
from probbandit.families.support import Categories

_LARGE_OFFSET = 100
"""A mean, in standard deviations."""
ZEROS = cast(Array, 0.0)
"""It broadcasts as an array of zeros would, and costs less."""


@record
class Statistics:
    """What each arm's rewards come to. An arm with none has a mean of 0."""

    count: Array
    mean: Array
    m2: Array
    """The sum of squared deviations from the mean."""
    category_counts: Array | None = None
    """Categories by arms, where the likelihood has any."""

    @classmethod
    def empty(cls, n_arms: int, categories: Categories | None = None) -> Self:
        category_counts = np.zeros((len(categories), n_arms)) if categories else None
        return cls(np.zeros(n_arms), np.zeros(n_arms), np.zeros(n_arms), category_counts)

    @classmethod
    def of_rows(
        cls,
        n_arms: int,
        arm: Array,
        reward: Array,
        categories: Categories | None = None,
        count: Array | None = None,
    ) -> Self:
        """From rows that are each one reward, or `count` of them."""

        def total(term: Callable[[slice], Array]) -> Array:
            sums = np.zeros(n_arms)
            for rows in in_chunks(len(arm)):
                np.add.at(sums, arm[rows], term(rows) if count is None else count[rows] * term(rows))
            return sums

        def deviation(rows: slice) -> Array:
            return reward[rows] - rough_mean.take(arm[rows])

        category_counts = None
        if categories is not None:
            cells = np.bincount(categories.index(reward) * n_arms + arm, count, len(categories) * n_arms)
            category_counts = cells.reshape(len(categories), n_arms).astype(float)
        if count is None and (tallies := _zeros_and_ones(n_arms, arm, reward)) is not None:
            zeros, ones = tallies
            rate = ones / np.maximum(zeros + ones, 1)
            return cls(zeros + ones, rate, zeros * rate, category_counts)
        size = np.bincount(arm, count, n_arms).astype(float)
        divisor = np.where(size > 0, size, 1)
        rough_mean = total(lambda rows: reward[rows].astype(float, copy=False)) / divisor
        m2 = total(lambda rows: deviation(rows) ** 2)
        if (size * rough_mean**2 <= _LARGE_OFFSET**2 * m2).all():
            return cls(size, rough_mean, m2, category_counts)
        # Another pass recovers the digits that a large offset costs the first.
        correction = total(deviation) / divisor
        return cls(size, rough_mean + correction, np.maximum(m2 - size * correction**2, 0), category_counts)

    @classmethod
    def of_round(cls, n_arms: int, arm: Array, reward: Array, categories: Categories | None) -> Self:
        """One reward in each run, ready to be merged with statistics that are arms by runs."""
        count = one_hot(arm, n_arms)
        if categories is None:
            return cls(count, reward, ZEROS)
        return cls(count, reward, ZEROS, one_hot(categories.index(reward), len(categories))[:, None] * count)

    def by_arm(self, n_arms: int, arm: Array) -> Self:
        """Pool these groups of rewards, each of which belongs to the arm at that index."""
        between = self.of_rows(n_arms, arm, self.mean, count=self.count)
        between.m2 = between.m2 + np.bincount(arm, self.m2, n_arms)
        return between

    def merged(self, other: Self) -> Self:
        total, gap = self.count + other.count, other.mean - self.mean
        share = other.count / (total + (total == 0))
        shift = gap * share
        moments = total, self.mean + shift, self.m2 + other.m2 + self.count * gap * shift
        if self.category_counts is None:
            return type(self)(*moments)
        assert other.category_counts is not None
        return type(self)(*moments, self.category_counts + other.category_counts)

    def discounted(self, kept: Numbers) -> Self:
        """With every reward counting for this share of what it did."""
        category_counts = None if self.category_counts is None else kept * self.category_counts
        return type(self)(kept * self.count, self.mean, kept * self.m2, category_counts)

    def without_zeros(self) -> Statistics:
        """Of the other rewards, where the tallies are of zeros and of those."""
        assert self.category_counts is not None
        zeros, count = self.category_counts
        mean = self.total / (count + (count == 0))
        m2 = self.m2 - zeros * mean * self.mean
        return Statistics(count, mean, m2 * (m2 > 0))

    def as_columns(self, n_columns: int = 1) -> Self:
        """Views in which the last axis is cut into rows of this length."""
        counts, shape = self.category_counts, (-1, n_columns)
        counts = None if counts is None else counts.reshape(len(counts), *shape)
        return type(self)(self.count.reshape(shape), self.mean.reshape(shape), self.m2.reshape(shape), counts)

    @property
    def total(self) -> Array:
        return self.count * self.mean


def _zeros_and_ones(n_arms: int, arm: Array, reward: Array) -> NumpyArray | None:
    """Each arm's numbers of each, if a long log has no other rewards. That takes one pass and not three."""
    if not n_arms < ROWS_IN_A_CHUNK < len(arm):
        return None
    tallies = np.zeros(2 * n_arms)
    for rows in in_chunks(len(arm)):
        is_one = reward[rows] == 1
        if not (is_one | (reward[rows] == 0)).all():
            return None
        cell = np.multiply(arm[rows], 2, dtype=np.intp)
        cell += is_one
        tallies += np.bincount(cell, minlength=2 * n_arms)
    return tallies.reshape(n_arms, 2).T
