"""A traced function whose compiled code serves any other that differs only in its numbers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jax.extend.core import Literal, Var

from probbandit.arrays import Array, record
from probbandit.structure.sites import require_working_jax


@dataclass(frozen=True)
class _Code:
    fingerprint: bytes
    outputs: Any
    """Their tree structure."""
    jaxpr: Any = field(compare=False)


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
    def of(cls, function: Callable[..., Any], *examples: Any) -> Self:
        with jax.enable_x64(True):
            traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
            (jaxpr, numbers), outputs = _without_numbers(traced.jaxpr), jax.tree.structure(shapes)
            draft = cls(np.array(numbers), list(map(np.array, traced.consts)), _Code(b"", outputs, jaxpr))

            def call(numbers: Array, arrays: list[Array], *inputs: Any) -> Any:
                return cls(numbers, arrays, draft.code)(*inputs)

            # The lowered text holds every constant that is left, however deeply it is nested.
            text = jax.jit(call, keep_unused=True).lower(draft.numbers, draft.arrays, *examples).as_text()
        return cls(draft.numbers, draft.arrays, _Code(hashlib.sha256(text.encode()).digest(), outputs, jaxpr))

    def __call__(self, *inputs: Any) -> Any:
        flat = jax.core.eval_jaxpr(self.code.jaxpr, [], *self.numbers, *self.arrays, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(self.code.outputs, flat)


def _without_numbers(jaxpr: Any) -> tuple[Any, list[float]]:
    """The same with its floats, and then its constant arrays, as its first inputs; and those floats."""
    variables, numbers = [], []

    def lifted(atom: Any) -> Any:
        if (atom.aval.dtype, atom.aval.shape) != (np.float64, ()) or not isinstance(atom, Literal):
            return atom
        variables.append(Var(atom.aval))
        numbers.append(float(atom.val))
        return variables[-1]

    def rewritten(equation: Any) -> Any:
        # A known exponent compiles to something far cheaper.
        n_lifted = 1 if equation.primitive.name == "pow" else len(equation.invars)
        return equation.replace(
            invars=[*map(lifted, equation.invars[:n_lifted]), *equation.invars[n_lifted:]]
        )

    equations, outputs = list(map(rewritten, jaxpr.eqns)), list(map(lifted, jaxpr.outvars))
    inputs = [*variables, *jaxpr.constvars, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations), numbers


@jax.jit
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
