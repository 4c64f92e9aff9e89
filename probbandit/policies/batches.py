"""How a policy would divide a batch whose decisions see each other."""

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
    """Arms by columns. The batch is played in equal steps, whatever its size."""
    state = replace(state, pending=state.pending + np.zeros(random.shape))
    if type(policy) is RandomizedIndex:  # This is most of its work, and is the same at every step.
        state.posterior = state.posterior.unshared(state.statistics.count, random)
    wins, first_round = np.zeros(random.shape), state.round
    for step in range(_STEPS):
        state.round = first_round + step * n_decisions // _STEPS
        wins += (
            shares := select.shares(policy, select.scores(policy, state, random, first_pulls), len(wins))
        )
        state.pending = state.pending + n_decisions / _STEPS * shares
    return wins / _STEPS
