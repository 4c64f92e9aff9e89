"""Latents as one unconstrained vector, which is what NUTS moves."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.structure.declaration import Declaration
from probbandit.structure.prior_draws import prior_runs
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Latent, Run


def is_bounded(support: Any) -> bool:
    """Whether its unconstrained coordinates are logs or logits, which have no units."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support is not constraints.real


def _arms_of(shape: tuple[int, ...], n_arms: int) -> Array:
    return (np.indices(shape)[shape.index(n_arms)] if n_arms in shape else np.full(shape, -1)).ravel()


class Coordinates:
    """The named latents. Any others stay at the declaration's arbitrary point."""

    def __init__(self, declaration: Declaration, names: Iterable[str]) -> None:
        self._declaration = declaration
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name in names:
            latent = declaration.table.latents[name]
            if latent.distribution.support.is_discrete:
                raise ModelError(
                    f"The latent {name!r} is discrete, and NUTS cannot sample that. Sum it out, as "
                    "numpyro.distributions.Mixture does."
                )
            self.shapes[name] = tuple(biject_to(latent.distribution.support).inverse_shape(latent.shape))
        self.sites = [name for name, shape in self.shapes.items() for _ in range(math.prod(shape))]
        """The latent to which each coordinate belongs."""
        self.arms = np.concatenate(
            [[], *(_arms_of(shape, declaration.n_arms) for shape in self.shapes.values())]
        )
        """The arm to which each seems to belong, or -1."""
        latents = declaration.table.latents
        is_log = {name: is_bounded(latents[name].distribution.support) for name in self.shapes}
        self.bounded = np.array([is_log[name] for name in self.sites], bool)
        if not self.sites:
            raise ModelError("The model has no latents, so there is nothing to learn.")

    def run(self, position: Array) -> tuple[Run, Array]:
        """The model at a position, and the log density there of all but the reward."""
        run, terms = self.terms(position)
        return run, sum(terms.values())

    def terms(self, position: Array) -> tuple[Run, dict[str, Array]]:
        """As `run`, with the log density by site."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        parts = dict(zip(self.shapes, jnp.split(position, np.cumsum(sizes)[:-1]), strict=True))
        parts = {name: part.reshape(self.shapes[name]) for name, part in parts.items()}

        def source(name: str, latent: Latent) -> Array:
            if name not in parts:
                return self._declaration.point[name]
            return biject_to(latent.distribution.support)(parts[name])

        run = self._declaration.run_from(source, frozenset(parts))
        terms = {
            name: run.sites[name].log_density(run.values[name]) for name in [*parts, *run.other_observed]
        }
        for name, free in parts.items():
            transform = biject_to(run.latents[name].distribution.support)
            terms[name] += transform.log_abs_det_jacobian(free, run.values[name]).sum()
        return run, terms

    def prior_draws(self, generator: np.random.Generator) -> tuple[Array, bool]:
        """Positions, and whether they follow the prior exactly rather than merely suggest where to start."""
        n_draws, table = 16_384 if len(self.sites) <= 64 else 4096, self._declaration.table
        run_at = prior_runs(self._declaration, n_draws, generator, self.shapes)

        def position(draw: Array) -> Array:
            with jax.ensure_compile_time_eval():  # Shapes that are constants must stay so.
                run = run_at(draw)
            free = [
                biject_to(run.latents[name].distribution.support).inv(run.values[name])
                for name in self.shapes
            ]
            return jnp.concatenate([part.ravel() for part in free])

        try:
            positions = map_draws(Program.of(position, np.int64(0)), np.arange(n_draws)).T
        except NotImplementedError:  # An improper prior has no sampler.
            return generator.uniform(-2, 2, (n_draws, len(self.sites))), False
        return positions, not table.other_observed and set(table.reweighted) <= {"reward"}
