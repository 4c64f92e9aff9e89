"""Reading NumPyro's distributions: their wrappers, parameters, standard forms and densities."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers, namespace


@dataclass(frozen=True)
class Standard:
    kind: str
    """One of "normal", "gamma" (with unit rate), "beta" and "dirichlet"."""
    shapes: tuple[Numbers, ...] = ()
    transform: Callable[[Array], Array] = lambda variate: variate


# Keyed by exact type, since a subclass may have another density.
_STANDARD_FORMS: dict[type, Callable[[dist.Distribution], Standard]] = {
    dist.Normal: lambda d: Standard("normal", (), lambda z: d.loc + d.scale * z),
    dist.MultivariateNormal: lambda d: Standard(
        "normal", (), lambda z: d.loc + namespace(d.scale_tril, z).matvec(d.scale_tril, z)
    ),
    dist.Gamma: lambda d: Standard("gamma", (d.concentration,), lambda g: g / d.rate),
    dist.Chi2: lambda d: Standard("gamma", (d.concentration,), lambda g: g / d.rate),
    dist.Exponential: lambda d: Standard("gamma", (1.0,), lambda g: g / d.rate),
    dist.InverseGamma: lambda d: Standard("gamma", (d.concentration,), lambda g: d.rate / g),
    dist.Beta: lambda d: Standard("beta", (d.concentration1, d.concentration0)),
    dist.BetaProportion: lambda d: Standard("beta", (d.concentration1, d.concentration0)),
    dist.Uniform: lambda d: Standard("beta", (1.0, 1.0), lambda b: d.low + (d.high - d.low) * b),
    dist.Dirichlet: lambda d: Standard("dirichlet", (d.concentration,)),
}


def standard_form(distribution: dist.Distribution) -> Standard | None:
    rewrite = _STANDARD_FORMS.get(type(distribution))
    return rewrite(distribution) if rewrite else None


def is_mixture(distribution: dist.Distribution) -> bool:
    return type(distribution) in (dist.MixtureSameFamily, dist.MixtureGeneral)


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """Remove the wrappers that plates, `expand` and `to_event` add."""
    while type(distribution) in (dist.Independent, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def leaves_of(tree: object) -> list[Array]:
    """In the order of their names.

    NumPyro's own order is a set's, which changes from process to process and would defeat JAX's cache.
    """
    leaves: list[Array] = []
    for part in jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, dist.Distribution)):
        leaves += leaves_of(parameters_of(part)) if isinstance(part, dist.Distribution) else [part]
    return leaves


def parameters_of(distribution: dist.Distribution) -> dict[str, object]:
    names = type(distribution).gather_pytree_data_fields()
    return dict(zip(names, distribution.tree_flatten()[0], strict=True))


def is_possible(distribution: dist.Distribution, value: Array) -> Array:
    """NumPyro's own checks do not survive tracing, and at a negative rate a count of 0 has a density."""
    return jnp.logical_and(
        distribution.support(value), distribution.rate >= 0 if type(distribution) is dist.Poisson else True
    )


def row_log_prob(distribution: dist.Distribution, scale: Numbers | None, value: Array) -> Array:
    """A row whose scale is 0 is left out, whatever its value."""
    support, is_inside = distribution.support, is_possible(distribution, value)
    if scale is None:
        return jnp.where(is_inside, distribution.log_prob(value), -jnp.inf)
    safe = jnp.where(is_inside, value, support.feasible_like(value)).astype(
        int if support.is_discrete else float
    )
    return jnp.where(
        scale == 0,
        0,
        jnp.where(is_inside, distribution.log_prob(safe), -jnp.inf) * jnp.where(scale == 0, 1, scale),
    )
