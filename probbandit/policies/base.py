"""The policy interface."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax

from probbandit.arrays import Array, namespace, record
from probbandit.engines import Engine, Negated, Posterior
from probbandit.families import Statistics
from probbandit.variates import Variates


@record
class State:
    """What a policy sees. Arrays are arms by decisions, or broadcast to that."""

    statistics: Statistics
    posterior: Posterior
    """Present only for a policy that `needs_posterior`."""
    pending: Array
    """Each arm's decisions whose rewards have not come back."""
    round: Array
    """The number of this decision, counted from 1, where every reward held counts as an earlier one."""
    available: Array | None = None
    """A mask of the arms to choose among, if that is not all of them."""

    @property
    def n_arms(self) -> Array:
        """Of those to choose among."""
        return len(self.statistics.count) if self.available is None else self.available.sum()

    def offered(self, scores: Array) -> Array:
        """The scores, with those of the arms that are left out below all others."""
        if self.available is None:
            return scores
        xp = namespace(scores, self.available)
        return xp.where(
            self.available, xp.maximum(scores, xp.finfo(xp.result_type(scores, 1.0)).min), -xp.inf
        )

    def is_short(self, needed: Array) -> Array:
        """Whether an arm on offer lacks this many rewards. One that is half forgotten still counts."""
        count = self.statistics.count
        if self.available is not None:
            count = namespace(count, self.available).where(self.available, count, needed)
        return count.min(axis=0) < needed - 0.5


class Policy(ABC):
    """A frozen dataclass whose `scores` is a pure function that runs on NumPy and under `jax.jit`.

    The arm with the highest score is pulled, and ties are broken at random.
    """

    uses_posterior: ClassVar[bool] = False
    uses_pending: ClassVar[bool] = False
    """Whether each decision in a batch depends on those before it."""
    uses_round: ClassVar[bool] = False
    """Whether a decision depends on how many have been made."""

    def __init_subclass__(cls) -> None:
        # Settings are arguments of the compiled simulator, so changing one compiles nothing.
        def unflatten(names: tuple[str, ...], values: Any) -> Policy:
            policy = object.__new__(cls)
            vars(policy).update(zip(names, values, strict=True))
            return policy

        jax.tree_util.register_pytree_node(cls, lambda it: (vars(it).values(), tuple(vars(it))), unflatten)

    @abstractmethod
    def scores(self, state: State, random: Variates) -> Array: ...

    def needs_posterior(self, is_contextual: bool) -> bool:
        return self.uses_posterior

    def rewards_needed(self, n_arms: int) -> Array | None:
        """How many rewards each arm needs before `scores` applies. Until then the arms take turns."""
        return None

    def for_arms(self, labels: list[Hashable]) -> Self:
        """With any settings that have labels in this order.

        It raises or warns if they do not suit the arms.
        """
        return self

    @property
    def needs_unit_rewards(self) -> bool:
        """Whether it takes rewards to be between 0 and 1, for want of being told their range."""
        return False

    def state(
        self,
        engine: Engine | None,
        statistics: Statistics,
        pending: Array,
        round: Array,
        available: Array | None = None,
        minimize: bool = False,
        context: Any = None,
    ) -> State:
        """What this policy needs to see. It always seeks the most, so costs are negated."""
        posterior: Any = (
            engine.posterior(statistics, context)
            if engine and self.needs_posterior(context is not None)
            else None
        )
        if minimize:
            posterior, statistics = (
                posterior and Negated(posterior),
                replace(statistics, mean=-statistics.mean),
            )
        return State(statistics, posterior, pending, round, available)

    def _set(self, **settings: Any) -> None:
        """Replace settings with their checked forms."""
        vars(self).update(settings)


def turn_scores(state: State) -> Array:
    """Scores under which the arms take turns, even while rewards are late."""
    return -(state.statistics.count + state.pending)
