"""A model's latents: drawn from the prior, or as one unconstrained vector, which is what NUTS moves."""

import math
from collections.abc import Callable, Container, Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from probbandit.arrays import Array, NumpyArray, double_on_cpu, map_leaves
from probbandit.checks import ModelError
from probbandit.families.statistics import ZEROS
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.distributions import Standard
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Latent, Trace
from probbandit.variates import NumpyVariates, seed_words


def map_prior[T](
    bound: BoundModel, function: Callable[[Trace], T], n_draws: int, generator: np.random.Generator
) -> T:
    """Apply a function to the model at each of `n_draws` prior draws; the results stack on a first axis."""
    trace_at = prior_traces(bound, n_draws, generator, bound.reference.latents)
    with double_on_cpu():
        return map_leaves(np.asarray, jax.vmap(lambda draw: function(trace_at(draw)))(np.arange(n_draws)))


def prior_traces(
    bound: BoundModel, n_draws: int, generator: np.random.Generator, only: Container[str]
) -> Callable[[Array], Trace]:
    """From a draw's index to the model there. Latents not in `only` stay at the declaration's point."""

    def source(draw: Array, name: str, latent: Latent) -> Array:
        if name not in only:
            return bound.point[name]
        # NumPy's samplers compile nothing, and serve wherever the shapes are the same in every draw.
        standard = latent.standard
        if standard and not any(isinstance(shape, jax.core.Tracer) for shape in standard.shapes):
            draws = _numpy_draws(standard, (n_draws, *latent.shape), generator)
            return jnp.take(draws, draw, axis=0, mode="clip")
        words = jnp.take(seed_words(generator, (n_draws,)), draw, axis=0, mode="clip")
        return _jax_draw(latent, jax.random.wrap_key_data(words, impl="threefry2x32"))

    return lambda draw: bound.trace_from(partial(source, draw))


def _numpy_draws(standard: Standard, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    shapes = [np.asarray(parameter, float) for parameter in standard.shapes]
    if standard.kind == "dirichlet":
        concentration = np.moveaxis(np.broadcast_to(shapes[0], shape), -1, 0)
        return np.moveaxis(np.asarray(NumpyVariates(generator, shape[:-1]).dirichlet(concentration)), 0, -1)
    return np.asarray(getattr(NumpyVariates(generator, shape), standard.kind)(*shapes))


def _jax_draw(latent: Latent, key: Array) -> Array:
    if latent.standard and latent.standard.kind == "gamma":
        return jax.random.gamma(key, latent.standard.shapes[0], latent.shape)
    # Beta and Dirichlet values are their own standard variates.
    batch_shape = latent.shape[: len(latent.shape) - latent.distribution.event_dim]
    return jnp.asarray(latent.distribution.expand(batch_shape).sample(key))


def is_bounded(support: constraints.Constraint) -> bool:
    """Whether its unconstrained coordinates are logs or logits, which have no units."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support is not constraints.real


def _arms_of(shape: tuple[int, ...], n_arms: int) -> NumpyArray:
    return (np.indices(shape)[shape.index(n_arms)] if n_arms in shape else np.full(shape, -1)).ravel()


class Coordinates:
    """The named latents. Any others stay at the declaration's arbitrary point."""

    def __init__(self, bound: BoundModel, names: Iterable[str]) -> None:
        self._bound = bound
        self.shapes = {name: bound.reference.latents[name].unconstrained_shape for name in names}
        self.sites = [name for name, shape in self.shapes.items() for _ in range(math.prod(shape))]
        """The latent to which each coordinate belongs."""
        self.arms = np.concatenate([[], *(_arms_of(shape, bound.n_arms) for shape in self.shapes.values())])
        """The arm to which each seems to belong, or -1."""
        latents = bound.reference.latents
        states = {name: latents[name].states(name) for name in self.shapes if latents[name].is_discrete}
        self.discrete = {place: states[name] for place, name in enumerate(self.sites) if name in states}
        """The coordinates that hold a discrete latent's value, and its states."""
        is_log = {name: is_bounded(latents[name].distribution.support) for name in self.shapes}
        self.bounded = np.array([is_log[name] for name in self.sites], bool)
        if not self.sites:
            raise ModelError("The model has no latents, so there is nothing to learn.")

    def trace(self, position: Array, context: Array | None = None) -> tuple[Trace, Array]:
        """The model at a position, and the log density there of all but the reward."""
        trace, terms = self.terms(position, context)
        return trace, sum(terms.values(), ZEROS)

    def terms(self, position: Array, context: Array | None = None) -> tuple[Trace, dict[str, Array]]:
        """As `trace`, with the log density by site."""
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        parts = dict(zip(self.shapes, jnp.split(position, np.cumsum(sizes)[:-1]), strict=True))
        parts = {name: part.reshape(self.shapes[name]) for name, part in parts.items()}

        def source(name: str, latent: Latent) -> Array:
            return latent.transform(parts[name]) if name in parts else self._bound.point[name]

        trace = self._bound.trace_from(source, frozenset(parts), context=context)
        names = [*parts, *trace.other_observed]
        terms = {name: trace.sites[name].log_density(trace.values[name]) for name in names}
        for name, free in parts.items():
            transform = trace.latents[name].transform
            terms[name] += transform.log_abs_det_jacobian(free, trace.values[name]).sum()
        return trace, terms

    def prior_draws(self, generator: np.random.Generator) -> tuple[NumpyArray, bool]:
        """Positions, and whether they follow the prior exactly rather than merely suggest where to start."""
        n_draws, reference = 16_384 if len(self.sites) <= 64 else 4096, self._bound.reference
        trace_at = prior_traces(self._bound, n_draws, generator, self.shapes)

        def position(draw: Array) -> Array:
            with jax.ensure_compile_time_eval():  # Shapes that are constants must stay so.
                trace = trace_at(draw)
            transforms = {name: trace.latents[name].transform for name in self.shapes}
            return jnp.concatenate(
                [transforms[name].inv(trace.values[name]).ravel() for name in self.shapes], dtype=float
            )

        try:
            positions = map_draws(Program.of(position, np.int64(0)), np.arange(n_draws)).T
        except NotImplementedError:  # An improper prior has no sampler.
            return generator.uniform(-2, 2, (n_draws, len(self.sites))), False
        return positions, not reference.other_observed and set(reference.reweighted) <= {"reward"}
