"""The marginal likelihood of linear regressions, which has a closed form."""

from contextlib import suppress
from functools import partial

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, map_leaves
from probbandit.checks import ModelError, check_regression_size
from probbandit.families import Design, Linear, Rewards
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.structure import (
    BoundModel,
    Program,
    are_copies,
    recognise_linear,
    resized,
    tells_arms_apart,
    with_params,
)


class LinearEvidence:
    """An `Evidence` with nothing to approximate. Making one raises `NotConjugate` for any other model."""

    approximation = None
    is_sound = True

    def __init__(self, bound: BoundModel, params: Params, sample: Sample) -> None:
        form = recognise_linear(bound)[0]
        check_regression_size(len(sample), bound.n_features)
        sample.log.check(Rewards.checked())
        position = np.zeros(1, int)
        if tells_arms_apart(bound, by_worth=False):
            position = sample.positions("The model's prior differs by arm")
        elif bound.n_arms > 2:
            with suppress(ModelError):  # Two arms are much cheaper to read, if they tell the whole story.
                if are_copies(bound, small := resized(bound, 2)):
                    form = recognise_linear(small)[0]

        def read(point: Array) -> Linear:
            with with_params(params.at(point)):
                return map_leaves(lambda leaf: leaf[position], form.read(traced=True))

        rows, self.n_arms = sample.rows(), form.bound.n_arms
        design = Design.empty(len(sample), bound.n_features).added(rows.arm, rows.packed, rows.count)
        experiment = np.repeat(np.arange(len(sample.sizes)), sample.sizes)
        data = jax.device_put((design, experiment))
        self._at = partial(_evidence, Program.of(read, params.start), len(sample.sizes), *data)

    def __call__(self, points: Array) -> tuple[NumpyArray, NumpyArray]:
        values, gradients = zip(*map(self._at, points), strict=True)
        return np.array(values), np.array(gradients)

    def refine(self) -> bool:
        return False

    def concerns_arms(self, point: Array) -> NumpyArray:
        return np.ones(len(point), bool)


@jax.jit(static_argnums=1)
@partial(jax.value_and_grad, argnums=4)
def _evidence(program: Program, n_experiments: int, design: Design, experiment: Array, point: Array) -> Array:
    prior: Linear = program(point)
    return prior.log_evidence(design, lambda terms: jax.ops.segment_sum(terms, experiment, n_experiments))
