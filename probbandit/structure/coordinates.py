"""Latents as one unconstrained vector, which is what NUTS moves."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.structure.declaration import Declaration
from probbandit.structure.prior_draws import map_prior
from probbandit.structure.sites import Latent, Run, run_model


class Coordinates:
    """The named latents. Any others stay at the declaration's arbitrary point."""

    def __init__(self, declaration: Declaration, names: Iterable[str]) -> None:
        self._declaration = declaration
        self._shapes: dict[str, tuple[int, ...]] = {}
        for name in names:
            latent = declaration.table.latents[name]
            if latent.distribution.support.is_discrete:
                raise ModelError(
                    f"The latent {name!r} is discrete, and NUTS cannot sample that. Sum it out, as "
                    "numpyro.distributions.Mixture does."
                )
            self._shapes[name] = tuple(biject_to(latent.distribution.support).inverse_shape(latent.shape))
        self.sites = [name for name, shape in self._shapes.items() for _ in range(math.prod(shape))]
        """The latent to which each coordinate belongs."""
        if not self.sites:
            raise ModelError("The model has no latents, so there is nothing to learn.")

    def run(self, position: Array) -> tuple[Run, Array]:
        """The model at a position, and the log density there of all but the reward."""
        sizes = [math.prod(shape) for shape in self._shapes.values()]
        parts = dict(zip(self._shapes, jnp.split(position, np.cumsum(sizes)[:-1]), strict=True))
        terms = []

        def source(name: str, latent: Latent) -> Array:
            if name not in parts:
                return self._declaration.point[name]
            free, transform = parts[name].reshape(self._shapes[name]), biject_to(latent.distribution.support)
            value = transform(free)
            terms.extend([transform.log_abs_det_jacobian(free, value).sum(), latent.log_density(value)])
            return value

        model, n_arms = self._declaration.model, self._declaration.n_arms
        run = run_model(model, n_arms, source, np.arange(n_arms), given=frozenset(parts))
        terms += [site.log_density(run.values[name]) for name, site in run.other_observed.items()]
        return run, sum(terms)

    def prior_draws(self, n_draws: int, generator: np.random.Generator) -> tuple[Array, bool]:
        """Positions, and whether they follow the prior exactly rather than merely suggest where to start."""

        def position(run: Run) -> Array:
            free = [
                biject_to(run.latents[name].distribution.support).inv(run.values[name])
                for name in self._shapes
            ]
            return jnp.concatenate([part.ravel() for part in free])

        table = self._declaration.table
        try:
            positions = map_prior(self._declaration, position, n_draws, generator)
        except NotImplementedError:  # An improper prior has no sampler.
            return generator.uniform(-2, 2, (n_draws, len(self.sites))), False
        return positions, not table.other_observed and set(table.reweighted) <= {"reward"}
