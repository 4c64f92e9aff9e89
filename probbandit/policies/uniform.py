from dataclasses import dataclass

from probbandit.arrays import Array
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class Uniform(Policy):
    """A random arm each time, as in an A/B test."""

    def scores(self, state: State, random: Variates) -> Array:
        return 0.0
