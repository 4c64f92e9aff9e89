"""Finding the `forms` of a traced program's values, one operation at a time.

The program is run under JAX's tracing, so the indices and coefficients are programs in their turn. They stay
as sparse as the model's own indexing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array
from probbandit.structure.forms import Affine, Curve, Form, Known, Opaque, constant
from probbandit.structure.jaxprs import Jaxpr, Operation
from probbandit.structure.linearity import Reading, data_operands, read_operation

_MOST_TERMS = 20_000_000
"""Over all the elements of one array."""
_MOST_UNROLLED = 64
_NONE = frozenset[str]()


def forms_of(traced: Jaxpr, inputs: Sequence[Form], elementwise: Sequence[str], filled: set[str]) -> Any:
    """The program's outputs. Curves are made of `elementwise` operations, and no `filled` input is NaN."""

    def rule(operation: Operation, operands: list[Form]) -> Sequence[Form]:
        name, first = operation.name, operands[0] if operands else None
        if name == "optimization_barrier":
            return [Curve("copy", (own,)) if _varies(own) else own for own in operands]
        if isinstance(first, Known):
            if name == "select_n" and first.number is not None:
                return [operands[1 + int(first.number)]]
            if name == "ne" and first is operands[1] and first.reads and first.reads <= filled:
                return [constant(np.zeros(operation.outputs[0].shape, bool))]
        if known := _all_known(operation, operands):
            return known
        found = None
        if not any(isinstance(own, Opaque) for own in operands):
            found = _apply(operation, operands)
            if found is None and name in elementwise:
                found = [Curve(name, tuple(operands), operation.params)]
        blocked = [own for own in operands if isinstance(own, Opaque)]
        sites = _NONE.union(*(own.sites for own in blocked or operands))
        opaque = Opaque(blocked[0].operation if blocked else name, sites)
        return found or [opaque] * len(operation.outputs)

    return jax.tree.unflatten(traced.structure, traced.propagate(inputs, constant, rule, elementwise))


def _varies(form: Form) -> bool:
    return isinstance(form, Affine) or (isinstance(form, Known) and form.number is None)


def _is_infinite(form: Form) -> bool:
    """As the worth of an arm that is ruled out."""
    return isinstance(form, Known) and math.isinf(form.number or 0)


def _reads(forms: Sequence[Form | None]) -> frozenset[str]:
    return _NONE.union(*(form.reads for form in forms if isinstance(form, Known)))


def _all_known(operation: Operation, operands: Sequence[Form]) -> list[Known] | None:
    known = [own for own in operands if isinstance(own, Known)]
    if len(known) < len(operands):
        return None
    is_copy = len(known) == 1 and (data_operands(operation) or operation.name == "convert_element_type")
    number = known[0].number if is_copy and known[0].number in (0, 1) else None
    if operation.name == "mul" and any(own.number == 0 for own in known):
        return [constant(np.zeros(operation.outputs[0].shape, operation.outputs[0].dtype))]
    values = [_typed(own.value, kind) for own, kind in zip(known, operation.inputs, strict=True)]
    return [Known(value, _reads(known), number) for value in operation.bind(values)]


def _typed(value: Array, kind: jax.ShapeDtypeStruct) -> Array:
    """A literal may have lost its precision on the way through NumPy."""
    return value.astype(kind.dtype) if isinstance(value, np.ndarray) else value


