"""Priors rewritten as a standard variate and a transform, so that spelling stops mattering."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpyro.distributions as dist

from probbandit.arrays import Array, namespace


@dataclass(frozen=True)
class Standard:
    kind: str
    """One of "normal", "gamma" (with unit rate), "beta" and "dirichlet"."""
    shapes: tuple[Array, ...] = ()
    transform: Callable[[Array], Array] = lambda variate: variate


# Keyed by exact type, since a subclass may have another density.
_STANDARD_FORMS: dict[type, Callable[[Any], Standard]] = {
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


def standard_form(distribution: Any) -> Standard | None:
    rewrite = _STANDARD_FORMS.get(type(distribution))
    return rewrite(distribution) if rewrite else None


def is_mixture(distribution: Any) -> bool:
    return type(distribution) in (dist.MixtureSameFamily, dist.MixtureGeneral)


def unwrap(distribution: Any) -> Any:
    """Remove the wrappers that plates, `expand` and `to_event` add."""
    while type(distribution) in (dist.Independent, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def leaves_of(tree: Any) -> list[Array]:
    """In the order of their names.

    NumPyro's own order is a set's, which changes from process to process and would defeat JAX's cache.
    """
    leaves = []
    for part in jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, dist.Distribution)):
        leaves += leaves_of(parameters_of(part)) if isinstance(part, dist.Distribution) else [part]
    return leaves


def parameters_of(distribution: Any) -> dict[str, Any]:
    return dict(
        zip(type(distribution).gather_pytree_data_fields(), distribution.tree_flatten()[0], strict=True)
    )
