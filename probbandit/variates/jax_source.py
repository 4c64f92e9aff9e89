"""Variates for compiled simulations. JAX's own gamma, beta and Student-t samplers are slow on a CPU."""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, Numbers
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

    def key(self) -> jax.Array:
        """A key that no other call returns."""
        return child_key(self._key, next(self._requests))

    def words(self) -> jax.Array:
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
        terms = range(6 if angle.dtype == jnp.float32 else 11)
        return angle * _series(angle * angle, [(-1) ** term / math.factorial(2 * term + 1) for term in terms])

    def log_gamma(self, concentration: Numbers) -> Array:
        """Marsaglia and Tsang's (2000) method at `concentration + 1`, stepped down by a uniform."""
        key = self.key()
        centre = concentration + 2 / 3
        spread = jax.lax.rsqrt(9 * centre)

        def retry(state: tuple[int, jax.Array]) -> tuple[int, jax.Array]:
            attempt, accepted = state
            random = JaxVariates(child_key(key, attempt), self.shape)
            step = spread * random.normal()
            # The usual test, rearranged so that large concentrations do not cancel.
            passes = jnp.log(random.uniform()) < 3 * centre * _log_remainder(step)
            return attempt + 1, jnp.where(jnp.isnan(accepted) & passes, step, accepted)

        def unfinished(state: tuple[int, jax.Array]) -> Array:
            # The cap ends the loop on a NaN parameter. A valid one needs it less than once in 1e40.
            return jnp.isnan(state[1].sum()) & (state[0] < 32)

        _, step = jax.lax.while_loop(unfinished, retry, (0, jnp.full(self.shape, jnp.nan, float)))
        return jnp.log(centre * (1 + step) ** 3) + jnp.log(self.uniform()) / concentration

    def beta(self, alpha: Numbers, beta: Numbers) -> Array:
        return jax.nn.sigmoid(self.log_gamma(alpha) - self.log_gamma(beta))


def _log_remainder(x: Array) -> Array:
    """log(1 + x) less its first three terms, and NaN below -1. XLA's log1p takes twice as long."""
    terms = range(4, 12 if x.dtype == jnp.float32 else 22)
    near_zero = x**4 * _series(x, [(-1) ** (term + 1) / term for term in terms])
    return jnp.where(jnp.abs(x) < 1 / 8, near_zero, jnp.log(1 + x) - x * _series(x, [1, -1 / 2, 1 / 3]))


def _series(x: Array, coefficients: list[float]) -> Array:
    total = coefficients[-2] + coefficients[-1] * x
    for coefficient in reversed(coefficients[:-2]):
        total = coefficient + total * x
    return total
