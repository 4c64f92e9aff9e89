"""An A/B test, and epsilon-greedy."""

from dataclasses import dataclass

from probbandit.arrays import Numbers
from probbandit.checks import probability
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class Uniform(BuiltInPolicy):
    """A random arm each time, as in an A/B test.

    It needs no model, but one lets the bandit summarise what it has learnt.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.Uniform(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [100, 100], "successes": [10, 40]})
    True
    >>> bandit.weights().round(1).tolist()
    [0.5, 0.5]
    """

    def scores(self, state: State, random: Variates) -> Numbers:
        return 0.0


@dataclass(frozen=True)
class EpsilonGreedy(BuiltInPolicy):
    """Usually the arm with the best mean reward, and otherwise a random one.

    Each arm first gets one pull. It needs no model, except with a context, where it uses the posterior's mean
    there.

    Parameters
    ----------
    epsilon
        The probability that a decision goes to a random arm, which may be the best one.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.EpsilonGreedy(0.2), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [100, 100], "successes": [10, 40]})
    True
    >>> bandit.weights().round(1).tolist()
    [0.1, 0.9]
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
