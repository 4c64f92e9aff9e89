"""What an arm is worth, given a conjugate posterior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from probbandit.arrays import Array, namespace, record
from probbandit.checks import ModelError
from probbandit.families import Family
from probbandit.families.base import Parameters
from probbandit.variates import Variates


class Worth(ABC):
    __slots__ = ()

    @abstractmethod
    def draw(self, family: Family, random: Variates) -> Array: ...


@record
class AffineWorth(Worth):
    """Each arm's own mean reward, times a slope, plus an intercept."""

    slope: Array
    intercept: Array

    def draw(self, family: Family, random: Variates) -> Array:
        return self.of(family.draw_mean(random))

    def of(self, mean: Array) -> Array:
        return self.intercept + self.slope * mean


@jax.tree_util.register_static
class ModelWorth(Worth):
    """Any other "expected_reward", evaluated on joint draws of all arms."""

    def __init__(self, function: Callable[[Parameters], Array], example: Parameters) -> None:
        # Traced now, so that a notebook that later rebinds the model's globals does not change it.
        with jax.enable_x64(True):
            program = jaxpr_as_fun(jax.make_jaxpr(function)(example))
        self._shapes = [np.shape(example[name]) for name in sorted(example)]
        self._evaluate: Any = jax.jit(jax.vmap(lambda *leaves: program(*leaves)[0], in_axes=-1, out_axes=-1))

    def draw(self, family: Family, random: Variates) -> Array:
        parameters = family.draw(random)
        xp = namespace(*parameters.values())
        leaves = [
            xp.broadcast_to(parameters[name], (*shape, *random.shape[1:])).reshape(*shape, -1)
            for name, shape in zip(sorted(parameters), self._shapes, strict=True)
        ]
        if xp is not np:
            return self._evaluate(*leaves).reshape(random.shape)
        # Padding to a power of two bounds the number of compilations.
        n_draws = leaves[0].shape[-1]
        padding = np.arange(max(64, 1 << (n_draws - 1).bit_length())) % n_draws
        with jax.enable_x64(True):
            worth = np.asarray(self._evaluate(*(leaf[..., padding] for leaf in leaves)), float)[:, :n_draws]
        if np.isnan(worth).any():
            raise ModelError('The model\'s "expected_reward" is NaN for some draws of its latents.')
        return worth.reshape(random.shape)
