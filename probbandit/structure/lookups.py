"""Indices that fall outside their array. JAX clamps one past the end in silence, and counts -1 from the end.

The model is run twice, and the second time every such read gives another value. If the results differ, they
rest on one. So a read that the model goes on to discard, as in `jnp.where(code >= 0, level[code], 0)`, is
allowed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, double_on_cpu, record
from probbandit.checks import ModelError
from probbandit.structure.bound_model import BoundModel, arbitrary_value
from probbandit.structure.distributions import leaves_of
from probbandit.structure.formulas import Formulas, is_known, symbols
from probbandit.structure.jaxprs import Jaxpr, Operation
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Latent, Trace
from probbandit.structure.tracing import trace_model
from probbandit.structure.with_inputs import WithInputs

_ROWS_AT_ONCE = 1024
_LOOKUPS = {"gather", "dynamic_slice"}
_PASSES_INDEX_ON = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "select_n"}


@record
class Lookups:
    """Of a contextual model, by its features."""

    strays: Program | None
    """From a context to whether the model reads outside an array there, if it might."""

    @classmethod
    def of(cls, bound: BoundModel) -> Self:
        def outputs(point: dict[str, Array], context: Array) -> list[Array]:
            return _outputs(bound.trace(point, context=context))

        formulas = Formulas(outputs, bound.point, bound.context)
        formulas(*symbols((bound.point, bound.context)))
        if _are_followed(formulas):
            return cls(None)

        def strays(context: Array) -> Array:
            inputs = [*map(_Value, jax.tree.leaves(bound.point)), _Value(context, frozenset({"context"}))]
            return _rests_on_strays(formulas.traced, inputs, None, lambda origin: "context" in origin)

        return cls(Program.of(strays, bound.context))

    def check(self, contexts: Array, names: Sequence[object] | None = None) -> None:
        if self.strays is None:
            return
        for start in range(0, len(contexts), _ROWS_AT_ONCE):
            rows = contexts[start : start + _ROWS_AT_ONCE]
            if (is_outside := map_draws(self.strays, rows.T)).any():
                row = np.asarray(rows[is_outside.argmax()])
                shown = np.array2string(row, separator=", ", threshold=20)
                if names:
                    shown = f"({', '.join(map('{} = {:g}'.format, names[:20], row, strict=False))})"
                raise ValueError(
                    f"At the context {shown}, the model indexes an array past its end or before its start. A "
                    "feature that is used as an index must run from 0 to one less than the array's length, "
                    "so give a missing category a code of its own instead of -1."
                )


def check_arm_lookups(bound: BoundModel) -> None:
    """Require every index that comes from `arm` to fall inside its array."""
    _check_lengths(bound)
    # Every arm has a row, and no other axis is apt to be as long as the rows.
    arm = np.arange(bound.n_arms + 101) % bound.n_arms
    examples = bound.point, bound.context

    def outputs(point: dict[str, Array], context: Array | None) -> list[Array]:
        return _outputs(bound.trace(point, arm, context=context))

    formulas = Formulas(outputs, *examples)
    formulas(*symbols(examples))
    strayed = (((index < 0) | (index >= size))[is_known(index)].any() for index, size in formulas.lookups)
    if _are_followed(formulas) and not any(strayed) and not formulas.has_negative_index:
        return

    def strays() -> Array:
        inputs = [*map(_Value, jax.tree.leaves(examples[0]))]
        inputs += [_Value(context, frozenset({"context"})) for context in jax.tree.leaves(examples[1])]
        return _rests_on_strays(formulas.traced, inputs, len(arm), lambda origin: "context" not in origin)

    with double_on_cpu():
        if jax.jit(strays)():
            raise ModelError(
                f"With {bound.n_arms} arms, the model indexes an array past its end or before its "
                "start. Values that differ by arm need one entry for each, in the order of the arms, and "
                "an index must run from 0 to one less than its array's length."
            )


def _outputs(trace: Trace) -> list[Array]:
    priors = [site.distribution for site in trace.sites.values()]
    return leaves_of((priors, trace.reward, trace.reward_scale, trace.expected_reward, trace.outcomes))


def _are_followed(formulas: Formulas) -> bool:
    """Whether every index is known, and none is hidden in a loop or a branch."""
    loops = [each for each in formulas.traced.operations() if each.name in ("scan", "cond", "while")]
    inside = {operation.name for loop in loops for body in loop.bodies for operation in body.operations()}
    return not inside & _LOOKUPS and all(is_known(index).all() for index, _ in formulas.lookups)


@dataclass(frozen=True)
class _Value:
    array: Array
    origin: frozenset[str] = frozenset()
    """Which of "arm" and "context" it comes from."""
    less: _Value | None = None
    """What it was before a constant was added to it."""


def _origin(values: list[_Value]) -> frozenset[str]:
    return frozenset[str]().union(*(value.origin for value in values))


def _rests_on_strays(
    traced: Jaxpr, inputs: list[_Value], n_rows: int | None, matters: Callable[[frozenset[str]], bool]
) -> Array:
    """A constant with an axis of `n_rows` comes from the arms.

    Only indices of an origin that `matters` count.
    """

    def constant(array: Array) -> _Value:
        return _Value(array, frozenset({"arm"} if n_rows in np.shape(array) else ()))

    def evaluate(traced: Jaxpr, inputs: list[_Value], spoil: Array | bool) -> list[Array]:
        def rule(operation: Operation, operands: list[_Value]) -> list[_Value]:
            def body(spoil: bool, traced: Jaxpr) -> Callable[..., list[Array]]:
                def call(*arrays: Array) -> list[Array]:
                    origins = [operand.origin for operand in operands[len(operands) - len(arrays) :]]
                    return evaluate(traced, list(map(_Value, arrays, origins, strict=True)), spoil)

                return call

            arrays = [operand.array for operand in operands]
            results, less = operation.apply(arrays, partial(body, False)), None
            if operation.bodies and spoil is not False:  # A body can take no further input, so it runs twice.
                pairs = zip(results, operation.apply(arrays, partial(body, True)), strict=True)
                results = [jnp.where(spoil & ~_is_near(one, other), other, one) for one, other in pairs]
            step = operation.inputs[1] if operation.name == "add" else None
            if step is not None and not step.shape and step.dtype.kind == "i":
                less = None if isinstance(arrays[1], jax.Array) else operands[0]
            elif operation.name == "select_n" and operands[-1].less is operands[1] and operands[1].origin:
                # This is how JAX counts a negative index from the end.
                results = [jnp.where(arrays[1] < 0, arrays[1], results[0])]
            elif operation.name in _LOOKUPS and matters(_origin(operands[1:])):
                results = [
                    jnp.where(spoil & _is_outside(operation, arrays[1:]), _spoilt(results[0]), results[0])
                ]
            return [_Value(result, _origin(operands), less) for result in results]

        return [value.array for value in traced.propagate(inputs, constant, rule)]

    # Both runs are one piece of compiled code. Two would be fused, and so rounded, in different ways.
    pairs = jax.lax.map(lambda spoil: evaluate(traced, inputs, spoil), jnp.array([False, True]))
    return jnp.array([~jnp.array_equal(pair[0], pair[1], equal_nan=True) for pair in pairs]).any()


def _is_outside(operation: Operation, indices: list[Array]) -> Array | bool:
    """For each element of the result."""
    params = operation.params
    last = np.subtract(operation.inputs[0].shape, params["slice_sizes"])
    if operation.name == "dynamic_slice":
        return jnp.any((jnp.array(indices) < 0) | (jnp.array(indices) > last))
    if params["fill_value"] is not None and abs(float(params["fill_value"])) < 2**31 - 1:
        return False  # The model says what such a read gives.
    numbers = params["dimension_numbers"]
    is_outside = (indices[0] < 0) | (indices[0] > last[list(numbers.start_index_map)])
    return jnp.expand_dims(is_outside.any(axis=-1), numbers.offset_dims)


def _is_near(one: Array, other: Array) -> Array:
    return (
        jnp.isclose(one, other, 1e-9, 0, equal_nan=True) if jnp.issubdtype(one.dtype, float) else one == other
    )


def _spoilt(array: Array) -> Array:
    if array.dtype.kind == "f":
        return jnp.where(jnp.isfinite(array), array * 1.37 + 0.61, 1)
    return jnp.bitwise_xor(array, jnp.ones_like(array))


def _check_lengths(bound: BoundModel) -> None:
    """An array with too many values is no less wrong, since they may not be in the arms' order."""

    def refuse(length: object) -> None:
        raise ModelError(
            f"The model indexes an array of {length} values by `arm`, but there are {bound.n_arms} "
            "arms. Values that differ by arm need one entry for each, in the order of the arms."
        )

    def accepts(arm: int) -> bool:
        try:
            bound.trace(jax.tree.map(jnp.asarray, bound.point), np.array([arm]))
        except IndexError:
            return False
        return True

    arms = np.arange(bound.n_arms)
    try:
        traced = Jaxpr.of(lambda arm, point: _outputs(bound.trace(point, arm)), arms, bound.point)
    except jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError:
        # The array is NumPy's, which cannot be traced but does raise past its end.
        with double_on_cpu():
            if accepts(bound.n_arms) and not accepts(2**30):
                refuse(f"more than {bound.n_arms}")
    else:
        for length in _lengths_indexed(traced, len(bound.point)) - {bound.n_arms}:
            refuse(length)


