"""Drawing the latents of any model from its prior."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.structure.declaration import Declaration
from probbandit.structure.sites import Latent, Run
from probbandit.structure.standard import Standard
from probbandit.variates import NumpyVariates, seed_words


def map_prior(
    declaration: Declaration, function: Callable[[Run], Any], n_draws: int, generator: np.random.Generator
) -> Any:
    """Apply a function to the model at each of `n_draws` prior draws; the results stack on a first axis."""
    run_at = prior_runs(declaration, n_draws, generator, declaration.table.latents)
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.vmap(lambda draw: function(run_at(draw)))(np.arange(n_draws)))


def prior_runs(
    declaration: Declaration, n_draws: int, generator: np.random.Generator, only: Container[str]
) -> Callable[[Array], Run]:
    """From a draw's index to the model there. Latents not in `only` stay at the declaration's point."""

    def source(draw: Array, name: str, latent: Latent) -> Array:
        if name not in only:
            return declaration.point[name]
        # NumPy's samplers compile nothing, and serve wherever the shapes are the same in every draw.
        if (standard := latent.standard) and not any(
            isinstance(shape, jax.core.Tracer) for shape in standard.shapes
        ):
            return jnp.take(
                _numpy_draws(standard, (n_draws, *latent.shape), generator), draw, axis=0, mode="clip"
            )
        words = jnp.take(seed_words(generator, (n_draws,)), draw, axis=0, mode="clip")
        return _jax_draw(latent, jax.random.wrap_key_data(words, impl="threefry2x32"))

    return lambda draw: declaration.run_from(partial(source, draw))


def _numpy_draws(standard: Standard, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    shapes = [np.asarray(parameter, float) for parameter in standard.shapes]
    if standard.kind == "dirichlet":
        concentration = np.moveaxis(np.broadcast_to(shapes[0], shape), -1, 0)
        return np.moveaxis(NumpyVariates(generator, shape[:-1]).dirichlet(concentration), 0, -1)
    return getattr(NumpyVariates(generator, shape), standard.kind)(*shapes)


def _jax_draw(latent: Latent, key: Array) -> Array:
    if latent.standard and latent.standard.kind == "gamma":
        return jax.random.gamma(key, latent.standard.shapes[0], latent.shape)
    # Beta and Dirichlet values are their own standard variates.
    distribution = latent.distribution
    return distribution.expand(latent.shape[: len(latent.shape) - distribution.event_dim]).sample(key)
