"""Whether two values in a model are equal whatever its inputs are.

Numbers at sampled points cannot show that: two values may differ only past a threshold. So the traced program
is run on symbols. Each element of each array gets a 64-bit hash of the formula that computes it, and elements
with one hash have one formula. Sums and products are those of integers, so their order does not matter and a
zero hides what it multiplies. Small whole numbers stand for themselves, which lets indices be followed.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.lax import GatherDimensionNumbers

from probbandit.arrays import Array, NumpyArray
from probbandit.structure import primitives
from probbandit.structure.jaxprs import Jaxpr, Operation

_SMALL = 1 << 24

_ON_WHOLE_NUMBERS: primitives.Rules = {
    **primitives.COMPARISONS,
    **primitives.KEEPING_WHOLE,
    **{name: primitives.ON_BITS[name] for name in ("and", "or")},
}
_ELEMENTWISE = {
    *_ON_WHOLE_NUMBERS,
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh"),
    *("cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("cbrt", "div", "exp", "exp2", "expm1", "integer_pow", "log", "log1p", "pow", "rsqrt", "sqrt", "square"),
    *("digamma", "erf", "erf_inv", "erfc", "igamma", "igammac", "lgamma", "logistic", "polygamma"),
    *("ceil", "clamp", "convert_element_type", "floor", "is_finite", "not", "round", "select_n", "xor"),
}
_ON_MATRICES = {"cholesky", "triangular_solve"}


class Formulas:
    """A function, traced at some examples, to be called on `symbols` of their shapes."""

    def __init__(
        self, function: Callable[..., object], *examples: object, precision: type = np.float64
    ) -> None:
        """Constants count as equal if they are so in this `precision`."""
        self.traced, self._precision = Jaxpr.of(function, *examples), precision
        self.is_complete = True
        """False once it meets an operation that it cannot follow, and past which equal values may differ."""
        self.lookups: list[tuple[NumpyArray, int]] = []
        """The indices into each array that it has met, and how many are in range."""
        self.has_negative_index = False

    def __call__(self, *inputs: object) -> Any:
        self.lookups = []
        with np.errstate(all="ignore"):
            outputs = self.traced.propagate(jax.tree.leaves(inputs), self._constant, self._apply)
        return jax.tree.unflatten(self.traced.structure, outputs)

    def _constant(self, value: Array) -> NumpyArray:
        value = np.asarray(value, float)
        bits = value.astype(self._precision).astype(float).view(np.int64)
        is_whole = (abs(value) < _SMALL) & (value == value.round())
        return np.where(is_whole, value.astype(np.int64), _hashed("constant", bits))

    def _apply(self, operation: Operation, operands: list[NumpyArray]) -> list[NumpyArray]:
        name, params = operation.name, operation.params
        if name in primitives.ON_ARRAYS:  # They do to symbols what they do to numbers.
            result = primitives.ON_ARRAYS[name](*operands, **params)
        elif name in primitives.ARITHMETIC:
            result = primitives.ARITHMETIC[name](*operands)
        elif name in _ELEMENTWISE:
            result = _elementwise(operation, operands)
            if name == "select_n" and operation.outputs[0].dtype.kind == "i":
                self.has_negative_index |= bool((is_known(operands[1]) & (operands[1] < 0)).any())
        elif name in primitives.REDUCTIONS:
            result = _hashed(name, _hashed(name, operands[0]).sum(params["axes"]))
        elif name == "gather":
            numbers = params["dimension_numbers"]
            result = self._gathered(operands[0], operands[1], numbers, params["slice_sizes"])
        elif name == "dynamic_slice":
            numbers = primitives.slice_numbers(operands[0].ndim)
            result = self._gathered(operands[0], np.array(operands[1:]), numbers, params["slice_sizes"])
        else:
            self.is_complete &= name in _ON_MATRICES
            result = _unfollowed(operation, operands)
        results = result if isinstance(result, list) else [result]
        pairs = zip(results, operation.outputs, strict=True)
        return [np.broadcast_to(result, output.shape) for result, output in pairs]

    def _gathered(
        self, array: NumpyArray, indices: NumpyArray, numbers: GatherDimensionNumbers, sizes: tuple[int, ...]
    ) -> NumpyArray:
        """As `lax.gather`. An index that is not known may read anywhere along its axis."""
        starts, unknown = indices.copy(), []
        for at, axis in enumerate(numbers.start_index_map):
            index = indices[..., at]
            self.lookups.append(
                (index[(..., *[None] * len(numbers.offset_dims))], array.shape[axis] - sizes[axis] + 1)
            )
            if not is_known(index).all():
                array, starts[..., at] = _with_places(array, (axis,)), 0
                unknown.append(np.expand_dims(index, numbers.offset_dims))
        found = primitives.gathered(array, starts, numbers, sizes)
        return _hashed("gather", found, *unknown) if unknown else found


def symbols(examples: Any, seed: int = 0) -> Any:
    """A fresh symbol for each element of each array."""
    generator = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: generator.integers(1 << 62, size=np.shape(leaf)) * 2 + 1, examples)


def is_known(symbol: NumpyArray) -> NumpyArray:
    """Whether it is a whole number that stands for itself."""
    return (symbol > -_SMALL) & (symbol < _SMALL)


def are_equal(one: object, other: object) -> bool:
    return len({jax.tree.structure(one), jax.tree.structure(other)}) == 1 and all(
        map(np.array_equal, jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    )


def is_shared(symbol: Array) -> bool:
    """Whether all entries along the last axis have one formula."""
    return not symbol.ndim or bool((symbol == symbol[..., :1]).all())


def keeps_apart[T](function: Callable[[T], object], inputs: T, size: int) -> bool:
    """Whether each entry along the outputs' last axis reads only the same entry along the inputs'.

    Any two entries differ in some bit of their index, so each bit needs two trials.
    """
    before, fresh = jax.tree.leaves(function(inputs)), symbols(inputs, seed=1)
    for bit in range((size - 1).bit_length()):
        for side in (0, 1):
            kept = (np.arange(size) >> bit) % 2 == side
            after = jax.tree.leaves(function(jax.tree.map(functools.partial(np.where, kept), inputs, fresh)))
            if any(((old != new) & kept).any() for old, new in zip(before, after, strict=True)):
                return False
    return True


def _hashed(label: str, *parts: NumpyArray) -> NumpyArray:
    """Odd, so that products of hashes never come to 0."""
    state = np.asarray(zlib.crc32(label.encode()), np.uint64)
    for part in parts:
        state = state + np.asarray(part).astype(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            state = (state ^ (state >> np.uint64(29))) * np.uint64(multiplier)
        state = state ^ (state >> np.uint64(31))
    return np.asarray(state | np.uint64(1)).astype(np.int64)


def _elementwise(operation: Operation, operands: list[NumpyArray]) -> NumpyArray:
    name, first = operation.name, operands[0]
    source, target = operation.inputs[0].dtype.kind, operation.outputs[0].dtype.kind
    if name == "convert_element_type" and (target in (source, "f") or source == "b"):
        return first
    unknown = _hashed(f"{name} {operation.params}", *operands)
    if name == "select_n":
        return np.where(is_known(first), np.choose(first, operands[1:], mode="clip"), unknown)
    if name == "convert_element_type":
        return np.where(is_known(first), first != 0 if target == "b" else first, unknown)
    if name in _ON_WHOLE_NUMBERS:
        are_known = functools.reduce(np.logical_and, map(is_known, operands))
        return np.where(are_known, _ON_WHOLE_NUMBERS[name](*operands), unknown)
    return unknown


def _with_places(array: NumpyArray, axes: tuple[int, ...]) -> NumpyArray:
    """Each element becomes a hash of its place along these axes, and of all the elements there in order."""
    places = [np.indices(array.shape, sparse=True)[axis] for axis in axes]
    return _hashed("all", _hashed("one", array, *places).sum(axes, keepdims=True), *places)


def _unfollowed(operation: Operation, operands: list[NumpyArray]) -> list[NumpyArray]:
    """Each result may read all of the operands; or all of one matrix of each, in a batch of them."""
    # Two loops are known to be the same only if they are one object.
    label = f"{operation.name} {[body.identity for body in operation.bodies] or operation.params}"
    n_batch = operands[0].ndim - 2 if operation.name in _ON_MATRICES else 0

    def digest(part: NumpyArray) -> NumpyArray:
        axes = tuple(range(n_batch, part.ndim))
        return _hashed("sum", _with_places(part, axes).sum(axes))

    def result(at: int, shape: tuple[int, ...]) -> NumpyArray:
        places = np.indices(shape[n_batch:], sparse=True)
        return _hashed(str(at), np.expand_dims(whole, tuple(range(n_batch, len(shape)))), *places)

    whole = _hashed(label, *map(digest, operands))
    return [result(at, output.shape) for at, output in enumerate(operation.outputs)]
