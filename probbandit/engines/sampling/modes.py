"""Chains that have settled in separate modes, between which NUTS cannot move."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from probbandit.arrays import Array

_APART = 3.0
"""In the sum of two chains' standard deviations."""


@dataclass(frozen=True)
class Modes:
    of_chain: Array
    log_mass: Array
    """Of each mode, less a constant: its height plus the log of its volume, as if it were Normal."""
    is_disputed: Array
    """For each coordinate, whether some two chains are apart in it."""

    @classmethod
    def of(cls, draws: Array, log_density: Array) -> Self:
        """From one run's draws, as chains by draws by coordinates."""
        centre, sd = draws.mean(axis=1), draws.std(axis=1) + 1e-300
        is_apart = abs(centre[:, None] - centre) > _APART * (sd[:, None] + sd)
        of_chain = connected_components(~is_apart.any(axis=-1))[1]
        by_chain = log_density.mean(axis=1) + np.log(sd).sum(axis=1)
        log_mass = [np.median(by_chain[of_chain == mode]) for mode in range(of_chain.max() + 1)]
        return cls(of_chain, np.array(log_mass), is_apart.any(axis=(0, 1)))

    @property
    def negligible(self) -> float:
        """A gap in log mass that leaves a mode no weight, beyond the error of the estimates."""
        return float(7 + len(self.is_disputed) ** 0.5 / 2)

    def resampled(self, n_draws: int, generator: np.random.Generator) -> Array:
        """Indices into the chains' draws end to end, under which each mode has its own share."""
        by_chain = (softmax(self.log_mass) / np.bincount(self.of_chain))[self.of_chain]
        passed = np.repeat(by_chain, n_draws).cumsum()
        return passed.searchsorted((np.arange(len(passed)) + generator.random()) / len(passed) * passed[-1])
