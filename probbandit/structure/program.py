"""A traced function whose compiled code serves any other that differs only in its numbers."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, double_on_cpu, record
from probbandit.structure.interpreter import Interpreter
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.tracing import require_working_jax


@dataclass(frozen=True)
class _Code:
    fingerprint: bytes
    outputs: Hashable
    """Their tree structure."""
    traced: Jaxpr = field(compare=False)


@record
class Program:
    """A function of a model, traced once in double precision.

    A notebook that later rebinds the model's globals does not change it. Its numbers are arguments of `jit`,
    so bandits on one model share their compiled code whatever their hyperparameters.
    """

    numbers: Array
    arrays: list[Array]
    code: _Code = field(metadata={"static": True})

    @classmethod
    def of(cls, function: Callable[..., object], *examples: object) -> Self:
        traced, numbers, arrays = Jaxpr.of(function, *examples).without_numbers()

        def call(numbers: Array, arrays: list[Array], *inputs: object) -> object:
            return traced(*numbers, *arrays, *jax.tree.leaves(inputs))

        # The lowered text holds every constant that is left, however deeply it is nested.
        with double_on_cpu():
            text = jax.jit(call, keep_unused=True).lower(np.array(numbers), arrays, *examples).as_text()
        code = _Code(hashlib.sha256(text.encode()).digest(), traced.structure, traced)
        return cls(np.array(numbers), arrays, code)

    @property
    def digest(self) -> bytes:
        """Of the code and its numbers."""
        parts = [self.code.fingerprint, *(array.tobytes() for array in [self.numbers, *self.arrays])]
        return hashlib.sha256(b"".join(parts)).digest()

    def __call__(self, *inputs: object) -> Any:
        return self.code.traced(*self.numbers, *self.arrays, *jax.tree.leaves(inputs))


@functools.lru_cache(32)
def interpreted(program: Program) -> Interpreter:
    """It takes and gives flat lists."""
    return Interpreter(program.code.traced, [*program.numbers, *program.arrays])


@jax.jit
def map_last_axis(program: Program, inputs: object) -> Any:
    return jax.vmap(program, in_axes=-1, out_axes=-1)(inputs)


def map_draws(program: Program, inputs: object) -> Any:
    """Apply a program along the last axis of NumPy arrays, padded to bound the number of compilations."""
    require_working_jax()
    n_draws = jax.tree.leaves(inputs)[0].shape[-1]
    padded = np.arange(max(64, 1 << (n_draws - 1).bit_length())) % n_draws
    with double_on_cpu():
        outputs = map_last_axis(program, jax.tree.map(lambda leaf: leaf[..., padded], inputs))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[..., :n_draws], outputs)
