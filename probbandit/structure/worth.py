"""What an arm is worth, given a conjugate posterior."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field

import jax
import numpy as np

from probbandit.arrays import Array, namespace, record
from probbandit.checks import ModelError
from probbandit.families import Conjugacy
from probbandit.families.base import Parameters
from probbandit.structure.interpreter import Interpreter
from probbandit.structure.program import Program, interpreted, map_draws, map_last_axis
from probbandit.structure.sites import Trace
from probbandit.variates import Variates


def undefined_worth() -> ModelError:
    return ModelError('The model\'s "expected_reward" is NaN for some draws of its latents.')


class Worth(ABC):
    __slots__ = ()

    @abstractmethod
    def draw(self, family: Conjugacy, random: Variates, **shared: Array) -> Array:
        """`shared` is the position of a hierarchy's shared latents for each draw."""


@record
class AffineWorth(Worth):
    """Each arm's own mean reward, times a slope, plus an intercept."""

    slope: Array
    intercept: Array

    def draw(self, family: Conjugacy, random: Variates, **shared: Array) -> Array:
        return self.of(family.draw_mean(random))

    def of(self, mean: Array) -> Array:
        return self.intercept + self.slope * mean


@record
class ProgramWorth(Worth):
    """Any other "expected_reward", evaluated on joint draws of all arms."""

    program: Program
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    """Of the program's inputs, in order."""

    @property
    def interpreter(self) -> Interpreter:
        """For one draw, which is too little work to hand to XLA."""
        return interpreted(self.program)

    def draw(self, family: Conjugacy, random: Variates, **shared: Array) -> Array:
        return self.at({**family.draw(random), **shared}, random.shape)

    def at(self, parameters: Parameters, size: tuple[int, ...]) -> Array:
        """`size` is that of the result, which is arms by draws."""
        xp = namespace(*parameters.values())
        inputs = {
            name: xp.broadcast_to(parameters[name], (*shape, *size[1:])).reshape(*shape, -1)
            for name, shape in self.shapes
        }
        worth: Array
        if xp is not np:
            worth = map_last_axis(self.program, inputs)
        elif math.prod(size[1:]) > 1 or self.interpreter.needs_jax:
            worth = map_draws(self.program, inputs)
        else:
            with np.errstate(all="ignore"):
                worth = np.array(self.interpreter(*(own[..., 0] for own in inputs.values()))[0])
        if xp is np and np.isnan(np.asarray(worth)).any():
            raise undefined_worth()
        return worth.reshape(size)


@jax.tree_util.register_static
class ModelWorth(Worth):
    """Hides a `ProgramWorth`'s numbers from code that takes every array of an engine to be by arm."""

    def __init__(self, trace: Callable[[Parameters], Trace], example: Parameters) -> None:
        shapes = tuple((name, np.shape(value)) for name, value in sorted(example.items()))
        program = Program.of(lambda parameters: trace(parameters).expected_reward, dict(example))
        self.exposed = ProgramWorth(program, shapes)

    def draw(self, family: Conjugacy, random: Variates, **shared: Array) -> Array:
        return self.exposed.draw(family, random, **shared)
