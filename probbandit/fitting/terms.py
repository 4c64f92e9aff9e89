"""A model's log density in pieces, compiled once: one for each experiment, and some for each arm.

A point is the unconstrained params, then an experiment's shared latents, then one arm's own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, usable_cores
from probbandit.fitting.closed_form import ClosedForm
from probbandit.fitting.params import Params
from probbandit.fitting.quadrature import Batched
from probbandit.fitting.sample import Sample
from probbandit.structure import Program, with_params


@dataclass(frozen=True)
class Terms:
    shared: Array
    """For each coordinate of the shared latents, whether it stands for a bounded value."""
    own: Array
    """The same for an arm's own latents, unless they are integrated out in closed form."""
    of_experiment: Batched
    of_piece: Batched
    pieces: Array
    """How many each arm has."""
    constant: float
    """The rest of the log density."""
    n_arms: int
    """A number with which the model can be called."""


def conjugate_terms(form: ClosedForm, params: Params, sample: Sample) -> Terms:
    n_params = len(params.start)

    def read(point: Array) -> Any:
        with with_params(params.at(point[:n_params])):
            return form.read(point[n_params:])

    program = Program.of(read, np.append(params.start, np.zeros(len(form.shared))))

    def of_arm(point: Array, data: Any) -> tuple[Array, Array]:
        statistics, position, se = data
        prior = jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[..., position % leaf.shape[-1]], program(point)[1]
        )
        prior = prior if se is None else prior.with_noise(se)
        return prior.log_evidence(statistics), prior.updated(statistics).moments()[0]

    position = np.zeros(len(sample), int) if form.position is None else form.position
    by_arm = (
        jax.tree.map(lambda leaf: leaf.T, sample.statistics(form.categories)),
        position,
        sample.se,
    )
    size = n_params + len(form.shared)
    return Terms(
        form.shared,
        np.zeros(0, bool),
        batched(lambda point, _: (program(point)[0], 0.0), size, np.zeros(len(sample.sizes)), 64),
        batched(of_arm, size, by_arm, 8),
        np.ones(len(sample), int),
        sample.log_base_measure(form.example()[1]),
        form.declaration.n_arms,
    )


def batched(
    function: Callable[[Array, Any], tuple[Array, Array]], size: int, data: Any, cost: int
) -> Batched:
    """From a function of a point and one unit's data, which takes about `cost` operations on a row."""
    n_units = len(jax.tree.leaves(data)[0])
    width = int(np.clip(1 << (4 * n_units).bit_length(), 256, max(65_536 // cost, 256)))

    def one(point: Array, own: Any) -> Array:
        def as_floats(point: Array) -> tuple[Array, ...]:
            return tuple(jnp.asarray(part, float) for part in function(point, own))

        (value, mean), gradient = jax.value_and_grad(as_floats, has_aux=True)(point)
        return jnp.concatenate([jnp.stack([value, mean]), gradient])

    program = Program.of(one, np.zeros(size), jax.tree.map(lambda leaf: leaf[0], data))
    data = jax.device_put(data)

    def call(units: Array, points: Array) -> Array:
        results = np.empty((len(units), size + 2))

        def fill(start: int) -> None:
            kept = min(width, len(units) - start)
            # One width, so that it compiles once.
            part = slice(start, start + width) if kept == width else start + np.arange(width) % kept
            with jax.enable_x64(True):
                found = _over_units(program, points[part], units[part], data)
            results[start : start + kept] = np.asarray(found)[:kept]

        starts = range(0, len(units), width)
        fill(0)
        if len(starts) > 2:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(fill, starts[1:]))
        elif len(starts) == 2:
            fill(width)
        return results

    return call


@jax.jit
def _over_units(program: Program, points: Array, units: Array, data: Any) -> Array:
    return jax.vmap(program)(points, jax.tree.map(lambda leaf: leaf[units], data))
