"""Drawing rewards from any NumPyro distribution, under `jit`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probbandit.arrays import Array
from probbandit.variates import JaxVariates

_LARGE_RATE = 1e4


def draw_rewards(distribution: Any, values: Array | None, random: JaxVariates) -> Array:
    """One for each row. The distribution's leaves have the rows first, and categories become `values`."""
    kind = type(distribution)
    if kind is dist.Normal:
        return distribution.loc.ravel() + distribution.scale.ravel() * random.normal()
    if kind is dist.StudentT:
        deviation = random.student_t(distribution.df.ravel().astype(float))
        return distribution.loc.ravel() + distribution.scale.ravel() * deviation
    if kind is dist.BernoulliProbs:
        return (random.uniform() < distribution.probs.ravel()).astype(float)
    if kind is dist.Beta:
        return random.beta(distribution.concentration1.ravel(), distribution.concentration0.ravel())
    if kind is dist.Poisson:
        return _poisson(distribution.rate.ravel(), random)
    if kind in (dist.GammaPoisson, dist.NegativeBinomial2):
        gamma = random.gamma(distribution.concentration.ravel().astype(float))
        return _poisson(gamma / distribution.rate.ravel(), random)
    drawn = jax.vmap(lambda row, key: row.sample(key))(
        distribution, _default_keys(random, random.shape)
    ).ravel()
    return drawn.astype(float) if values is None else values[drawn]


def _default_keys(random: JaxVariates, shape: tuple[int, ...]) -> Array:
    """Keys for JAX's own samplers, some of which take only its default kind."""
    return jax.random.wrap_key_data(
        random.resized((*shape, 2)).words().astype(jnp.uint32), impl="threefry2x32"
    )


def _poisson(rate: Array, random: JaxVariates) -> Array:
    """JAX's sampler works in single precision, so large rates take a skew-corrected normal instead."""
    z = random.normal()
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z * z - 1) / 6)
    small = jax.random.poisson(_default_keys(random, ()), jnp.minimum(rate, _LARGE_RATE))
    return jnp.where(rate > _LARGE_RATE, large, small)
