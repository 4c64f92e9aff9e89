"""What both loops play by: when rewards are learnt from, and what a pull loses."""

from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Numbers, NumpyArray, record
from probbandit.bandit import State

LEADERS = 4
"""The best few arms of each run, whose pulls are recorded over time."""


@record
class Schedule:
    """Rounds are counted from 0. The rewards that are learnt from together count as simultaneous."""

    batch_size: Numbers
    delay: Numbers

    def n_learnt(self, t: Numbers) -> Numbers:
        """How many rewards have been learnt from when round `t` is decided."""
        n_arrived = t - t % self.batch_size - self.delay
        return n_arrived * (n_arrived > 0)

    def begins_batch(self, t: Numbers) -> Numbers:
        return t % self.batch_size == 0


@dataclass(frozen=True)
class Outcome:
    regret: NumpyArray
    """Checkpoints by runs."""
    pulls: NumpyArray
    """Arms by runs."""
    leaders_pulls: NumpyArray
    """Checkpoints by the truly best few arms, best first, by runs."""
    n_refits: int = 0
    n_poor_refits: int = 0


def gaps_to_best(worth: NumpyArray, bandit: State) -> NumpyArray:
    """For arms by runs. A retired arm is never pulled, and comes last."""
    gains = -worth if bandit.settings.minimize else worth
    if bandit.active is not None:
        gains = np.where(bandit.active[:, None], gains, np.nextafter(gains.min(axis=0), -np.inf))
    return np.ascontiguousarray(gains.max(axis=0) - gains)


def from_truth(name: str) -> str:
    """Places a reward in an error."""
    return f"that the truth gave the bandit {name!r}"
