"""The linear predictors that some of a row's values rest on, as tables that NumPy can work from.

Rows that agree on the arm and on the `keys` columns are a cell. Within a cell every coefficient is affine in
the other columns, so one table serves all of its rows.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from probbandit.arrays import Array, NumpyArray, double_on_cpu
from probbandit.structure.blocks import Blocks
from probbandit.structure.expressions import Expression, knowns_in, predictors_in
from probbandit.structure.forms import Affine, Form
from probbandit.structure.linearity import Reading, read_program
from probbandit.structure.program import Program
from probbandit.structure.traced_row import RowParts, TracedRow
from probbandit.structure.tracing import require_working_jax

_VALUES_AT_ONCE = 1 << 20
_RISING = scipy.special.expit, np.exp
_COSTS_A_CALL = 1 << 14
"""Working out this many values takes about as long as calling JAX at all."""


@dataclass(frozen=True)
class Table:
    """Arrays start with positions by cells. With slopes, they apply to a row's 1 and `linear` columns."""

    block: NumpyArray
    local: NumpyArray
    """By predictors by the 1 and the features, by a local vector."""
    knowns: NumpyArray
    """By the 1 and the linear columns, by the values that need no weights."""


class Predictors:
    """Each of its `expressions` takes all the predictors and then all the known values."""

    def __init__(self, row: TracedRow, pick: Callable[[RowParts[Form]], Sequence[Form]]) -> None:
        def tables(parts: RowParts[Form]) -> tuple[Array, Array, Array]:
            forms = pick(parts)
            predictors = list(dict.fromkeys(own for form in forms for own in predictors_in(form)))
            knowns = list(dict.fromkeys(own for form in forms for own in knowns_in(form)))
            self.expressions = [Expression.of(form, [*predictors, *knowns]) for form in forms]
            self.n_predictors, self.n_knowns = len(predictors), len(knowns)
            self._moves = [
                [
                    at
                    for at, own in enumerate(knowns)
                    if own in knowns_in(form) and own.reads & row.given.keys()
                ]
                for form in forms
            ]
            values = [jnp.asarray(own.value, float).reshape(()) for own in knowns]
            return *_stacked(predictors), jnp.array(values, float)

        self._row, self._traced = row, row.over_forms(tables)
        self.n_terms = self._traced.outputs[0].shape[1] - 1
        """The most weights that a predictor reads."""
        inputs = [Reading(), Reading(), *(Reading(frozenset({name})) for name in row.columns)]
        index, coefficient, known = read_program(self._traced, inputs)
        self.has_fixed_indices = not self._traced.inputs_of(0)[0]
        """Whatever the position is."""
        curved = index.reads | coefficient.curved | known.curved
        self.keys = self._places(curved)
        features = self._places(coefficient.reads - curved)
        self.n_features = len(features)
        self.linear = np.append(features, self._places(known.reads - coefficient.reads - curved))
        """The features, which are those that the predictors read, come first."""
        self.known_columns = self._places(known.reads)
        self._is_linear = [name in (coefficient.reads | known.reads) - curved for name in row.columns]
        self._compiled = functools.cache(self._compile)

    @functools.cached_property
    def rises_with_predictor(self) -> bool:
        """Whether its first expression is a rising function of one predictor, and of nothing else."""
        steps = self.expressions[0].steps
        return (self.n_predictors, self.n_knowns) == (1, 0) and all(step[0] in _RISING for step in steps)

    def moving(self, expressions: slice) -> list[int]:
        """The known values of these expressions that change with the position."""
        return sorted({at for own in self._moves[expressions] for at in own})

    def _places(self, names: frozenset[str]) -> NumpyArray:
        places, columns = np.arange(len(self._row.example[2])), self._row.columns
        return np.hstack([places[:0], *(places[columns[name]] for name in columns if name in names)])

    def _with_slopes(self, position: Array, arm: Array, row: Array) -> tuple[Array, Array, Array]:
        def at(linear: Array) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
            moved = self._row.split(linear[np.argsort(np.append(self.linear, others))])
            options = zip(self._row.split(row), moved, self._is_linear, strict=True)
            found = self._traced(position, arm, *(new if moves else old for old, new, moves in options))
            return found[1:], found

        others = np.setdiff1d(np.arange(len(row)), self.linear)
        slopes, (index, coefficient, knowns) = jax.jacfwd(
            lambda linear: at(jnp.append(linear, np.zeros(len(others)))), has_aux=True
        )(jnp.zeros(len(self.linear)))
        by_feature = slopes[0][..., : self.n_features].swapaxes(1, 2)
        coefficient = jnp.concatenate([coefficient[:, None], by_feature], axis=1)
        return index, coefficient, jnp.concatenate([knowns[None], slopes[1].T])

    def _alone(self, position: Array, arm: Array, row: Array) -> tuple[Array, Array, Array]:
        index, coefficient, knowns = self._traced(position, arm, *self._row.split(row))
        return index, coefficient[:, None], knowns[None]

    def _compile(self, has_slopes: bool) -> tuple[Program, int]:
        """With the number of values that it gives for a cell."""
        program = Program.of(self._with_slopes if has_slopes else self._alone, *self._row.example)
        n_values = sum(own.size for own in self._traced.outputs[1:]) * (1 + has_slopes * self.n_features)
        with double_on_cpu():
            return jax.device_put(program), max(n_values, 1)

    def terms(
        self, position: NumpyArray, arm: NumpyArray, rows: NumpyArray, has_slopes: bool
    ) -> list[NumpyArray]:
        """Indices, coefficients and known values. `arm` and `rows` broadcast to positions by cells."""
        require_working_jax()
        program, n_values = self._compiled(has_slopes and len(self.linear) > 0)
        shape = len(position), max(arm.shape[1], rows.shape[1])
        arm, rows = np.broadcast_to(arm, shape), np.broadcast_to(rows, (*shape, rows.shape[-1]))
        if not position.size:
            position, arm, rows = position[:1], arm.reshape(1, -1), rows.reshape(1, arm.size, -1)
        n_positions, n_cells = arm.shape
        width = _padded(n_cells, _VALUES_AT_ONCE // n_values, n_values)
        height = _padded(n_positions, _COSTS_A_CALL * 16 // (width * n_values), width * n_values)
        on_grid = _on_small_grid if height * width * n_values <= 2 * _COSTS_A_CALL else _on_large_grid

        def part(top: int, left: int) -> list[NumpyArray]:
            which = np.arange(top, top + height) % n_positions
            at = which[:, None], np.arange(left, left + width) % n_cells
            found = on_grid(program, position[which], arm[at], rows[at])
            return [np.asarray(own)[: n_positions - top, : n_cells - left] for own in found]

        with double_on_cpu():
            strips = [
                _joined([part(top, left) for left in range(0, n_cells, width)], 1)
                for top in range(0, n_positions, height)
            ]
        return [own.reshape(*shape, *own.shape[2:]) for own in _joined(strips, 0)]

    def table(
        self, blocks: Blocks, position: NumpyArray, arm: NumpyArray, rows: NumpyArray, has_slopes: bool
    ) -> Table:
        index, coefficient, knowns = self.terms(position, arm, rows, has_slopes)
        block = blocks.block_of(index.reshape(*index.shape[:2], -1))
        return Table(block, blocks.local_vectors(index, coefficient), knowns)


def _stacked(predictors: list[Affine]) -> tuple[Array, Array]:
    """Predictors by terms. The last is the offset, and its index is 0."""
    size = 1 + max((own.index.size for own in predictors), default=0)

    def padded(terms: Array, last: Array | float) -> Array:
        return jnp.concatenate(
            [terms.ravel(), jnp.zeros(size - 1 - terms.size, terms.dtype), jnp.ravel(last)]
        )

    index = [padded(own.index, 0) for own in predictors]
    coefficient = [padded(own.coefficient, own.offset.value if own.offset else 0.0) for own in predictors]
    return jnp.array(index, int).reshape(-1, size), jnp.array(coefficient, float).reshape(-1, size)


def _padded(count: int, most: int, n_values: int) -> int:
    """How many to work out in one call. A few shapes bound the number of compilations."""
    bits = (count - 1).bit_length()
    bits += -bits % (4 if n_values << bits + -bits % 4 <= _COSTS_A_CALL else 2)
    return 1 << min(bits, max(most, 1).bit_length() - 1)


def _joined(parts: list[list[NumpyArray]], axis: int) -> list[NumpyArray]:
    return parts[0] if len(parts) == 1 else [np.concatenate(own, axis) for own in zip(*parts, strict=True)]


def _on_grid(program: Program, position: Array, arm: Array, rows: Array) -> Any:
    return jax.vmap(jax.vmap(program, (None, 0, 0)))(position, arm, rows)


_on_large_grid = jax.jit(_on_grid)
# Optimising doubles the time to compile, and gains nothing where the call itself is most of the cost.
_on_small_grid = jax.jit(_on_grid, compiler_options={"xla_backend_optimization_level": 0})
