"""When the rewards of a batch arrive. A bandit looks at the end of each batch."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import NumpyArray, double_on_cpu
from probbandit.checks import suggestion
from probbandit.simulation.rules import Schedule

_SAMPLE = 1 << 18
_POINTS_IN_A_SLOT = 16


class Slot(NamedTuple):
    """A stretch of time after a batch, whose rewards arrive together. Arrays are by arm."""

    lag: int
    """The looks that pass before the one at which they are seen."""
    hazard: NumpyArray
    """The chance that a reward arrives in it, if it has not before."""
    elapsed: NumpyArray
    """The mean delay of those that do."""


def fixed_slots(schedule: Schedule, n_arms: int) -> list[Slot]:
    """The last decisions of a batch may miss the look that the others make."""
    lag, late = divmod(int(schedule.delay), int(schedule.batch_size))
    hazards = [1 - late / schedule.batch_size, *[1.0] * bool(late)]
    return [Slot(lag + at, np.full(n_arms, own), np.zeros(n_arms)) for at, own in enumerate(hazards)]


@dataclass(frozen=True)
class Delays:
    """The time from a decision to its conversion."""

    distributions: list[dist.Distribution]
    """One for each arm, or one for all."""
    n_arms: int

    @classmethod
    def checked(cls, given: Any, labels: list[Hashable]) -> Self | None:
        """None for a delay that is not random."""
        if not isinstance(given, Mapping | dist.Distribution):
            return None
        if isinstance(given, Mapping):
            for label in given.keys() - set(labels):
                raise ValueError(f"delay has {label!r}, which is not an arm. {suggestion(label, labels)}")
            for label in set(labels) - given.keys():
                raise ValueError(f"delay has no distribution for the arm {label!r}.")
        each = [given[label] for label in labels] if isinstance(given, Mapping) else [given]
        for own in each:
            if not isinstance(own, dist.Distribution) or own.shape() != ():
                raise TypeError(
                    f"An arm's delay must be a NumPyro distribution of one number, such as "
                    f"dist.Exponential(2.0), not {own!r}."
                )
            if not _sample(own).min() >= 0:
                raise ValueError(f"A delay cannot be negative, and this {type(own).__name__} can.")
        return cls(each, len(labels))

    def slots(self, ages: NumpyArray, edges: NumpyArray) -> list[Slot]:
        """Up to the last of a batch's ages at the looks, and cut at these edges too."""
        ends = np.union1d(ages, edges[(edges > 0) & (edges < ages[-1])])
        starts, steps = np.append(0, ends[:-1]), (np.arange(_POINTS_IN_A_SLOT) + 0.5) / _POINTS_IN_A_SLOT
        times = np.column_stack([starts[:, None] + (ends - starts)[:, None] * steps, ends])
        passed = np.array([_cdf(own, times) for own in self.distributions])
        passed = np.broadcast_to(passed, (self.n_arms, *times.shape))
        before = np.pad(passed[:, :-1, -1], [(0, 0), (1, 0)])
        mass = passed[..., -1] - before
        hazard = mass / np.maximum(1 - before, 1e-300)
        # By parts, the mean in a slot follows from the mean of the distribution function there.
        early = (passed[..., :-1].mean(axis=-1) - before) / np.maximum(mass, 1e-300)
        elapsed = ends - (ends - starts) * np.clip(early, steps[0], steps[-1])
        return list(map(Slot, ages.searchsorted(ends).tolist(), hazard.T, elapsed.T, strict=True))


def _sample(distribution: dist.Distribution) -> NumpyArray:
    return np.asarray(distribution.sample(jax.random.key(0), (_SAMPLE,)), float)


def _cdf(distribution: dist.Distribution, times: NumpyArray) -> NumpyArray:
    """At times in rising order. NumPyro's own may be missing, or undefined outside the support."""
    passed = np.full(times.size, np.nan)
    with suppress(NotImplementedError), double_on_cpu():
        passed = np.asarray(distribution.cdf(times.ravel()))
    if not np.isfinite(passed).all():
        passed = np.sort(_sample(distribution)).searchsorted(times.ravel(), side="right") / _SAMPLE
    return np.maximum.accumulate(passed.clip(0, 1)).reshape(times.shape)
