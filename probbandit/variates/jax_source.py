"""Variates for compiled simulations. JAX's own gamma, beta and Student-t samplers are slow on a CPU."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.variates.base import Variates


def seed_words(generator: np.random.Generator, shape: tuple[int, ...] = ()) -> Array:
    """The data of JAX keys."""
    return generator.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def random_words(key: Array, shape: tuple[int, ...]) -> Array:
    """Random unsigned integers as wide as JAX's present default float."""
    return jax.random.bits(key, shape)


class JaxVariates(Variates):
    """Turns a pool of random words into variates, and draws from `key` where a sampler rejects.

    A loop runs much faster with the pool in its carry than with the generator fused into every consumer.
    Without a pool this only counts, in `spent`, how large one must be.
    """

    def __init__(self, key: Array, pool: Array | None, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._key = key
        self._pool = pool
        self._requests: list[int] = []

    @property
    def spent(self) -> int:
        return sum(self._requests)

    def resized(self, shape: tuple[int, ...]) -> Self:
        other = type(self)(self._key, self._pool, shape)
        other._requests = self._requests
        return other

    def words(self) -> Array:
        start, size = self.spent, math.prod(self.shape)
        self._requests.append(size)
        if self._pool is None:
            return jnp.zeros(self.shape, jax.dtypes.canonicalize_dtype(jnp.uint64))
        return self._pool[start : start + size].reshape(self.shape)

    def key(self) -> Array:
        """A key that no other call returns."""
        self._requests.append(0)
        return jax.random.fold_in(self._key, len(self._requests))

    def uniform(self) -> Array:
        return _unit_interval(self.words())

    def normal(self) -> Array:
        return _normal(self.uniform())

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

        def propose(attempt: Array) -> Array:
            return random_words(jax.random.fold_in(key, attempt), (2, *self.shape))

        def retry(state: tuple[Array, Array]) -> tuple[Array, Array]:
            attempt, accepted = state
            first, second = _unit_interval(propose(attempt))
            step = spread * _normal(first)
            log_step = jnp.log1p(step)  # NaN below -1, which rejects.
            # The usual test, rearranged so that large concentrations do not cancel.
            passes = jnp.log(second) < 3 * centre * (log_step - step * (1 - step * (1 / 2 - step / 3)))
            return attempt + 1, jnp.where(jnp.isnan(accepted) & passes, log_step, accepted)

        def unfinished(state: tuple[Array, Array]) -> Array:
            # The cap ends the loop on a NaN parameter. A valid one needs it less than once in 1e40.
            return jnp.isnan(state[1]).any() & (state[0] < 32)

        _, log_step = jax.lax.while_loop(unfinished, retry, (0, jnp.full(self.shape, jnp.nan, float)))
        return jnp.log(centre) + 3 * log_step + jnp.log(self.uniform()) / concentration

    def beta(self, alpha: Array, beta: Array) -> Array:
        both = jnp.stack([jnp.broadcast_to(alpha, self.shape), jnp.broadcast_to(beta, self.shape)])
        logs = self.resized(both.shape).log_gamma(both)
        return jax.nn.sigmoid(logs[0] - logs[1])


def _unit_interval(words: Array) -> Array:
    """The midpoints of equal cells, so neither 0 nor 1."""
    digits = np.finfo(jnp.result_type(float)).nmant
    cell = (words >> (8 * words.dtype.itemsize - digits)).astype(int)
    return (cell.astype(float) + 0.5) * 2.0**-digits


def _normal(uniform: Array) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)


def with_variates(draw: Callable[[JaxVariates], Array], seed: Array, shape: tuple[int, ...]) -> Array:
    """Call `draw` once, under `jit`, with a pool of the size that it needs. `seed` is two words."""
    key, pool_key = jax.random.split(jax.random.wrap_key_data(seed, impl="philox4x32"))
    counter = JaxVariates(key, None, shape)
    draw(counter)
    return draw(JaxVariates(key, random_words(pool_key, (counter.spent,)), shape))
