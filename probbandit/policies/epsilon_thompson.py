from dataclasses import dataclass

from probbandit.arrays import Array, namespace
from probbandit.checks import probability, whole_number
from probbandit.policies.base import Policy, State
from probbandit.variates import Variates


@dataclass(frozen=True)
class EpsilonThompson(Policy):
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
