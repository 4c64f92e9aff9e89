"""Sufficient statistics for a linear regression on each arm."""

from typing import Self

import numpy as np

from probbandit.arrays import Array, blocks_of, grouping_order, record


@record
class Design:
    """The triangular factor R of each arm's rows [1, features, reward], with the arms first.

    Sums of squares and products would lose twice as many digits to collinear or badly scaled features.
    """

    factor: Array

    @classmethod
    def empty(cls, n_arms: int, n_features: int) -> Self:
        return cls(np.zeros((n_arms, n_features + 2, n_features + 2)))

    @property
    def count(self) -> Array:
        return self.factor[..., 0, 0] ** 2

    def added(self, arm: Array, rows: Array, count: Array | None = None) -> Self:
        """With more rows of [features, reward], each of which stands for `count` rewards."""
        rows = np.column_stack([np.ones(len(rows)), rows])
        if count is not None:
            rows *= count[:, None] ** 0.5
        factor, size = self.factor.copy(), rows.shape[1]
        if len(arm):
            touched = np.flatnonzero(np.bincount(arm))
            arm = np.append(np.repeat(touched, size), arm)
            order, rows = grouping_order(arm), np.vstack([factor[touched].reshape(-1, size), rows])
            factor[touched] = _factors(arm[order], rows.take(order, axis=0))
        return type(self)(factor)

    def faded(self, kept: float) -> Self:
        return type(self)(self.factor * kept**0.5)


def _factors(arm: Array, rows: Array) -> Array:
    """For rows in order of arm. Blocks are factored together, and then the blocks' factors."""
    size, n_arms = rows.shape[1], np.count_nonzero(np.diff(arm)) + 1
    while True:
        height = int(np.clip(-(-len(arm) // n_arms), 2 * size, max(8 * size, 256)))
        block, slot = blocks_of(arm, height)
        padded = np.zeros((block[-1] + 1, height, size))
        padded.reshape(-1, size)[block * height + slot] = rows
        factors: Array = np.linalg.qr(padded, mode="r")
        if len(factors) == n_arms:
            return factors
        arm, rows = np.repeat(arm[slot == 0], size), factors.reshape(-1, size)
