"""Separate modes, between which NUTS cannot move: telling them apart, and jumping from one to another.

A jump takes a point to the same standardised place in another mode, and is accepted by the Metropolis rule.
So the modes get their true masses however rough their fitted shapes are (Pompe, Holmes and Latuszynski 2020).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probbandit.arrays import Array, NumpyArray

_APART = 2.0
"""In the sum of two chains' standard deviations."""
_MOST_MOVED = 256
"""Coordinates in one jump. The shapes of larger modes are too poorly known for one to be accepted."""


@dataclass(frozen=True)
class Modes:
    """Those of some coordinates: one arm's, or all that the chains disagree about."""

    block: NumpyArray
    centre: NumpyArray
    """Modes by the block's coordinates."""
    scale_tril: NumpyArray

    @classmethod
    def of(cls, draws: NumpyArray, block: NumpyArray) -> Self:
        """From one run's draws, as chains by draws by coordinates."""
        draws = draws[..., block]
        is_apart, leaders = _distances(draws).max(axis=-1) > _APART, list[int]()
        # The narrowest lead, since a chain that has crossed from one mode to another is near to both.
        for chain in np.log(_spread(draws)).sum(axis=1).argsort():
            leaders += [chain] * bool(is_apart[chain, leaders].all())
        rough, points = cls._fitted(block, list(draws[leaders])), draws.reshape(-1, len(block))
        mode = rough._nearest(points)[0]
        return cls._fitted(block, [points[mode == each] for each in np.flatnonzero(np.bincount(mode) > 1)])

    @classmethod
    def _fitted(cls, block: NumpyArray, samples: list[NumpyArray]) -> Self:
        def scale_tril(points: NumpyArray) -> NumpyArray:
            white = (points - points.mean(axis=0)) / _spread(points)
            trust = len(points) / (len(points) + len(block) ** 2)  # Few draws overstate correlations.
            correlation = trust * white.T @ white / len(points) + (1 - trust) * np.eye(len(block))
            return np.asarray(_spread(points)[:, None] * np.linalg.cholesky(correlation))

        centres = [points.mean(axis=0) for points in samples]
        return cls(block, np.array(centres), np.array(list(map(scale_tril, samples))))

    def __len__(self) -> int:
        return len(self.centre)

    def jump(self, position: NumpyArray, to: NumpyArray | int) -> tuple[NumpyArray, NumpyArray]:
        """Where each chain would land, and what that adds to the log of its acceptance ratio."""
        (mode, white), landed = self._nearest(position[:, self.block]), position.copy()
        landed[:, self.block] = self.centre[to] + np.matvec(self.scale_tril[to], white)
        is_reversible = self._nearest(landed[:, self.block])[0] == to
        return landed, np.where(is_reversible, self._log_volume[to] - self._log_volume[mode], -np.inf)

    @property
    def _log_volume(self) -> NumpyArray:
        return np.asarray(np.log(self.scale_tril.diagonal(axis1=1, axis2=2)).sum(axis=1))

    def _nearest(self, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Each point's mode, and its standardised place there."""
        white = np.linalg.solve(self.scale_tril, (points - self.centre[:, None]).mT).mT
        mode = (np.vecdot(white, white) / 2 + self._log_volume[:, None]).argmin(axis=0)
        return mode, white[mode, np.arange(len(points))]


def find_modes(draws: NumpyArray, arms: NumpyArray) -> list[Modes]:
    """Each arm's and then the whole's, where there are several. `arms` has each coordinate's arm, or -1."""
    distance = _distances(draws).max(axis=(0, 1))
    is_disputed = distance > _APART
    # Chains that creep along one ridge are apart too, and jumps would only hide that they have not mixed.
    steps = np.diff(draws[..., is_disputed], axis=1).std(axis=1) / _spread(draws[..., is_disputed])
    if (np.median(steps, axis=0) < 0.4).any():
        return []
    blocks = [arms == arm for arm in np.unique(arms[is_disputed]) if arm >= 0]
    if is_disputed.sum() > max((is_disputed[block].sum() for block in blocks), default=0):
        blocks.append(distance > _APART / 4)
    found = (Modes.of(draws, np.flatnonzero(block)) for block in blocks if block.sum() <= _MOST_MOVED)
    return [modes for modes in found if len(modes) > 1]


def _spread(draws: NumpyArray) -> NumpyArray:
    """Above 0 even for a chain that is stuck."""
    return np.asarray(draws.std(axis=-2) + 1e-14 * abs(draws[..., 0, :]) + 1e-100)


def _distances(draws: NumpyArray) -> Array:
    """Chains by chains by coordinates."""
    centre, sd = draws.mean(axis=1), _spread(draws)
    return np.divide(abs(centre[:, None] - centre), sd[:, None] + sd)
