"""Upper confidence bounds."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Array, namespace, special, sqrt
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class _BoundedUCB(BuiltInPolicy):
    reward_range: tuple[float, float] | None = None
    uses_round = True

    def __post_init__(self) -> None:
        if (bounds := self.reward_range) is None:
            return
        if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(f"reward_range must be (low, high) with low < high, not {bounds!r}.")
        self._set(reward_range=(float(bounds[0]), float(bounds[1])))

    @property
    def needs_unit_rewards(self) -> bool:
        return self.reward_range is None

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Array:
        held = state.statistics
        width = 1.0 if self.reward_range is None else self.reward_range[1] - self.reward_range[0]
        log_t_over_n = namespace(state.round).log(1.0 * state.round) / held.count
        return held.mean + width * self._bonus(log_t_over_n, lambda: held.m2 / (held.count * width**2))

    @staticmethod
    @abstractmethod
    def _bonus(log_t_over_n: Array, variance: Callable[[], Array]) -> Array:
        """For rewards in [0, 1], from log(round) / count and the sample variance."""


class UCB1(_BoundedUCB):
    """The upper confidence bound of Auer, Cesa-Bianchi and Fischer (2002).

    In round t, an arm with n rewards scores their mean plus sqrt(2 ln(t) / n) times the width of their range.
    It needs no model, and each arm first gets one pull.

    Parameters
    ----------
    reward_range
        The `(low, high)` between which rewards lie. By default that is 0 and 1, and then any other reward is
        refused.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.UCB1(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    True
    >>> bandit.choose()  # Its mean is lower, but little is known of it.
    'b'
    """

    @staticmethod
    def _bonus(log_t_over_n: Array, variance: Callable[[], Array]) -> Array:
        return sqrt(2 * log_t_over_n)


class UCB1Tuned(_BoundedUCB):
    """UCB1 with a bound on each arm's variance, so that it explores less.

    It needs no model, and each arm first gets one pull.

    Parameters
    ----------
    reward_range
        The `(low, high)` between which rewards lie. By default that is 0 and 1, and then any other reward is
        refused.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.UCB1Tuned(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    True
    >>> bandit.choose()  # Its mean is lower, but little is known of it.
    'b'
    """

    @staticmethod
    def _bonus(log_t_over_n: Array, variance: Callable[[], Array]) -> Array:
        return sqrt(log_t_over_n * namespace(log_t_over_n).minimum(0.25, variance() + sqrt(2 * log_t_over_n)))


class UCBV(_BoundedUCB):
    """Audibert, Munos and Szepesvári's (2009) Bernstein bound, which uses each arm's sample variance.

    It needs no model, and each arm first gets one pull.

    Parameters
    ----------
    reward_range
        The `(low, high)` between which rewards lie. By default that is 0 and 1, and then any other reward is
        refused.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.UCBV(reward_range=(0, 100)), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"] * 5, "reward": [1, 91, 2, 92, 3, 93, 4, 94, 5, 95]})
    True
    >>> bandit.choose()
    'b'
    """

    @staticmethod
    def _bonus(log_t_over_n: Array, variance: Callable[[], Array]) -> Array:
        return sqrt(2 * variance() * log_t_over_n) + 3 * log_t_over_n


@dataclass(frozen=True)
class BayesUCB(BuiltInPolicy):
    """In round t, pull the arm whose posterior quantile at 1 - 1/(t + 1) is largest.

    The quantile is exact for a Normal posterior, and otherwise a closed-form approximation.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], policy=pb.policies.BayesUCB(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    True
    >>> bandit.choose()  # Its mean is lower, but little is known of it.
    'b'
    """

    uses_posterior = True
    uses_round = True

    def scores(self, state: State, random: Variates) -> Array:
        return state.posterior.bound(-special(state.round).ndtri(1 / (state.round + 1)), random)
