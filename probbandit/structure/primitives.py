"""JAX's primitives in NumPy, under their names in a traced program."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from jax.lax import DotDimensionNumbers, GatherDimensionNumbers

from probbandit.arrays import Numbers, NumpyArray

type Rules = dict[str, Callable[..., Any]]


def _contracted(
    left: NumpyArray, right: NumpyArray, dimension_numbers: DotDimensionNumbers, **_: object
) -> NumpyArray:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    pairs = dict(zip([*right_summed, *right_batch], [*left_summed, *left_batch], strict=True))
    of_right = [pairs.get(axis, left.ndim + axis) for axis in range(right.ndim)]
    free = [axis for axis in [*range(left.ndim), *of_right] if axis not in pairs.values()]
    return np.asarray(np.einsum(left, list(range(left.ndim)), right, of_right, [*left_batch, *free]))


def _selected(choice: Numbers, *cases: Numbers) -> NumpyArray:
    if len(cases) == 2:
        return np.where(choice, cases[1], cases[0])
    return np.choose(np.asarray(choice, int), np.broadcast_arrays(*cases))


MOVES: Rules = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]), shape
    ),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(
        new_sizes
    ),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))
    ],
    "tile": lambda x, reps: np.tile(x, reps),
    **dict.fromkeys(["copy", "copy_p", "stage", "stop_gradient"], lambda x: x),
}
"""Each element of the result is one of the operand's. These take their params."""

ON_ARRAYS: Rules = {
    **MOVES,
    "reduce_sum": lambda x, axes, **_: x.sum(axes),
    "cumsum": lambda x, axis, reverse: np.flip(np.flip(x, (axis,) * reverse).cumsum(axis), (axis,) * reverse),
    "dot_general": _contracted,
    "iota": lambda shape, dimension, **_: np.broadcast_to(np.indices(shape, sparse=True)[dimension], shape),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "unstack": lambda x, axis: list(np.unstack(x, axis=axis)),
}
"""They only move, add and multiply elements, and they take their params."""

REDUCTIONS = {
    **{"reduce_and": np.bitwise_and, "reduce_or": np.bitwise_or},
    **{"reduce_max": np.maximum, "reduce_min": np.minimum, "reduce_prod": np.multiply},
}
ARITHMETIC: Rules = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "add_any": operator.add,
}
COMPARISONS: Rules = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
ON_BITS: Rules = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
KEEPING_WHOLE: Rules = {"max": np.maximum, "min": np.minimum, "rem": np.fmod, "sign": np.sign, "abs": np.abs}

_SAME_NAME = ("ceil", "cos", "exp", "expm1", "floor", "log", "log1p", "sin", "sqrt", "square", "tanh")
ON_NUMBERS: Rules = {
    **ARITHMETIC,
    **KEEPING_WHOLE,
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{name: getattr(scipy.special, name) for name in ("digamma", "erf", "erfc")},
    "div": np.divide,
    "pow": np.power,
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "clamp": lambda low, value, high: np.clip(value, low, high),
    "lgamma": scipy.special.gammaln,
    "logistic": scipy.special.expit,
    "select_n": _selected,
}
"""Elementwise, and with no params."""


def slice_numbers(ndim: int) -> GatherDimensionNumbers:
    """Those of the gather that does what `lax.dynamic_slice` does."""
    return GatherDimensionNumbers(tuple(range(ndim)), (), tuple(range(ndim)))


def gathered(
    array: NumpyArray, indices: NumpyArray, numbers: GatherDimensionNumbers, sizes: Sequence[int]
) -> NumpyArray:
    """As `lax.gather`, with the indices clipped."""
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    kept, n_batch = [axis for axis in range(array.ndim) if axis not in dropped], indices.ndim - 1
    shape = (*indices.shape[:-1], *(sizes[axis] for axis in kept))
    grid = np.indices(shape, sparse=True)
    places: list[NumpyArray | int] = [0] * array.ndim
    for axis, offsets in zip(kept, grid[n_batch:], strict=True):
        places[axis] = offsets
    for axis, own in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        places[axis] = grid[own]
    for at, axis in enumerate(numbers.start_index_map):
        index = indices[..., at][(..., *[None] * len(kept))]
        places[axis] = places[axis] + index.astype(int, copy=False).clip(0, array.shape[axis] - sizes[axis])
    found = np.broadcast_to(array[tuple(places)], shape)
    return np.moveaxis(found, range(n_batch, found.ndim), numbers.offset_dims)