def _apply(operation: Operation, operands: list[Form]) -> Sequence[Form] | None:
    name, params, first, shape = operation.name, operation.params, operands[0], operation.outputs[0].shape
    if name in ("copy", "copy_p", "stop_gradient") or (
        name == "convert_element_type" and params["new_dtype"] == np.float64
    ):
        return [first]
    if name in ("broadcast_in_dim", "reshape") and shape == operation.inputs[0].shape:
        return [first] if params.get("dimensions") is None else None
    if places := data_operands(operation):
        return _moved(operation, operands, places)
    found: Form | None = None
    if name == "log" and isinstance(first, Curve) and first.name == "logistic":
        found = Curve("log_logistic", first.operands)  # It keeps its digits however far out it is.
    elif name == "reduce_sum":
        found = _summed(first, operation.inputs[0].shape, params["axes"])
    elif name == "dot_general":
        found = _contracted(operation, first, operands[1])
    elif any(isinstance(own, Curve) for own in operands):
        return None
    elif name in ("add", "sub") and isinstance(operands[1], Known) and operands[1].number == 0:
        found = first if operation.inputs[0].shape == shape else _as_affine(first, shape)  # As in softplus.
    elif name in ("add", "add_any", "sub"):
        other = operands[1] if name != "sub" else _scaled(operands[1], constant(-1.0), shape)
        found = _added([first, other], shape)
    elif name == "neg":
        found = _scaled(first, constant(-1.0), shape)
    elif name == "mul":
        found = _product(first, operands[1], shape)
    elif name == "div" and isinstance(divisor := operands[1], Known):
        found = _scaled(first, Known(1 / jnp.asarray(divisor.value), divisor.reads), shape)
    elif name == "select_n" and isinstance(first, Known) and not any(map(_is_infinite, operands)):
        found = _added([_where(first, at, case, shape) for at, case in enumerate(operands[1:])], shape)
    elif name == "cumsum":
        found = _accumulated(first, shape, params["axis"], params["reverse"])
    elif name in ("scan", "scatter-add", "triangular_solve"):
        return _through_jacobian(operation, operands)
    return None if found is None else [found]


def _as_affine(form: Form, shape: tuple[int, ...], n_terms: int = 0) -> Affine:
    """Broadcast to the shape, with at least this many terms."""
    if isinstance(form, Known):
        nothing = jnp.zeros((*shape, 0))
        form = Affine(nothing.astype(int), nothing, None if form.number == 0 else form, _NONE)
    assert isinstance(form, Affine)
    size = form.index.shape[-1]
    padding = [(0, 0)] * len(shape) + [(0, max(n_terms - size, 0))]
    index, coefficient = (jnp.broadcast_to(part, (*shape, size)) for part in (form.index, form.coefficient))
    if n_terms > size:
        index, coefficient = jnp.pad(index, padding), jnp.pad(coefficient, padding)
    offset = form.offset and Known(
        jnp.broadcast_to(jnp.asarray(form.offset.value, float), shape), form.offset.reads
    )
    return Affine(index, coefficient, offset, form.sites)


def _added(forms: Sequence[Form], shape: tuple[int, ...]) -> Affine:
    parts = [_as_affine(form, shape) for form in forms]
    offsets = [part.offset for part in parts if part.offset]
    return Affine(
        jnp.concatenate([part.index for part in parts], -1),
        jnp.concatenate([part.coefficient for part in parts], -1),
        Known(functools.reduce(jnp.add, [own.value for own in offsets]), _reads(offsets))
        if offsets
        else None,
        _NONE.union(*(part.sites for part in parts)),
    )


def _scaled(form: Form, factor: Known, shape: tuple[int, ...]) -> Affine:
    own, by = _as_affine(form, shape), jnp.asarray(factor.value)
    offset = own.offset and Known(own.offset.value * by, own.offset.reads | factor.reads)
    return Affine(own.index, own.coefficient * by[..., None], offset, own.sites)


def _product(one: Form, other: Form, shape: tuple[int, ...]) -> Form:
    for form, factor in ((one, other), (other, one)):
        if isinstance(form, Affine) and isinstance(factor, Known):
            return _scaled(form, factor, shape)
    return Curve("mul", (one, other))


def _where(choice: Known, case: int, form: Form, shape: tuple[int, ...]) -> Affine:
    own, is_chosen = _as_affine(form, shape), jnp.asarray(choice.value).astype(int) == case
    index, coefficient = (jnp.where(is_chosen[..., None], part, 0) for part in (own.index, own.coefficient))
    offset = own.offset and Known(jnp.where(is_chosen, own.offset.value, 0), own.offset.reads | choice.reads)
    return Affine(index, coefficient, offset, own.sites)


