"""A traced function that equals any other with the same content."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from probbandit.structure.sites import require_working_jax


class Program:
    """A function of a model, traced once in double precision.

    A notebook that later rebinds the model's globals does not change it, and as a static argument of
    `jit` it lets bandits on the same model share their compiled code.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        with jax.enable_x64(True):
            jaxpr, self.output_shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
            self._flat = jaxpr_as_fun(jaxpr)
            # The lowered text holds every constant, however deeply it is nested.
            text = jax.jit(lambda *inputs: self(*inputs), keep_unused=True).lower(*examples).as_text()
        self._fingerprint = hashlib.sha256(text.encode()).digest(), jax.tree.structure(self.output_shapes)

    def __call__(self, *inputs: Any) -> Any:
        return jax.tree.unflatten(
            jax.tree.structure(self.output_shapes), self._flat(*jax.tree.leaves(inputs))
        )

    def __hash__(self) -> int:
        return hash(self._fingerprint[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._fingerprint == other._fingerprint


@jax.jit(static_argnums=0)
def map_last_axis(program: Program, inputs: Any) -> Any:
    return jax.vmap(program, in_axes=-1, out_axes=-1)(inputs)


def map_draws(program: Program, inputs: Any) -> Any:
    """Apply a program along the last axis of NumPy arrays, padded to bound the number of compilations."""
    require_working_jax()
    n_draws = jax.tree.leaves(inputs)[0].shape[-1]
    padded = np.arange(max(64, 1 << (n_draws - 1).bit_length())) % n_draws
    with jax.enable_x64(True):
        outputs = map_last_axis(program, jax.tree.map(lambda leaf: leaf[..., padded], inputs))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[..., :n_draws], outputs)
