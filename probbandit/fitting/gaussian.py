"""The marginal likelihood of a latent Gaussian model, from the Gaussian engine's fits to each experiment."""

import copy
from dataclasses import replace

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray, members
from probbandit.engines.gaussian.cells import Cells
from probbandit.engines.gaussian.check import divergence, most_divergence, shortfall
from probbandit.engines.gaussian.hyperparameters import Fit, Fitter, Peak, fewest_nodes, fit_to_nothing
from probbandit.engines.gaussian.mixture import Mixture
from probbandit.engines.gaussian.quadrature import FINE
from probbandit.engines.observations import KeptRows
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import observed_rows, single_arm
from probbandit.structure import (
    BoundModel,
    LatentGaussian,
    NotLatentGaussian,
    check_many_rows,
    tells_arms_apart,
)
from probbandit.structure.distributions import leaves_of
from probbandit.structure.formulas import are_equal

_TOLERANCE = 0.02
_STEP = 1e-4
_ROWS_AT_ONCE = 4096
_VALUES_AT_ONCE = 8_000_000


class GaussianEvidence:
    """An `Evidence`. Making one raises `NotLatentGaussian` for a model that it does not serve."""

    def __init__(self, bound: BoundModel, params: Params, sample: Sample) -> None:
        is_separable = single_arm(bound) is not None
        if is_separable and not bound.is_contextual:
            raise NotLatentGaussian(
                "quadrature over each arm's few latents is as quick, and nearer the truth"
            )
        self._model = model = LatentGaussian(bound, (params.start, params.at))
        check_many_rows(bound)
        if sample.se is not None:
            raise NotLatentGaussian("each estimate has a noise of its own")
        self._params, self.n_arms = params, bound.n_arms
        _, experiment, first = members(sample.sizes, np.arange(len(sample.sizes)))
        position = np.arange(len(sample)) - first[experiment]
        if tells_arms_apart(bound, by_worth=False) or not (is_separable or sample.is_one_size):
            position = sample.positions("The model's arms differ from each other, or depend on each other")
        rows, self._constant = observed_rows(bound, params, sample, position)
        self._rows = rows = KeptRows(rows).rows
        self._position, self._experiment = position, experiment
        size = max(_VALUES_AT_ONCE // (fewest_nodes(model) * model.n_values_of_run), 1)
        self._cells, self._size = [], size
        for start in range(0, len(sample.sizes), size):
            n_runs, own = (
                min(size, len(sample.sizes) - start),
                rows.take(experiment[rows.arm] // size == start // size),
            )
            cell = position[own.arm] * n_runs + experiment[own.arm] - start
            self._cells.append(Cells(model, replace(own, arm=cell), n_runs))
        self._starts = [fit_to_nothing(model).peak.as_start] * len(self._cells)
        self._fits: list[Fit] = []
        self._best = -np.inf
        is_exact = model.is_quadratic.all()
        parts = ["a variational Gaussian"] * (not is_exact) + ["quadrature"] * bool(model.n_hyperparameters)
        self.approximation = f"{' and '.join(parts)} over each experiment's latents" if parts else None

    def __call__(self, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        values, gradients = zip(*map(self._at, points), strict=True)
        return np.array(values), np.array(gradients)

    def _fitted(self, point: NumpyArray) -> list[Fit]:
        def fit(cells: Cells, start: Peak) -> Fit:
            start = replace(start, position=start.position.copy(), sites=copy.deepcopy(start.sites))
            start.position[:, : len(point)] = point
            n_nodes = fewest_nodes(self._model) * (2 if self._model.n_hyperparameters == 1 else 1)
            return Fitter(cells, _TOLERANCE).fit(start, n_nodes)

        return list(map(fit, self._cells, self._starts, strict=True))

    def _at(self, point: NumpyArray) -> tuple[float, NumpyArray]:
        self._fits = self._fitted(point)
        value = sum(scipy.special.logsumexp(fit.log_weight, axis=1).sum() for fit in self._fits)
        if value > self._best:  # A point far out would be a poor start for the next.
            self._best, self._starts = value, [fit.peak for fit in self._fits]
        steps = _STEP * np.where(self._params.bounded, 1, 1 + abs(point))
        return value, sum((_slopes(fit, steps) for fit in self._fits), np.zeros(len(point)))

    @property
    def is_sound(self) -> bool:
        found = np.concatenate([divergence(fit, np.random.default_rng(0)).max(axis=1) for fit in self._fits])
        return bool(np.mean(found <= most_divergence(self._model)) >= 0.9)

    def rest(self, point: NumpyArray) -> float:
        """Of the log evidence, beyond what it gives at the point."""
        return self._constant + sum(shortfall(fit, np.random.default_rng(0)) for fit in self._fitted(point))

    def refine(self) -> bool:
        return False

    def concerns_arms(self, point: NumpyArray) -> NumpyArray:
        known = self._model.bound.with_given(self._model.bound.reference.latents)

        def of_arms(point: NumpyArray) -> object:
            trace = known.trace(known.point | self._params.at(point))
            own = [site.distribution for site in trace.latents.values() if known.n_arms in site.shape]
            return leaves_of((own, trace.reward, trace.outcomes))

        return np.array([not are_equal(of_arms(point), of_arms(point + move)) for move in np.eye(len(point))])

    def arm_means(self, point: NumpyArray) -> NumpyArray:
        """The posterior mean of each arm's mean reward, over its rows."""
        model, rows, means = self._model, self._rows, np.empty(len(self._rows.arm))
        mixtures, packed = list(map(Mixture.of, self._fitted(point))), model.packed(rows)
        for experiment in range(self._experiment[-1] + 1):
            mixture, run = mixtures[experiment // self._size], experiment % self._size
            own, problem = (
                np.flatnonzero(self._experiment[rows.arm] == experiment),
                np.arange(mixture.n_nodes),
            )
            for part in np.split(own, range(_ROWS_AT_ONCE, len(own), _ROWS_AT_ONCE)):
                arm = self._position[rows.arm[part]]
                found = mixture.loadings(model.moments, problem + run * len(problem), arm, packed[None, part])
                mean, sd = (each.T[..., None] for each in found.moments())
                at_nodes = model.moments.expressions[0](*mean + sd * FINE[0], *found.knowns.T[..., None])
                means[part] = (at_nodes + 0 * FINE[0]) @ FINE[1][0] @ mixture.shares[run]
        return np.bincount(rows.arm, means * np.asarray(rows.count)) / np.bincount(rows.arm, rows.count)


def _slopes(fit: Fit, steps: NumpyArray) -> NumpyArray:
    """The sites and the nodes may stay as they are, since the evidence is stationary in both."""
    _, n_nodes, size = fit.position.shape
    moves = np.eye(len(steps), size) * steps[:, None]
    source = np.flatnonzero(fit.shares.ravel() > 1e-6)
    position = fit.position.reshape(-1, size)[source, None] + np.vstack([moves, -moves])
    owner = source.repeat(2 * len(steps))
    found = Fitter(fit.cells).evidence_near(
        owner // n_nodes, position.reshape(-1, size), fit.solution.sites, owner
    )
    up, down = found.reshape(len(source), 2, -1).swapaxes(0, 1)
    return (
        fit.shares.ravel()[source] @ np.where(abs(up - down) <= 1e-14 * abs(up), 0, up - down) / (2 * steps)
    )