def _rearranged(
    form: Form, shape: tuple[int, ...], move: Callable[[Array], Array], reads: frozenset[str] = _NONE
) -> Form:
    """With its elements moved. One that is the same throughout is kept, so it stays one predictor."""

    @functools.cache
    def moved(node: Form) -> Form:
        if isinstance(node, Curve):
            return replace(node, operands=tuple(map(moved, node.operands)))
        if isinstance(node, Known):
            if node.number is not None or (np.size(node.value) == 1 and node is not form):
                return node if node.number is None else constant(node.number)
            return Known(move(jnp.broadcast_to(node.value, shape)), node.reads | reads)
        assert isinstance(node, Affine)
        if math.prod(node.index.shape[:-1]) == 1 and node is not form:
            return node
        own, by_term = _as_affine(_as_scalar(node), shape), jax.vmap(move, -1, -1)
        offset = own.offset and Known(move(own.offset.value), own.offset.reads | reads)
        return Affine(by_term(own.index), by_term(own.coefficient), offset, own.sites)

    return moved(form)


def _as_scalar(form: Affine) -> Affine:
    """Without its axes, if it has one element."""
    if math.prod(form.index.shape[:-1]) != 1:
        return form
    offset = form.offset and Known(jnp.reshape(form.offset.value, ()), form.offset.reads)
    return Affine(form.index.ravel(), form.coefficient.ravel(), offset, form.sites)


def _moved(operation: Operation, operands: list[Form], places: list[int]) -> Sequence[Form] | None:
    """Operations that only pick and place the elements of the operands at `places`."""
    indices = {at: own for at, own in enumerate(operands) if at not in places and isinstance(own, Known)}
    fill = operation.params.get("fill_value")
    # Filling a curve's operands with 0 would not fill the curve with it.
    is_filled = fill is not None and fill == fill and (fill != 0 or isinstance(operands[0], Curve))
    if len(indices) + len(places) < len(operands) or is_filled:
        return None
    reads, results = _reads(list(indices.values())), range(len(operation.outputs))

    def move(result: int, *data: Array) -> Array:
        given = {at: _typed(own.value, operation.inputs[at]) for at, own in indices.items()} | dict(
            zip(places, data, strict=True)
        )
        changes = {"fill_value": 0} if fill is not None and data[0].dtype.kind != "f" else {}
        return operation.bind([given[at] for at in range(len(operands))], **changes)[result]

    if len(places) == 1:
        shape = operation.inputs[0].shape
        return [_rearranged(operands[0], shape, functools.partial(move, at), reads) for at in results]
    if any(isinstance(operands[at], Curve) for at in places):
        return None
    n_terms = max(own.index.shape[-1] for own in operands if isinstance(own, Affine))
    parts = [_as_affine(operands[at], operation.inputs[at].shape, n_terms) for at in places]
    by_term, offsets = jax.vmap(functools.partial(move, 0), -1, -1), [part.offset for part in parts]
    values = [own.offset.value if own.offset else jnp.zeros(own.index.shape[:-1]) for own in parts]
    return [
        Affine(
            by_term(*(part.index for part in parts)),
            by_term(*(part.coefficient for part in parts)),
            Known(move(0, *values), _reads(offsets) | reads) if any(offsets) else None,
            _NONE.union(*(part.sites for part in parts)),
        )
    ]


