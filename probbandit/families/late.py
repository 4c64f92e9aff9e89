"""Rewards that come after a delay, whose hazard is constant within each bin of a window.

A row says how long it waited: until its reward came, or until now if it is 0. What is drawn, and what the
moments are of, is the reward once the window has closed.
"""

import itertools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probbandit.arrays import Array


class LateConversion(dist.Distribution):  # type: ignore[misc]
    """0 or 1. The last axis of `log_hazards` is the log of the whole hazard of each bin."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "log_hazards": constraints.real_vector,
        "elapsed": constraints.real,
    }
    pytree_aux_fields = ("edges",)
    support = constraints.boolean

    def __init__(self, log_hazards: Array, elapsed: Array, edges: tuple[float, ...]) -> None:
        self.log_hazards, self.elapsed, self.edges = log_hazards, elapsed, edges
        super().__init__(np.shape(elapsed))

    @property
    def probs(self) -> Array:
        return chance_of(self.log_hazards)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.bernoulli(key, self.probs, self.shape(sample_shape)).astype(int)

    def log_prob(self, value: Array) -> Array:
        """A conversion's is of the bin that it came in, wherever in that bin it came.

        Every row counts as past the first bin, or times that were rounded to 0 would have had no risk at all.
        Engines can leave a row out of that bin, by negating its time.
        """
        terms, elapsed = [], jnp.abs(self.elapsed)
        for at, (start, end) in enumerate(itertools.pairwise(self.edges)):
            hazard = jnp.exp(self.log_hazards[..., at])
            came = (value != 0) & (elapsed > (start or -1.0)) & (elapsed <= end)
            at_risk = (
                jnp.clip((elapsed - start) / (end - start), 0.0, 1.0) if at else 1.0 * (self.elapsed >= 0)
            )
            terms.append(jnp.where(came, jnp.log(-jnp.expm1(-hazard)), -at_risk * hazard))
        return sum(terms[1:], terms[0])

    @property
    def mean(self) -> Array:
        return self.probs

    @property
    def variance(self) -> Array:
        return (probs := self.probs) * (1 - probs)


class LateAmount(LateConversion):
    """0, or a Normal(loc, scale) amount."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        **LateConversion.arg_constraints,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real

    def __init__(
        self, log_hazards: Array, elapsed: Array, edges: tuple[float, ...], loc: Array, scale: Array
    ) -> None:
        self.loc, self.scale = loc, scale
        super().__init__(log_hazards, elapsed, edges)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key)
        amount = self.loc + self.scale * jax.random.normal(keys[0], self.shape(sample_shape))
        return amount * super().sample(keys[1], sample_shape)

    def log_prob(self, value: Array) -> Array:
        counts = (value != 0) & (self.elapsed <= self.edges[-1])
        amount = dist.Normal(self.loc, self.scale, validate_args=False).log_prob(value)
        return super().log_prob(value) + jnp.where(counts, amount, 0.0)

    @property
    def mean(self) -> Array:
        return self.probs * self.loc

    @property
    def variance(self) -> Array:
        probs = self.probs
        of_converting = (1 - probs) * self.loc**2
        return probs * (self.scale**2 + of_converting)


def chance_of(log_hazards: Array) -> Array:
    """Of a conversion in any of the bins."""
    return -jnp.expm1(-jnp.exp(log_hazards).sum(axis=-1))
