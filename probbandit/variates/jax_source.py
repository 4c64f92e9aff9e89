"""Variates for compiled simulations. JAX's own gamma, beta and Student-t samplers are slow on a CPU."""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.variates.base import Variates
from probbandit.variates.splitmix import child_key, random_words


class JaxVariates(Variates):
    """Gives each request its own child of `key`."""

    def __init__(self, key: Array, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._key = key
        self._requests = itertools.count()

    def resized(self, shape: tuple[int, ...]) -> Self:
        other = type(self)(self._key, shape)
        other._requests = self._requests
        return other

    def key(self) -> Array:
        """A key that no other call returns."""
        return child_key(self._key, next(self._requests))

    def words(self) -> Array:
        return random_words(self.key(), self.shape)

    def uniform(self) -> Array:
        """The midpoints of equal cells, so neither 0 nor 1."""
        words, digits = self.words(), np.finfo(jnp.result_type(float)).nmant
        cell = (words >> (8 * words.dtype.itemsize - digits)).astype(int)
        return (cell.astype(float) + 0.5) * 2.0**-digits

    def normal(self) -> Array:
        radius, cosine = self.polar()
        return jnp.sqrt(radius) * cosine

    def cosine(self) -> Array:
        angle = (self.uniform() - 0.5) * math.pi
        # XLA does not vectorise its sine. On this range the series is exact to rounding.
        terms = 6 if angle.dtype == jnp.float32 else 11
        series: Array = 0.0
        for term in reversed(range(terms)):
            series = (-1) ** term / math.factorial(2 * term + 1) + series * angle * angle
        return series * angle

    def log_gamma(self, concentration: Array) -> Array:
        """Marsaglia and Tsang's (2000) method at `concentration + 1`, stepped down by a uniform."""
        key = self.key()
        centre = concentration + 2 / 3
        spread = jax.lax.rsqrt(9 * centre)

        def retry(state: tuple[Array, Array]) -> tuple[Array, Array]:
            attempt, accepted = state
            random = JaxVariates(child_key(key, attempt), self.shape)
            step = spread * random.normal()
            log_step = jnp.log1p(step)  # NaN below -1, which rejects.
            # The usual test, rearranged so that large concentrations do not cancel.
            log_odds = 3 * centre * (log_step - step * (1 - step * (1 / 2 - step / 3)))
            passes = jnp.log(random.uniform()) < log_odds
            return attempt + 1, jnp.where(jnp.isnan(accepted) & passes, log_step, accepted)

        def unfinished(state: tuple[Array, Array]) -> Array:
            # The cap ends the loop on a NaN parameter. A valid one needs it less than once in 1e40.
            return jnp.isnan(state[1].sum()) & (state[0] < 32)

        _, log_step = jax.lax.while_loop(unfinished, retry, (0, jnp.full(self.shape, jnp.nan, float)))
        return jnp.log(centre) + 3 * log_step + jnp.log(self.uniform()) / concentration

    def beta(self, alpha: Array, beta: Array) -> Array:
        return jax.nn.sigmoid(self.log_gamma(alpha) - self.log_gamma(beta))
