"""An A/B test, and epsilon-greedy."""

from dataclasses import dataclass

from probbandit.arrays import Numbers
from probbandit.checks import probability
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class Uniform(BuiltInPolicy):
    """A random arm each time, as in an A/B test."""

    def scores(self, state: State, random: Variates) -> Numbers:
        return 0.0


@dataclass(frozen=True)
class EpsilonGreedy(BuiltInPolicy):
    """After one pull of each arm: a random arm with probability `epsilon`, and else the best mean reward.

    With a context, that is the posterior's mean there.
    """

    epsilon: float

    def __post_init__(self) -> None:
        self._set(epsilon=probability("epsilon", self.epsilon))

    def needs_posterior(self, is_contextual: bool) -> bool:
        return is_contextual

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Numbers:
        mean = state.statistics.mean if state.posterior is None else state.posterior.bound(0.0, random)
        # Equal scores are a random choice.
        return (1.0 - random.coin(self.epsilon)) * mean
