"""Drawing the latents of any model from its prior."""

from collections.abc import Callable, Container
from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.structure.declaration import Declaration
from probbandit.structure.sites import Latent, Run
from probbandit.structure.standard import Standard
from probbandit.variates import NumpyVariates


def map_prior(
    declaration: Declaration,
    function: Callable[[Run], Any],
    n_draws: int,
    generator: np.random.Generator,
    only: Container[str] | None = None,
) -> Any:
    """Apply a function to the model at each of `n_draws` prior draws; the results stack on a first axis.

    With `only`, other latents stay at the declaration's point, which saves compiling their samplers.
    """

    def one(draw: Array) -> Any:
        def source(name: str, latent: Latent) -> Array:
            if only is not None and name not in only:
                return declaration.point[name]
            standard = latent.standard
            # NumPy's samplers compile nothing, and serve wherever the shapes are the same in every draw.
            if standard and not any(isinstance(shape, jax.core.Tracer) for shape in standard.shapes):
                return jax.numpy.asarray(_numpy_draws(standard, (n_draws, *latent.shape), generator))[draw]
            key = jax.random.fold_in(jax.random.key(generator.integers(2**63)), draw)
            return _jax_draw(latent, key)

        return function(declaration.run_from(source))

    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.vmap(one)(np.arange(n_draws)))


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
