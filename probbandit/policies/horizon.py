from dataclasses import dataclass

from probbandit.arrays import Array, namespace
from probbandit.checks import whole_number
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates

# Found by simulation; the index has no regret theorem.
_OPTIMISM = 0.845
_ROUNDS_TO_REPAY_A_PULL = 2.0


@dataclass(frozen=True)
class Horizon(BuiltInPolicy):
    """An index that explores an arm only while enough rounds are left to profit from what is learnt.

    It has less regret than Thompson sampling on average, and worse bad runs. Decisions that await their
    rewards count as exploration already done, which spreads a batch over the arms; so report every reward.

    Parameters
    ----------
    horizon
        The number of rounds that will be played, including rewards that the bandit already holds. Past it,
        the policy plans for as many rounds again as have gone by.

    Examples
    --------
    >>> import probbandit as pb
    >>> def next_arm(horizon):
    ...     policy = pb.policies.Horizon(horizon)
    ...     bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], policy=policy)
    ...     bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    ...     return bandit.choose()
    >>> next_arm(410), next_arm(10_000)
    ('a', 'b')
    """

    horizon: int
    uses_posterior = True
    uses_pending = True
    uses_round = True

    def __post_init__(self) -> None:
        self._set(horizon=whole_number("horizon", self.horizon))

    def scores(self, state: State, random: Variates) -> Array:
        known = state.posterior.weight
        xp = namespace(known)
        # Arithmetic, since `where` on two Python numbers costs a live decision a tenth of its time.
        rounds_left = state.round + (state.round <= self.horizon) * (self.horizon + 1 - 2 * state.round)
        soon_known = known + state.pending
        room = xp.maximum(rounds_left / _ROUNDS_TO_REPAY_A_PULL / soon_known, 1)
        return state.posterior.bound(xp.sqrt(_OPTIMISM * xp.log(room) * known / soon_known), random)
