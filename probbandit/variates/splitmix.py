"""Random words under `jit`: SplitMix64 (Steele, Lea and Flood 2014), read at any position.

On a CPU, JAX's own generators cost five times as much or more, and on JAX 0.10 its Philox cannot be sharded.
A key is two 32-bit words, so that it passes through programs that run in single precision.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = (30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))


def seed_words(generator: np.random.Generator, shape: tuple[int, ...] = ()) -> NumpyArray:
    """Keys, which also serve as the data of JAX's."""
    return generator.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def random_words(key: Array, shape: tuple[int, ...]) -> jax.Array:
    """The start of a key's stream, as unsigned integers as wide as JAX's present default float."""
    is_double = jnp.result_type(float) == jnp.float64
    with jax.enable_x64(True):
        words = _word(key, jax.lax.iota(jnp.uint64, math.prod(shape)).reshape(shape))
        return words if is_double else (words >> 32).astype(jnp.uint32)


def child_key(key: Array, index: Array | int) -> jax.Array:
    """The key of another stream. A key is used either for children or for words."""
    with jax.enable_x64(True):
        word = _word(key, jnp.asarray(index).astype(jnp.uint64))
        return (word >> np.array([32, 0], np.uint64)).astype(jnp.uint32)


def _word(key: Array, position: jax.Array) -> jax.Array:
    state = (key[0].astype(jnp.uint64) << 32 | key[1].astype(jnp.uint64)) + (position + 1) * _STRIDE
    for shift, multiplier in _MIXERS:
        state = (state ^ (state >> shift)) * multiplier
    return state ^ (state >> 31)