def _lengths_indexed(traced: Jaxpr, n_others: int) -> set[int]:
    """Of the axes that a program indexes by its first input."""
    lengths = set[int]()

    def rule(operation: Operation, operands: list[frozenset[int]]) -> list[frozenset[int]]:
        """A fact is the columns of an array that hold that input."""
        columns = frozenset[int]()
        if operation.name == "gather":
            axes = operation.params["dimension_numbers"].start_index_map
            lengths.update(operation.inputs[0].shape[axes[column]] for column in operands[1])
        elif operation.name == "concatenate" and operation.outputs[0].shape[1:] == (len(operands),):
            columns = frozenset(column for column, own in enumerate(operands) if own)
        elif operation.name in _PASSES_INDEX_ON:
            columns = columns.union(*operands)
        return [columns] * len(operation.outputs)

    traced.propagate([frozenset({0})] + [frozenset()] * n_others, lambda _: frozenset(), rule)
    return lengths


def check_level_lookups(bound: BoundModel) -> None:
    """An array whose length does not follow a category's levels would be paired with them by position."""
    model = bound.model
    if not isinstance(model, WithInputs):
        return
    encoding, arm, generator = (
        model.encoding,
        np.arange(bound.n_arms + 2) % bound.n_arms,
        np.random.default_rng(0),
    )

    def lengths(name: str, size: int) -> set[int]:
        own, rows = (
            replace(model, params={}, encoding=replace(encoding, sizes={**encoding.sizes, name: size})),
            bound.made_up(len(arm)),
        )
        columns = {each.name: rows[:, at] for at, each in enumerate(encoding.columns)}
        features = rows[:, len(columns) :] if encoding.features else None

        def source(_: str, latent: Latent) -> Array:
            return arbitrary_value(latent, generator)

        def outputs(codes: Array) -> list[Array]:
            def run(n_arms: int, arm: Array, reward: Array | None = None) -> None:
                by_arm = name in (own.arm_values or ())
                values = replace(own, arm_values={**(own.arm_values or {}), name: codes}) if by_arm else own
                values.run(n_arms, arm, reward, {**columns, name: codes}, features)

            return _outputs(trace_model(run, bound.n_arms, source, arm))

        with suppress(jax.errors.TracerArrayConversionError):
            return _lengths_indexed(
                Jaxpr.of(outputs, np.zeros(len(arm) if name in columns else bound.n_arms, int)), 0
            )
        return {0}  # A NumPy array, which cannot be traced.

    for each in encoding.inputs:
        size = encoding.size(each.name)
        if (
            each.counter
            and each.name in encoding.levels.keys() | encoding.names()
            and lengths(each.name, size) & lengths(each.name, size + 97)
        ):
            raise ModelError(
                f"The model indexes an array of its own by {each.name!r}, whose codes change as levels come. "
                f"Size latents by {each.counter}, and give any known value for each level as another input."
            )
