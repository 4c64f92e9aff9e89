"""Running traced programs in NumPy.

XLA takes tens of milliseconds to compile one operation and a second for a gradient, and each call costs as
much as some dozens of NumPy's. On small arrays it never earns that back.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode

from probbandit.arrays import Array, NumpyArray, double_on_cpu
from probbandit.structure import primitives
from probbandit.structure.jaxprs import Jaxpr, Operation, intercepted

_MOST_PLACES = 1 << 14
"""A move of more elements than this is not tabulated."""
_MOST_REMEMBERED = 1024
"""Elements of each operand and result."""
_ELEMENTWISE: primitives.Rules = {
    **primitives.ON_NUMBERS,
    **primitives.COMPARISONS,
    **primitives.ON_BITS,
    "is_finite": np.isfinite,
    "one_minus_square": lambda value: (1 + value) * (1 - value),
}

type _Function = Callable[..., Any]


class Interpreter:
    """A traced program as a list of NumPy calls, less those whose results are known or not needed.

    An operation that has no rule here is left to JAX. The caller sees to NumPy's warnings.
    """

    def __init__(self, traced: Jaxpr, known: Sequence[Array] = ()) -> None:
        """`known` are the program's first inputs, and a call takes the rest."""
        self._n_inputs = len(traced.inputs) - len(known)
        self._values: list[Any] = [None] * self._n_inputs
        """By place. It has None for those that wait for a call."""
        self._steps: list[tuple[_Function, list[int], int]] = []
        self._in_jax: set[int] = set()
        self._with_effects: set[int] = set()
        with np.errstate(all="ignore"):
            inputs = [*map(self._held, known), *range(self._n_inputs)]
            self._outputs = traced.propagate(inputs, self._held, self._add)
        needed = {*self._outputs, *self._with_effects}
        for _, operands, result in reversed(self._steps):
            needed.update(operands if result in needed else ())
        self._steps = [step for step in self._steps if step[2] in needed]
        self.needs_jax = not needed.isdisjoint(self._in_jax)

    def __call__(self, *inputs: Array) -> list[NumpyArray]:
        """The results may share memory with the inputs and with the program's constants."""
        values = self._values.copy()
        values[: self._n_inputs] = inputs
        for function, places, result in self._steps:
            if len(places) == 2:
                values[result] = function(values[places[0]], values[places[1]])
            elif len(places) == 1:
                values[result] = function(values[places[0]])
            else:
                values[result] = function(*[values[at] for at in places])
        return [values[at] for at in self._outputs]

    def _held(self, value: Array | None) -> int:
        self._values.append(None if value is None else _on_host(value))
        return len(self._values) - 1

    def _step(self, function: _Function, places: list[int]) -> int:
        if all(self._values[at] is not None for at in places):
            return self._held(function(*(self._values[at] for at in places)))
        self._steps.append((function, places, self._held(None)))
        return len(self._values) - 1

    def _add(self, operation: Operation, places: list[int]) -> list[int]:
        function = _function(operation)
        if function is None:
            self._steps.append((functools.partial(_in_jax, operation), places, several := self._held(None)))
            self._in_jax.add(several)
            self._with_effects.update([several] * operation.has_effects)
        elif _changes_nothing(operation):
            return places
        elif operation.name in ("split", "unstack"):
            if (first := self._values[places[0]]) is not None:
                return list(map(self._held, function(first)))
            several = self._step(function, places)
        else:
            table = _table(operation, function, [self._values[at] for at in places])
            if table is None:
                return [self._step(_typed(operation, function), places)]
            if table.shape == operation.inputs[0].shape and (table.ravel() == np.arange(table.size)).all():
                return places[:1]
            return [self._step(lambda array: array.take(table), places[:1])]
        return [self._step(operator.itemgetter(at), [several]) for at in range(len(operation.outputs))]


def _is_plain(array: Any) -> bool:
    """As opposed to a random key, say."""
    return isinstance(dtype := getattr(array, "dtype", np.dtype(float)), np.dtype) and dtype.kind in "biuf"


def _on_host(value: Any) -> Any:
    return np.asarray(value, getattr(value, "dtype", None)) if _is_plain(value) else value


def _in_jax(operation: Operation, *operands: Array) -> list[Any]:
    with compiled(), double_on_cpu():
        return list(map(_on_host, operation.bind(operands)))


def _changes_nothing(operation: Operation) -> bool:
    is_cast = operation.name == "convert_element_type"
    return is_cast and operation.inputs[0].dtype == operation.outputs[0].dtype


def _function(operation: Operation) -> _Function | None:
    name, params, arrays = operation.name, operation.params, [*operation.inputs, *operation.outputs]
    if not all(map(_is_plain, arrays)):
        return None
    if name in primitives.ON_ARRAYS:
        return functools.partial(primitives.ON_ARRAYS[name], **params)
    if name not in _ELEMENTWISE and name != "pad" and not all(array.size for array in arrays):
        return None
    if name in primitives.REDUCTIONS:
        return functools.partial(primitives.REDUCTIONS[name].reduce, axis=tuple(params["axes"]))
    match name:
        case "div" | "pow" if arrays[0].dtype.kind != "f":
            return None
        case "integer_pow":
            return lambda array: array ** params["y"]
        case "convert_element_type":
            return lambda array: array.astype(arrays[-1].dtype)
        case "pad":
            return functools.partial(_padded, operation)
        case "gather":
            return functools.partial(_gathered, operation)
        case "dynamic_slice":
            numbers, sizes = primitives.slice_numbers(arrays[0].ndim), params["slice_sizes"]
            return lambda array, *starts: primitives.gathered(array, np.array(starts), numbers, sizes)
        case "scatter-add":
            return functools.partial(_scatter_added, operation)
    return _ELEMENTWISE.get(name)


