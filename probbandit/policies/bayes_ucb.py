from dataclasses import dataclass

from probbandit.arrays import Array, special
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class BayesUCB(Policy):
    """In round t, pull the arm whose posterior quantile at 1 - 1/(t + 1) is largest.

    The quantile is exact for a Normal posterior, and otherwise a closed-form approximation.
    """

    uses_posterior = True
    uses_round = True

    def scores(self, state: State, random: Variates) -> Array:
        return state.posterior.bound(-special(state.round).ndtri(1 / (state.round + 1)), random)
