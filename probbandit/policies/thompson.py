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
    """Pull the arm whose posterior draw is largest. This is the default policy.

    Each arm is thus pulled as often as it is likely to be the best. On a Normal-Gamma model this is VarTS.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.beta_bernoulli(1, 1)
    >>> bandit = pb.Bandit(model, ["a", "b"], policy=pb.policies.Thompson())
    >>> bandit.update("b", 1)
    >>> bandit.weights().round(2).tolist()
    [0.33, 0.67]
    """

    uses_posterior = True

    def scores(self, state: State, random: Variates) -> Array:
        return state.posterior.draw(random)


@dataclass(frozen=True)
class EpsilonThompson(BuiltInPolicy):
    """Thompson sampling that explores less, from Jin et al. (2023).

    Each arm scores a posterior draw with probability `epsilon`, and otherwise the posterior's centre.

    Parameters
    ----------
    epsilon
        By default it is 1 over the number of arms.
    initial_pulls
        The rewards that each arm needs first. Until then the arms take turns.

    Examples
    --------
    >>> import probbandit as pb
    >>> policy = pb.policies.EpsilonThompson()
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], policy=policy, seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [100, 100], "successes": [10, 40]})
    True
    >>> bandit.choose()
    'b'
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

    Half the pulls go to Thompson sampling's choice, and half to the arm most likely to be better than that
    one. This costs regret in every round, for ever.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], policy=pb.policies.TopTwo(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [100, 100], "successes": [10, 40]})
    True
    >>> bandit.weights().round(1).tolist()
    [0.5, 0.5]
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
    """Honda and Takemura's (2014) Thompson sampling for Normal rewards, under a flat prior.

    It needs no model, and each arm first gets four pulls. An arm whose first rewards are all equal looks
    certain to it.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.TS14(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"] * 5, "reward": [1, 91, 2, 92, 3, 93, 4, 94, 5, 95]})
    True
    >>> bandit.choose()
    'b'
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 4

    def scores(self, state: State, random: Variates) -> Array:
        held = state.statistics
        df = held.count - 2
        return held.mean + sqrt(held.m2 / (held.count * df)) * random.student_t(df)


@dataclass(frozen=True)
class TS20(BuiltInPolicy):
    """Zhu and Tan's (2020) Thompson sampling, which is VarTS with a fixed vague prior.

    It needs no model, and each arm first gets one pull. The prior, Normal-Gamma(0, 0, 1/2, 1/2), expects
    noise of about 1.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.TS20(), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"] * 5, "reward": [1, 91, 2, 92, 3, 93, 4, 94, 5, 95]})
    True
    >>> bandit.choose()
    'b'
    """

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Array:
        return NormalGamma.of_numbers(0.0, 0.0, 0.5, 0.5).updated(state.statistics).draw_mean(random)
