from dataclasses import dataclass

from probbandit.arrays import Array
from probbandit.families import NormalGamma
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class TS20(Policy):
    """Zhu and Tan's (2020) Thompson sampling: VarTS with a fixed vague prior, after one pull of each arm.

    The prior, Normal-Gamma(0, 0, 1/2, 1/2), expects noise of about 1.
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Array:
        return NormalGamma(0.0, 0.0, 0.5, 0.5).updated(state.statistics).draw_mean(random)
