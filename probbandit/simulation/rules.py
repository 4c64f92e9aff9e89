"""What the loops play by: when rewards are learnt from, and what a pull loses."""

from dataclasses import dataclass
from typing import Self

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


@record
class Ending:
    """Where each run stood when it stopped, or at the horizon. The last axis is the runs."""

    worth: NumpyArray
    """Each arm's true one."""
    gaps: NumpyArray
    draws: NumpyArray
    """Of worth from the posterior, as draws by arms by runs."""
    rounds: NumpyArray
    stopped: NumpyArray
    picked: NumpyArray
    """The arm with the least expected loss."""
    prob_best: NumpyArray
    saved: NumpyArray
    """The regret of an even split up to the horizon, less the run's own."""

    @classmethod
    def before(cls, worth: NumpyArray, gaps: NumpyArray, n_draws: int) -> Self:
        by_run = (np.zeros(worth.shape[1], kind) for kind in (int, bool, int, float, float))
        return cls(worth, gaps, np.zeros((n_draws, *worth.shape)), *by_run)

    @property
    def loss(self) -> NumpyArray:
        """How far the arm that was picked truly is from the best."""
        return np.asarray(self.gaps[self.picked, np.arange(len(self.picked))])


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
    ending: Ending | None = None


def gaps_to_best(worth: NumpyArray, bandit: State) -> NumpyArray:
    """For arms by runs. A retired arm is never pulled, and comes last."""
    gains = -worth if bandit.settings.minimize else worth
    if bandit.active is not None:
        gains = np.where(bandit.active[:, None], gains, np.nextafter(gains.min(axis=0), -np.inf))
    return np.ascontiguousarray(gains.max(axis=0) - gains)


def from_truth(name: str) -> str:
    """Places a reward in an error."""
    return f"that the truth gave the bandit {name!r}"
