"""What a run of a model declares: its latents, params and outcomes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, double_on_cpu, record
from probbandit.checks import ModelError
from probbandit.logs import Log
from probbandit.structure.distributions import Standard, row_log_prob

type Model = Callable[..., object]


@dataclass(frozen=True)
class Latent:
    distribution: dist.Distribution
    """Unwrapped."""
    shape: tuple[int, ...]
    standard: Standard | None
    scale: Array | None

    @property
    def is_discrete(self) -> bool:
        return bool(self.distribution.support.is_discrete)

    @property
    def transform(self) -> dist.transforms.Transform:
        """From unconstrained numbers to its values. Those of a discrete one stay as they are."""
        return dist.biject_to(dist.constraints.real if self.is_discrete else self.distribution.support)

    @property
    def unconstrained_shape(self) -> tuple[int, ...]:
        return tuple(self.transform.inverse_shape(self.shape))

    def states(self, name: str) -> range:
        """The values of a discrete one."""
        distribution, support = self.distribution, self.distribution.support
        with suppress(AttributeError, TypeError, ValueError), jax.ensure_compile_time_eval():
            ends = (
                (0, 1) if support is dist.constraints.boolean else (support.lower_bound, support.upper_bound)
            )
            (low,), (high,) = (np.unique(np.asarray(end)) for end in ends)
            if distribution.has_enumerate_support:
                return range(int(low), int(high) + 1)
        raise ModelError(
            f"The latent {name!r} is discrete, and its {type(distribution).__name__} has no one list of "
            "values to sum over. Give it a Bernoulli, Categorical, Binomial or DiscreteUniform prior with "
            "fixed ends."
        )

    def log_density(self, value: Array) -> Array:
        """Summed over the site's whole shape."""
        log_prob = self.distribution.log_prob(value) * (1.0 if self.scale is None else self.scale)
        return jnp.broadcast_to(log_prob, self.shape[: len(self.shape) - self.distribution.event_dim]).sum()


type Source = Callable[[str, Latent], Array]
"""Gives a latent's standard variate or, if it has no standard form or is named as given, its value."""


@dataclass(frozen=True)
class Param:
    value: Array
    constraint: dist.constraints.Constraint
    missing: bool
    """A ready-made model's placeholder, which nobody has given or fitted."""
    estimate: Callable[[Log], Numbers] | None
    """A ready-made model's rule for setting it from a log."""
    is_measured: bool
    """Whether that rule has the last word."""


@record
class Outcome:
    distribution: dist.Distribution
    scale: Numbers
    observed: Array
    """NaN where it is missing."""
    name: str | None = field(metadata={"static": True})
    """None for the one that is seen as the reward."""

    def log_prob(self) -> Array:
        with double_on_cpu():
            return row_log_prob(self.distribution, self.scale, self.observed)


@dataclass
class Trace:
    latents: dict[str, Latent] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    """Of every sample site but the reward."""
    params: dict[str, Param] = field(default_factory=dict)
    reward: dist.Distribution = None
    """The distribution of the site named "reward", unwrapped."""
    reward_shape: tuple[int, ...] = ()
    reward_scale: Array | None = None
    observed: Array | None = None
    deterministics: dict[str, Array] = field(default_factory=dict)
    """All but the two below."""
    expected_reward: Array | None = None
    reward_values: Array | None = None
    reweighted: list[str] = field(default_factory=list)
    """Sites that are scaled or masked."""
    other_observed: dict[str, Latent] = field(default_factory=dict)
    """Factors, and observations that are not of rows."""
    in_order: dict[int, Outcome] = field(default_factory=dict)
    """The outcomes by their places, if there are several."""

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Besides the reward."""
        return {own.name: own for own in self.in_order.values() if own.name is not None}

    @property
    def sites(self) -> dict[str, Latent]:
        """Every sample site but the reward."""
        return self.latents | self.other_observed

    @property
    def n_categories(self) -> int:
        """How many values a categorical or ordinal reward can take, or 0."""
        is_categorical = isinstance(self.reward, dist.CategoricalProbs | dist.CategoricalLogits)
        return int(self.reward.support.upper_bound) + 1 if is_categorical else 0

    def other_log_prob(self) -> Array:
        """For each row, of the outcomes besides the reward."""
        return sum((outcome.log_prob() for outcome in self.outcomes.values()), jnp.zeros(self.reward_shape))

    def worth(self, values: Array | None) -> Array:
        return self.moments(values)[0] if self.expected_reward is None else self.expected_reward

    def moments(self, values: Array | None) -> tuple[Array, Array]:
        """Each row's mean reward and reward variance, or NaN where NumPyro has none."""
        if values is not None:
            mean = self.reward.probs @ values
            moments = [mean, (self.reward.probs * (values - mean[..., None]) ** 2).sum(-1)]
        else:
            moments = [_moment(self.reward, "mean"), _moment(self.reward, "variance")]
        mean, variance = (jnp.broadcast_to(moment, self.reward_shape) for moment in moments)
        return mean, variance


def _moment(distribution: dist.Distribution, name: str) -> Any:
    try:
        with double_on_cpu():  # As its parameters were made.
            return getattr(distribution, name)
    except NotImplementedError, AttributeError:
        return np.nan