def _summed(form: Form, shape: tuple[int, ...], axes: Sequence[int]) -> Form | None:
    kept, size = [axis for axis in range(len(shape)) if axis not in axes], math.prod(shape[at] for at in axes)
    if isinstance(form, Affine):
        own, sizes = _as_affine(form, shape), (*(shape[axis] for axis in kept), size * form.index.shape[-1])
        order = [*kept, *axes, len(shape)]
        offset = own.offset and Known(own.offset.value.sum(tuple(axes)), own.offset.reads)
        index, coefficient = (part.transpose(order).reshape(sizes) for part in (own.index, own.coefficient))
        return Affine(index, coefficient, offset, own.sites) if math.prod(sizes) <= _MOST_TERMS else None
    if not 0 < size <= _MOST_UNROLLED:
        return None

    def pick(place: tuple[int, ...], array: Array) -> Array:
        return array.transpose([*axes, *kept])[place]

    places = np.ndindex(*(shape[axis] for axis in axes))
    parts = [_rearranged(form, shape, functools.partial(pick, place)) for place in places]
    return functools.reduce(lambda total, part: Curve("add", (total, part)), parts)


def _contracted(operation: Operation, left: Form, right: Form) -> Form | None:
    """As a product with the axes batch, left, right and summed, and then a sum."""
    summed, batch = operation.params["dimension_numbers"]
    result = operation.outputs[0].shape
    whole = (*result, *(operation.inputs[0].shape[axis] for axis in summed[0]))

    def spread(side: int, array: Array) -> Array:
        free = [axis for axis in range(array.ndim) if axis not in (*summed[side], *batch[side])]
        start = len(result) - len(free) if side else len(batch[side])
        axes = [*range(len(batch[side])), *range(start, start + len(free)), *range(len(result), len(whole))]
        return jax.lax.broadcast_in_dim(array.transpose([*batch[side], *free, *summed[side]]), whole, axes)

    one, other = (
        _rearranged(form, operation.inputs[side].shape, functools.partial(spread, side))
        for side, form in enumerate((left, right))
    )
    return _summed(_product(one, other, whole), whole, range(len(result), len(whole)))


def _accumulated(form: Form, shape: tuple[int, ...], axis: int, is_reversed: bool) -> Form | None:
    whole = (*shape, shape[axis])

    def spread(array: Array) -> Array:
        return jnp.broadcast_to(jnp.expand_dims(jnp.moveaxis(array, axis, -1), axis), whole)

    step, earlier = (jax.lax.broadcasted_iota(int, whole, at) for at in (axis, len(shape)))
    is_counted = Known((earlier >= step if is_reversed else earlier <= step).astype(float))
    return _summed(_scaled(_rearranged(form, shape, spread), is_counted, whole), whole, [len(shape)])


def _through_jacobian(operation: Operation, operands: list[Form]) -> Sequence[Form] | None:
    """For a linear operation that may mix any of its elements."""
    moving = {
        at: _as_affine(own, operation.inputs[at].shape)
        for at, own in enumerate(operands)
        if isinstance(own, Affine)
    }
    readings = read_operation(operation, [Reading(own.sites) for own in operands])
    linear = [at for at, own in enumerate(readings) if own.reads and not own.curved]
    n_terms = sum(own.index.size for own in moving.values())
    if n_terms * sum(operation.outputs[at].size for at in linear) > _MOST_TERMS:
        return None

    def run(values: dict[int, Array]) -> tuple[list[Array], list[Array]]:
        given = [own.value if isinstance(own, Known) else values[at] for at, own in enumerate(operands)]
        results = operation.bind(given)
        return [results[at] for at in linear], results

    offsets = {
        at: own.offset.value if own.offset else jnp.zeros(own.index.shape[:-1]) for at, own in moving.items()
    }
    jacobians, results = jax.jacfwd(run, has_aux=True)(offsets)
    found: list[Form] = [
        Opaque(operation.name, own.reads) if own.reads else Known(value, _reads(operands))
        for own, value in zip(readings, results, strict=True)
    ]
    shifts = _reads([own.offset for own in moving.values()])
    for at, jacobian in zip(linear, jacobians, strict=True):
        shape, parts = operation.outputs[at].shape, list[Form]([Known(results[at], shifts)])
        for place, own in moving.items():
            coefficient = (jacobian[place][..., None] * own.coefficient).reshape(*shape, -1)
            parts.append(Affine(own.index.ravel(), coefficient, None, readings[at].reads))
        found[at] = _added(parts, shape)
    return found
