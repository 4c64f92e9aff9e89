"""Live decisions under any policy."""

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.snapshot import Snapshot
from probbandit.policies.base import turn_scores
from probbandit.posterior import blocks
from probbandit.variates import NumpyVariates


def decide(snapshot: Snapshot, pending: Array, n_decisions: int, generator: np.random.Generator) -> Array:
    """The indices of the next arms to pull, which are added to `pending`."""
    policy, count = snapshot.policy, snapshot.statistics.count
    state = snapshot.in_columns().state(pending[:, None], count.sum() + pending.sum())
    taking_turns = count.min() < (policy.rewards_needed() or 0)
    one_by_one = taking_turns or policy.uses_pending
    chosen = np.empty(n_decisions, int)
    start, first_round = 0, state.round + 1
    for size in [1] * n_decisions if one_by_one else blocks(n_decisions, len(count)):
        random = NumpyVariates(generator, (len(count), size))
        state.round = first_round + np.arange(start, start + size)
        scores = turn_scores(state) if taking_turns else policy.scores(state, random)
        # NumPy orders complex numbers by real part and then imaginary, so a random one breaks ties.
        best = (scores + 1j * generator.random(random.shape)).argmax(axis=0)
        chosen[start : start + size] = best
        pending += np.bincount(best, minlength=len(count))
        start += size
    return chosen
