from dataclasses import dataclass

from probbandit.arrays import Array, sqrt
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class TS14(Policy):
    """Honda and Takemura's (2014) Thompson sampling under a flat prior, after four pulls of each arm.

    An arm whose first rewards are all equal looks certain to it.
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 4

    def scores(self, state: State, random: Variates) -> Array:
        held = state.statistics
        df = held.count - 2
        return held.mean + sqrt(held.squares / (held.count * df)) * random.student_t(df)
