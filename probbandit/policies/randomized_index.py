from dataclasses import dataclass

from probbandit.arrays import Array, namespace
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates

# Found by simulation; the index has no regret theorem.
_OPTIMISM = 0.7
_GROWTH = 2 / 3
"""Above one half, so that an unlucky start is still made good in a long run."""
_HEAD_START = 30
"""Rounds for each arm that are counted as played, so that a new bandit explores."""
_NOISE = 0.1


@dataclass(frozen=True)
class RandomizedIndex(BuiltInPolicy):
    """An optimistic index with a little noise. It needs no horizon and has nothing to tune.

    It favours an arm by more the less is known of it, compared with the rounds played so far. That has
    less regret than Thompson sampling on average, and is a little less likely to end on the best arm.
    Decisions that await their rewards count as exploration already done, which spreads a batch over the
    arms; so report every reward.

    Examples
    --------
    >>> import probbandit as pb
    >>> policy = pb.policies.RandomizedIndex()
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(1, 1), ["a", "b"], policy=policy)
    >>> bandit.weights().round(2).tolist()
    [0.5, 0.5]
    """

    uses_posterior = True
    uses_pending = True

    def scores(self, state: State, random: Variates) -> Array:
        mean, sd = self.normal_scores(state, random)
        return mean + sd * random.normal()

    def normal_scores(self, state: State, random: Variates) -> tuple[Array, Array]:
        """The mean and deviation of each arm's score. The scores are independent and Normal."""
        count = state.statistics.count
        posterior = state.posterior.unshared(count, random)
        known = posterior.weight
        xp, soon_known = namespace(known), known + state.pending
        rounds = (count + state.pending).sum(axis=0) + _HEAD_START * state.n_arms
        z: Array = _OPTIMISM * xp.log1p(rounds / soon_known) ** _GROWTH
        z = z * xp.sqrt(known / soon_known)
        low, high = posterior.bound(z - _NOISE, random), posterior.bound(z + _NOISE, random)
        return (high + low) / 2, (high - low) / 2
