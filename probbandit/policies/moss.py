"""MOSS and its variance-aware forms, from "Tight Regret Bounds in Multi-Armed Bandits with Heterogeneous
Variances".
"""

import math
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probbandit.arrays import Array, Numbers, namespace
from probbandit.checks import positive_numbers, whole_number
from probbandit.labels import by_label, in_order
from probbandit.policies.base import BuiltInPolicy, State
from probbandit.variates import Variates


def _index(state: State, horizon: Numbers, variance: Numbers) -> Array:
    held = state.statistics
    xp = namespace(held.count)
    log_term = xp.log(horizon / (state.n_arms * held.count))
    return held.mean + xp.sqrt(xp.where(log_term > 0, 4 * variance * log_term / held.count, 0))


@dataclass(frozen=True)
class MOSS(BuiltInPolicy):
    """An upper confidence bound that is minimax optimal for a known number of rounds.

    It needs no model, and each arm first gets one pull. Past the horizon it explores no arm that has had its
    even share of it.

    Parameters
    ----------
    horizon
        The number of rounds that will be played, including rewards that the bandit already holds.
    variance
        An upper bound on every arm's reward variance.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.MOSS(1000, variance=0.25), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    True
    >>> bandit.choose()  # Its mean is lower, but little is known of it.
    'b'
    """

    horizon: int
    variance: float = 1.0

    def __post_init__(self) -> None:
        variance = positive_numbers("variance", self.variance, ndim=0)
        self._set(horizon=whole_number("horizon", self.horizon), variance=float(variance))

    def rewards_needed(self, n_arms: int) -> int:
        return 1

    def scores(self, state: State, random: Variates) -> Array:
        return _index(state, self.horizon, self.variance)


@dataclass(frozen=True, eq=False)
class VarianceMOSS(BuiltInPolicy):
    """MOSS with each arm's own reward variance.

    It needs no model.

    Parameters
    ----------
    horizon
        The number of rounds that will be played, including rewards that the bandit already holds.
    variances
        A list in the order of the arms, or a dict or series by label. Without it the policy uses an upper
        bound on each, which assumes Normal rewards and first needs about 8 ln(horizon) pulls of every arm.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(None, ["a", "b"], policy=pb.policies.VarianceMOSS(1000, [0.25, 0.2]), seed=0)
    >>> bandit.update_many({"arm": ["a", "b"], "trials": [400, 4], "successes": [200, 1]})
    True
    >>> bandit.choose()  # Its mean is lower, but little is known of it.
    'b'
    """

    horizon: int
    variances: ArrayLike | Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        self._set(horizon=whole_number("horizon", self.horizon))
        if (labelled := by_label("variances", self.variances)) is not None:
            positive_numbers("variances", list(labelled.values()), ndim=1, or_zero=True)
            self._set(variances=labelled)
        elif self.variances is not None:
            self._set(variances=positive_numbers("variances", self.variances, ndim=1, or_zero=True))

    def for_arms(self, labels: list[Hashable]) -> Self:
        n_arms = len(labels)
        if isinstance(self.variances, Mapping):
            return replace(self, variances=in_order("variances", self.variances, labels))
        if self.variances is not None:
            if (given := np.size(self.variances)) != n_arms:
                raise ValueError(f"variances has {given} values, but there are {n_arms} arms.")
        elif n_arms * (pulls := math.floor(8 * math.log(self.horizon)) + 2) >= self.horizon:
            warnings.warn(
                f"VarianceMOSS needs {pulls} pulls of each of the {n_arms} arms to bound their variances, so "
                f"for all {self.horizon:,} rounds it will allocate uniformly. Give it `variances`, or use "
                "Thompson sampling on pb.models.normal_gamma.",
                stacklevel=4,
            )
        return self

    def rewards_needed(self, n_arms: int) -> Numbers:
        if self.variances is not None:
            return 1
        xp = namespace(self.horizon)
        # After an even share of the horizon the bonus is 0, whatever the variance.
        return xp.minimum(xp.floor(8 * xp.log(self.horizon)) + 2, xp.ceil(self.horizon / n_arms))

    def scores(self, state: State, random: Variates) -> Array:
        held = state.statistics
        xp = namespace(held.count)
        if self.variances is not None:
            return _index(state, self.horizon, xp.asarray(self.variances)[:, None])
        degrees = xp.maximum(held.count - 1, 1)
        confidence = xp.maximum(1 - 2 * xp.sqrt(2 * xp.log(self.horizon) / degrees), 1e-9)
        return _index(state, self.horizon, held.m2 / degrees / confidence)
