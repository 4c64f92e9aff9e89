"""Thompson sampling and its variants."""

from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Array, namespace, sqrt
from probbandit.checks import probability, whole_number
from probbandit.families import NormalGamma
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class Thompson(BuiltInPolicy):
    """Pull the arm whose posterior draw is largest. On a Normal-Gamma model this is VarTS."""

    uses_posterior = True

    def scores(self, state: State, random: Variates) -> Array:
        return state.posterior.draw(random)


@dataclass(frozen=True)
class EpsilonThompson(BuiltInPolicy):
    """Jin et al. (2023): each arm scores a posterior draw with probability `epsilon`, and else its mean.

    `epsilon` is 1 over the number of arms by default.
    """

    epsilon: float | None = None
    initial_pulls: int = 1
    uses_posterior = True

    def __post_init__(self) -> None:
        self._set(initial_pulls=whole_number("initial_pulls", self.initial_pulls, least=0))
        if self.epsilon is not None:
            self._set(epsilon=probability("epsilon", self.epsilon))

    def rewards_needed(self, n_arms: int) -> int:
        return self.initial_pulls

    def scores(self, state: State, random: Variates) -> Array:
        explores = random.uniform() <= (1 / state.n_arms if self.epsilon is None else self.epsilon)
        return namespace(explores).where(
            explores, state.posterior.draw(random), state.posterior.bound(0.0, random)
        )


@dataclass(frozen=True)
class TopTwo(BuiltInPolicy):
    """For finding the best arm rather than earning from it.

    Half the pulls go to Thompson sampling's choice, and half to the arm most likely to be better than
    that one. This costs regret in every round, for ever.
    """

    uses_posterior = True

    def scores(self, state: State, random: Variates) -> Array:
        posterior = state.posterior
        draws = state.offered(posterior.draw(random))
        xp = namespace(draws)
        leads = draws == xp.max(draws, axis=0)

        def of_leader(values: Array) -> Array:
            return xp.where(leads, values, -np.inf).max(axis=0)

        centre = posterior.bound(0.0, random)
        width = posterior.bound(1.0, random) - posterior.bound(-1.0, random)
        # Redrawing until another arm leads gives a like challenger, but takes ever longer.
        joint_width = xp.hypot(width, of_leader(width))
        challenge = (centre - of_leader(centre)) / xp.where(joint_width > 0, joint_width, 1)
        return xp.where(random.coin(0.5), draws, xp.where(leads, -np.inf, challenge))


@dataclass(frozen=True)
class TS14(BuiltInPolicy):
    """Honda and Takemura's (2014) Thompson sampling under a flat prior, after four pulls of each arm.

    An arm whose first rewards are all equal looks certain to it.
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 4

    def scores(self, state: State, random: Variates) -> Array:
        held = state.statistics
        df = held.count - 2
        return held.mean + sqrt(held.m2 / (held.count * df)) * random.student_t(df)


@dataclass(frozen=True)
class TS20(BuiltInPolicy):
    """Zhu and Tan's (2020) Thompson sampling: VarTS with a fixed vague prior, after one pull of each arm.

    The prior, Normal-Gamma(0, 0, 1/2, 1/2), expects noise of about 1.
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Array:
        return NormalGamma.of_numbers(0.0, 0.0, 0.5, 0.5).updated(state.statistics).draw_mean(random)
