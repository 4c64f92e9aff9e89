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
    """What a policy sees when it scores the arms.

    Its arrays have a row for each arm and a column for each decision, or broadcast to that. If the bandit
    minimises, the rewards have been negated, so a policy always seeks the most.

    Parameters
    ----------
    statistics
        Each arm's `count` of rewards, their `mean`, and `m2`, the sum of their squared deviations.
    posterior
        Of the arms' worth, with `draw(random)`, `bound(z, random)`, `quantile(level)` and `weight`. It is
        None unless the policy `uses_posterior`.
    pending
        Each arm's decisions whose rewards have not come back.
    round
        The number of this decision, counted from 1, where every reward held counts as an earlier one.
    available
        A mask of the arms to choose among, if that is not all of them. A policy may ignore it, since the
        others are masked afterwards.

    Examples
    --------
    >>> import probbandit as pb
    >>> class LeastTried(pb.policies.Policy):
    ...     def scores(self, state, random):
    ...         return -(state.statistics.count + state.pending)
    >>> bandit = pb.Bandit(None, ["a", "b", "c"], policy=LeastTried())
    >>> sorted(bandit.choose_many(3))
    ['a', 'b', 'c']
    """

    statistics: Statistics
    posterior: Posterior
    pending: Numbers
    round: Numbers
    available: Array | None = None

    @property
    def n_arms(self) -> Numbers:
        """The number of arms to choose among, which leaves out those that are excluded or retired."""
        return len(self.statistics.count) if self.available is None else self.available.sum()

    def offered(self, scores: Numbers) -> Numbers:
        """The scores, with those of the arms that are left out below all others.

        Parameters
        ----------
        scores
            Arms by decisions.
        """
        if self.available is None:
            return scores
        xp = namespace(scores, self.available)
        return xp.where(
            self.available, xp.maximum(scores, np.finfo(xp.result_type(scores, 1.0)).min), -np.inf
        )


class Policy(ABC):
    """The base class of policies. To make your own, subclass it and write `scores`.

    The arm with the highest score is pulled, and ties are broken at random. A policy keeps no state of its
    own, so that seeds, saving and traffic weights work with it. Its class attributes say what it reads.

    Examples
    --------
    >>> import probbandit as pb
    >>> class Optimist(pb.policies.Policy):
    ...     uses_posterior = True
    ...
    ...     def scores(self, state, random):
    ...         return state.posterior.bound(2.0, random)
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"], policy=Optimist())
    >>> bandit.update("a", 0)
    >>> bandit.choose()
    'b'
    """

    uses_posterior: ClassVar[bool] = False
    """If True, it is given `state.posterior`, and the bandit needs a model."""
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
        """Score each arm.

        Parameters
        ----------
        state
            The rewards' statistics, the posterior and the round.
        random
            The policy's only source of randomness. Its `uniform()`, `normal()`, `gamma(shape)`, `beta(a, b)`
            and `student_t(df)` give a value for each arm, and `coin(p)` gives one toss for them all.

        Returns
        -------
        Numbers
            An array of `random.shape`, which is arms by decisions. For one decision it may be flat.

        Examples
        --------
        >>> import probbandit as pb
        >>> class LeastTried(pb.policies.Policy):
        ...     def scores(self, state, random):
        ...         return -(state.statistics.count + state.pending)
        >>> sorted(pb.Bandit(None, ["a", "b"], policy=LeastTried()).choose_many(4))
        ['a', 'a', 'b', 'b']
        """

    def rewards_needed(self, n_arms: int) -> Numbers | None:
        """How many rewards each arm needs before `scores` applies. Until then the arms take turns.

        Parameters
        ----------
        n_arms
            The number of the bandit's arms.

        Examples
        --------
        >>> import probbandit as pb
        >>> pb.policies.TS14().rewards_needed(10)
        4
        """
        return None

    def needs_posterior(self, is_contextual: bool) -> bool:
        """Whether it is given a posterior. By default that is `uses_posterior`.

        Parameters
        ----------
        is_contextual
            Whether the model takes a context.
        """
        return self.uses_posterior

    def for_arms(self, labels: list[Hashable]) -> Self:
        """The policy with any settings for each arm put in order. It raises or warns if they do not suit.

        Parameters
        ----------
        labels
            The bandit's arms, in order.
        """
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
