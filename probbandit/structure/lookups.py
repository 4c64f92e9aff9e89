"""Features that index an array, as a category's code does. JAX would clamp one past the end in silence."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from probbandit.arrays import Array, record
from probbandit.structure.declaration import Declaration
from probbandit.structure.program import Program, map_draws

_ROWS_AT_ONCE = 1024


@record
class Lookups:
    overshoot: Program | None
    """From a context to how far each lookup falls outside its array, if the model has any."""

    @classmethod
    def of(cls, declaration: Declaration) -> Self:
        def run(context: Array) -> None:
            declaration.run(jax.tree.map(jnp.asarray, declaration.point), context=context)

        with jax.enable_x64(True):
            traced = jax.make_jaxpr(run)(declaration.context)
        if not (found := _by_context(traced.jaxpr)):
            return cls(None)
        indices = traced.jaxpr.replace(outvars=[index for index, _ in found])

        def overshoot(context: Array) -> Array:
            pairs = zip(jax.core.eval_jaxpr(indices, traced.consts, context), found, strict=True)
            return jnp.stack([jnp.maximum(index - last, -index).max() for index, (_, last) in pairs])

        return cls(Program.of(overshoot, declaration.context))

    def check(self, contexts: Array) -> None:
        if self.overshoot is None:
            return
        for start in range(0, len(contexts), _ROWS_AT_ONCE):
            rows = contexts[start : start + _ROWS_AT_ONCE]
            if (is_outside := (map_draws(self.overshoot, rows.T) > 0).any(axis=0)).any():
                shown = np.array2string(rows[is_outside.argmax()], separator=", ", threshold=20)
                raise ValueError(
                    f"At the context {shown}, the model indexes an array past its end. A feature that is "
                    "used as an index must run from 0 to one less than the array's length."
                )


def _by_context(jaxpr: Any) -> list[tuple[Any, Array]]:
    """Each unchecked index that comes from the program's input, and the last that would be in range."""
    # Not `propagate`, which goes inside jitted calls, whose values cannot be made the program's outputs.
    derived, found = set(jaxpr.invars), []

    def is_derived(atom: Any) -> bool:
        return not isinstance(atom, Literal) and atom in derived

    for equation in jaxpr.eqns:
        if any(map(is_derived, equation.invars)):
            derived.update(equation.outvars)
            found += [pair for pair in _indices(equation) if is_derived(pair[0])]
    return found


def _indices(equation: Any) -> list[tuple[Any, Array]]:
    name, params, (array, *indices) = equation.primitive.name, equation.params, equation.invars
    is_gather = name == "gather" and params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP
    if not (is_gather or name == "dynamic_slice"):
        return []
    last = np.subtract(array.aval.shape, params["slice_sizes"])
    if is_gather:
        return [(indices[0], last[list(params["dimension_numbers"].start_index_map)])]
    return list(zip(indices, last, strict=True))
