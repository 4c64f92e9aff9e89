"""Noticing when rank-one updates have carried some rows' predictor too far from where it was fitted.

Each update is right for where the predictor is at the time, and is never revisited. A new arm, a sorted log
or a row of totals can move it so far that the order of the rewards would start to matter.
"""

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.engines.gaussian.gaussians import Gaussians
from probbandit.structure import LatentGaussian

_MOST_KEPT_VALUES = 10_000_000
_WORTH_A_LOOK = 0.03


class Drift:
    """It follows the mean of the rows that each arm has had in each block, under one node of one run."""

    def __init__(self, model: LatentGaussian, gaussians: Gaussians, node: int) -> None:
        self._own, self._shared, self._blocks = gaussians.own[node], gaussians.shared[node], model.blocks
        self._fitted_shared = self._shared[:, -1].copy()
        self._fitted_own = self._own[..., model.blocks.n_own :] @ self._fitted_shared
        self._curved, self._n_terms = (
            np.flatnonzero(~model.is_quadratic).tolist(),
            max(model.likelihood.n_terms, 1),
        )
        self._rows: dict[tuple[int, int], tuple[NumpyArray, list[float]]] = {}
        self.most = 0.0
        """The largest squared shift over a deviation. A sixth of it is about the error, in deviations."""

    def add(self, arm: int, block: int, local: NumpyArray, count: float, step: float, sd: float) -> None:
        """After an update, which moved a predictor with this deviation by `step`.

        `local` starts with the predictors' vectors, end to end, and becomes its own.
        """
        if count != 1:
            local *= count
        if (found := self._rows.get((arm, block))) is None:
            if len(self._rows) * len(local) > _MOST_KEPT_VALUES:
                self._rows.clear()
            self._rows[arm, block] = local, [count, step]
            return  # One update is as good as a fit.
        total, sums = found
        total += local
        sums[0] += count
        sums[1] += step
        if sums[1] * sums[1] > _WORTH_A_LOOK * sd:
            sums[1] = 0.0
            self._look(block, total / sums[0], sums[0], sd)

    def _look(self, block: int, local: NumpyArray, count: float, sd: float) -> None:
        size, n_own = self._blocks.n_local, self._blocks.n_own
        shared = self._shared[:, -1]
        of_own, of_shared = (
            self._own[block, :, n_own:] @ shared - self._fitted_own[block],
            shared - self._fitted_shared,
        )
        for at in self._curved:
            own = local[at * size : (at + 1) * size]
            shift = own[:n_own].dot(of_own) + own[n_own:].dot(of_shared)
            # With many weights, it is mostly other rows that move the mean of a few, and errors average out.
            share = min(count / self._n_terms, 1) / self._n_terms**0.5
            self.most = max(self.most, share * shift**2 / (sd + 1e-300))
