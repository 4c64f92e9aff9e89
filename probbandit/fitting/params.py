"""A model's `numpyro.param` sites as one unconstrained vector."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import scipy.special
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.structure import Trace, is_bounded
from probbandit.structure.sites import Param

MAX_PARAMS = 1_000
INTERVAL = 0.9


@dataclass(frozen=True)
class Estimate:
    point: NumpyArray
    cov_factor: NumpyArray
    """Its covariance is `cov_factor @ cov_factor.T`."""
    log_evidence: float
    method: str = "marginal"


def _start(name: str, site: Param) -> Array:
    """The declared value, unconstrained. One on the edge of its constraint is moved a little way inside."""
    value, transform = np.asarray(site.value, float), biject_to(site.constraint)
    if not (np.isfinite(value).all() and np.all(site.constraint(value))):
        raise ModelError(f"The param {name!r} is {site.value}, outside its constraint.")
    free = np.asarray(transform.inv(value))
    middle = np.asarray(transform(np.zeros(free.shape)))
    # Transforms onto an interval or a simplex clip, so that an edge comes out as far off instead of infinite.
    is_bounded_above = np.isfinite(transform(np.full(free.shape, np.inf))).all()
    is_on_edge = ~np.isfinite(free) | (is_bounded_above & (abs(free) > 30))
    return np.where(is_on_edge, transform.inv(value + 0.05 * (middle - value)), free)


class Params:
    """Make and use it with JAX's double precision on."""

    def __init__(self, reference: Trace) -> None:
        sites = {name: site for name, site in reference.params.items() if not site.is_measured}
        self._transforms = {name: biject_to(site.constraint) for name, site in sites.items()}
        free = {name: _start(name, site) for name, site in sites.items()}
        self._unravel: Callable[..., dict[str, Array]]
        start, self._unravel = ravel_pytree(free)
        self.start = np.array(start, float)
        self.names = [name for name in sorted(free) for _ in range(np.size(free[name]))]
        """The param to which each coordinate belongs."""
        self.bounded = np.array([is_bounded(sites[name].constraint) for name in self.names], bool)
        if self.start.size > MAX_PARAMS:
            raise ModelError(
                f"The model has {self.start.size:,} values to fit, and the limit is {MAX_PARAMS:,}."
            )

    def at(self, point: Array) -> dict[str, Array]:
        free = self._unravel(point)
        return {name: transform(free[name]) for name, transform in self._transforms.items()}

    def nudged(self) -> dict[str, Array]:
        """Arbitrary values, since declared ones such as 0 may hide a term from a numeric check."""
        nudge = np.random.default_rng(0).uniform(0.05, 0.1, self.start.shape)
        return self.at(self.start + nudge * np.where(self.start, self.start, 1))

    def errors(self, estimate: Estimate) -> dict[str, Array]:
        """For each param, its standard error and the ends of its interval, stacked on a first axis."""
        unravel: Callable[..., dict[str, Array]] = ravel_pytree(self.at(estimate.point))[1]

        def either_side(moves: Array) -> list[NumpyArray]:
            points = estimate.point + np.concatenate([-moves, moves])
            return np.split(np.asarray(jax.vmap(lambda point: ravel_pytree(self.at(point))[0])(points)), 2)

        steps = np.where(self.bounded, 1e-6, 1 + abs(estimate.point))
        below, above = either_side(np.diag(steps))
        slopes = (above - below) / (2 * steps[:, None])
        loadings = slopes.T @ estimate.cov_factor
        se = np.linalg.norm(loadings, axis=1)
        se[se == 0] = np.nan  # The log says nothing about such a param.
        reach = scipy.special.ndtri((1 + INTERVAL) / 2) * (loadings / se[:, None]) @ estimate.cov_factor.T
        parts = jax.vmap(unravel)(np.stack([se, *map(np.diag, either_side(reach))]))
        return {name: np.array(parts[name]) for name in self._transforms}
