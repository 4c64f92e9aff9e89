from dataclasses import dataclass

from probbandit.arrays import Array
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class Thompson(Policy):
    """Pull the arm whose posterior draw is largest. On a Normal-Gamma model this is VarTS."""

    uses_posterior = True

    def scores(self, state: State, random: Variates) -> Array:
        return state.posterior.draw(random)
