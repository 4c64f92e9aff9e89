"""How a policy would divide a batch of decisions."""

from dataclasses import replace

import numpy as np

from probbandit.arrays import Numbers, NumpyArray
from probbandit.policies import select
from probbandit.policies.base import Policy, State
from probbandit.policies.randomized_index import RandomizedIndex
from probbandit.variates import NumpyVariates

_STEPS = 256


def batch_shares(
    policy: Policy, state: State, random: NumpyVariates, first_pulls: Numbers | None, n_decisions: int
) -> NumpyArray:
    """Arms by columns. The batch is played in equal steps, whatever its size.

    A policy that ignores pending decisions gets the shares of its next one.
    """
    state = replace(state, pending=state.pending + np.zeros(random.shape))
    if type(policy) is RandomizedIndex:  # This is most of its work, and is the same at every step.
        state.posterior = state.posterior.unshared(state.statistics.count, random)
    wins, first_round, size = np.zeros(random.shape), state.round, n_decisions * policy.uses_pending
    unused = random.generator.bit_generator.state
    for step in range(_STEPS):
        state.round = first_round + step * size // _STEPS
        shares = select.shares(policy, select.scores(policy, state, random, first_pulls), len(wins))
        if not size and random.generator.bit_generator.state == unused:
            return wins + shares  # Nothing was drawn.
        wins += shares
        state.pending = state.pending + size / _STEPS * shares
    return wins / _STEPS
