"""The interface of a policy."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import ClassVar, Self

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, namespace, record
from probbandit.engines import Posterior
from probbandit.families import Statistics
from probbandit.variates import Variates


@record
class State:
    """What a policy sees. Arrays are arms by decisions, or broadcast to that. Costs are negated."""

    statistics: Statistics
    """Each arm's `count` of rewards, their `mean`, and `m2`, the sum of their squared deviations."""
    posterior: Posterior
    """None unless the policy `uses_posterior`."""
    pending: Numbers
    """Each arm's decisions whose rewards have not come back."""
    round: Numbers
    """The number of this decision, counted from 1, where every reward held counts as an earlier one."""
    available: Array | None = None
    """A mask of the arms to choose among, if that is not all of them."""

    @property
    def n_arms(self) -> Numbers:
        """Of those to choose among."""
        return len(self.statistics.count) if self.available is None else self.available.sum()

    def offered(self, scores: Numbers) -> Numbers:
        """The scores, with those of the arms that are left out below all others."""
        if self.available is None:
            return scores
        xp = namespace(scores, self.available)
        return xp.where(
            self.available, xp.maximum(scores, np.finfo(xp.result_type(scores, 1.0)).min), -np.inf
        )


class Policy(ABC):
    """Subclass this and write `scores`. The arm with the highest is pulled, and ties are broken at random."""

    uses_posterior: ClassVar[bool] = False
    uses_pending: ClassVar[bool] = True
    """If False, the decisions of a batch are scored together, and do not see each other."""
    uses_round: ClassVar[bool] = True
    """If False, traffic weights are reused until the next reward."""
    is_vectorised: ClassVar[bool] = False
    """If True, it treats each column on its own, and may be given many.

    Otherwise it is given one at a time.
    """
    is_built_in: ClassVar[bool] = False

    @abstractmethod
    def scores(self, state: State, random: Variates) -> Numbers:
        """Arms by decisions. It keeps no state of its own, and takes its randomness from `random`."""

    def rewards_needed(self, n_arms: int) -> Numbers | None:
        """How many rewards each arm needs before `scores` applies. Until then the arms take turns."""
        return None

    def needs_posterior(self, is_contextual: bool) -> bool:
        return self.uses_posterior

    def for_arms(self, labels: list[Hashable]) -> Self:
        """With any settings that have labels in this order. It raises or warns if they do not suit them."""
        return self

    @property
    def needs_unit_rewards(self) -> bool:
        """Whether it takes rewards to be between 0 and 1, for want of being told their range."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class BuiltInPolicy(Policy):
    """A frozen dataclass whose `scores` also runs under `jax.jit`."""

    is_vectorised, uses_pending, uses_round = True, False, False

    def __init_subclass__(cls) -> None:
        cls.is_built_in = cls.__module__.startswith("probbandit.")
        if not cls.is_built_in:  # A user's subclass promises only what it says itself.
            for name in ("is_vectorised", "uses_pending", "uses_round"):
                setattr(cls, name, vars(cls).get(name, getattr(Policy, name)))

        # Settings are arguments of the compiled simulator, so changing one compiles nothing.
        def unflatten(names: tuple[str, ...], values: Iterable[object]) -> BuiltInPolicy:
            policy = object.__new__(cls)
            vars(policy).update(zip(names, values, strict=True))
            return policy

        jax.tree_util.register_pytree_node(cls, lambda it: (vars(it).values(), tuple(vars(it))), unflatten)

    def _set(self, **settings: object) -> None:
        """Replace settings with their checked forms."""
        vars(self).update(settings)