def _typed(operation: Operation, function: _Function) -> _Function:
    """NumPy widens narrow types in some operations, where JAX never does."""
    dtype = operation.outputs[0].dtype
    if operation.inputs and all(array.dtype in (float, bool) for array in operation.inputs):
        return function
    return lambda *operands: np.asarray(function(*operands), dtype)


def _table(operation: Operation, function: _Function, known: list[Any]) -> NumpyArray | None:
    """If it only moves its first operand's elements, and always alike: where each one comes from."""
    is_move = operation.name in primitives.MOVES or operation.name in ("gather", "dynamic_slice")
    if not is_move or known[0] is not None or any(index is None for index in known[1:]):
        return None
    source = operation.inputs[0]
    if max(source.size, operation.outputs[0].size) > _MOST_PLACES:
        return None
    if operation.name == "gather" and _is_filled(operation, known[1]):
        return None
    return np.array(function(np.arange(source.size).reshape(source.shape), *known[1:]))


def _padded(operation: Operation, array: NumpyArray, filling: NumpyArray) -> NumpyArray:
    """A negative edge cuts."""
    config, shape = operation.params["padding_config"], operation.outputs[0].shape
    inside, kept, whole = [], [], []
    for (low, high, gap), size in zip(config, shape, strict=True):
        whole.append(size + max(-low, 0) + max(-high, 0))
        inside.append(slice(max(low, 0), whole[-1] - max(high, 0), gap + 1))
        kept.append(slice(max(-low, 0), max(-low, 0) + size))
    padded = np.full(whole, filling)
    padded[tuple(inside)] = array
    return padded[tuple(kept)]


def _is_outside(
    shape: Sequence[int], indices: NumpyArray, numbers: GatherDimensionNumbers, sizes: Sequence[int]
) -> bool:
    last = np.subtract(shape, sizes)[list(numbers.start_index_map)]
    return bool(((indices < 0) | (indices > last)).any())


def _is_filled(gather: Operation, indices: NumpyArray) -> bool:
    params, shape = gather.params, gather.inputs[0].shape
    return params["mode"] is GatherScatterMode.FILL_OR_DROP and _is_outside(
        shape, indices, params["dimension_numbers"], params["slice_sizes"]
    )


def _gathered(operation: Operation, array: NumpyArray, indices: NumpyArray) -> NumpyArray:
    if _is_filled(operation, indices):
        return np.asarray(_in_jax(operation, array, indices)[0])
    params = operation.params
    return primitives.gathered(array, indices, params["dimension_numbers"], params["slice_sizes"])


def _scatter_added(
    operation: Operation, array: NumpyArray, indices: NumpyArray, updates: NumpyArray
) -> NumpyArray:
    """The gradient of a gather, whose dimension numbers it has under other names."""
    numbers = GatherDimensionNumbers(*operation.params["dimension_numbers"])
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    windows = (updates.shape[axis] for axis in numbers.offset_dims)
    sizes = [1 if axis in dropped else next(windows) for axis in range(array.ndim)]
    if _is_outside(array.shape, indices, numbers, sizes):
        return np.asarray(_in_jax(operation, array, indices, updates)[0])
    total = array.flatten()
    places = primitives.gathered(np.arange(array.size).reshape(array.shape), indices, numbers, sizes)
    np.add.at(total, places, updates)
    return total.reshape(array.shape)


_interpreter = functools.lru_cache(1024)(Interpreter)


def _evaluated(traced: Jaxpr, operands: Sequence[Array]) -> list[Array]:
    """A model is run dozens of times on the same few numbers, and making a JAX array is slow."""
    operands, types = list(map(_on_host, operands)), [*traced.inputs, *traced.outputs]
    if _interpreter(traced).needs_jax or not all(
        _is_plain(it) and it.size <= _MOST_REMEMBERED for it in types
    ):
        return _results(traced, operands)
    return list(_remembered(traced, *(operand.tobytes() for operand in operands)))


@functools.lru_cache(1024)
def _remembered(traced: Jaxpr, *operands: bytes) -> list[Array]:
    pairs = zip(operands, traced.inputs, strict=True)
    return _results(traced, [np.frombuffer(own, like.dtype).reshape(like.shape) for own, like in pairs])


def _results(traced: Jaxpr, operands: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        results = _interpreter(traced)(*operands)
    return list(map(_on_device, results, traced.outputs, strict=True))


def _on_device(value: NumpyArray, like: jax.ShapeDtypeStruct) -> Array:
    if not _is_plain(like):
        return value
    # A Python number is the way to tell JAX that a type is weak.
    array: Array = jax.device_put(value.item() if like.weak_type and not like.shape else np.array(value))
    return array


def uncompiled() -> AbstractContextManager[None]:
    """Within this, whatever JAX would compile and run is interpreted. It still gives JAX's arrays."""
    return intercepted(_evaluated)


def compiled() -> AbstractContextManager[None]:
    """Within this, `uncompiled` is undone."""
    context: AbstractContextManager[None] = jax.core.eval_context()
    return context
