from dataclasses import dataclass

from probbandit.arrays import Array, namespace
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class TopTwo(Policy):
    """For finding the best arm rather than earning from it.

    Half the pulls go to Thompson sampling's choice, and half to the arm most likely to be better than
    that one. This costs regret in every round, for ever.
    """

    uses_posterior = True

    def scores(self, state: State, random: Variates) -> Array:
        posterior = state.posterior
        draws = state.offered(posterior.draw(random))
        xp = namespace(draws)
        leads = draws == draws.max(axis=0)

        def of_leader(values: Array) -> Array:
            return xp.where(leads, values, -xp.inf).max(axis=0)

        centre = posterior.bound(0.0, random)
        width = posterior.bound(1.0, random) - posterior.bound(-1.0, random)
        # Redrawing until another arm leads gives a like challenger, but takes ever longer.
        joint_width = xp.hypot(width, of_leader(width))
        challenge = (centre - of_leader(centre)) / xp.where(joint_width > 0, joint_width, 1)
        return xp.where(random.coin(0.5), draws, xp.where(leads, -xp.inf, challenge))
