"""The posterior between refits: a Gaussian at each node, which every reward moves by a rank-one update."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot

from probbandit.arrays import NumpyArray, record
from probbandit.checks import ModelError
from probbandit.engines.gaussian.drift import Drift
from probbandit.engines.gaussian.gaussians import Gaussians, Update, loadings
from probbandit.engines.gaussian.hyperparameters import Fit
from probbandit.engines.gaussian.live import LiveTables
from probbandit.engines.gaussian.newton import joined, put, taken
from probbandit.engines.gaussian.quadrature import tilted, tilted_exactly
from probbandit.engines.ranking import NormalMixture, Normals, Ranking
from probbandit.structure import LatentGaussian
from probbandit.structure.predictors import Predictors

_VALUES_AT_ONCE = 4_000_000
_PROBED_ROWS = 128
_NEAR_ENOUGH = 0.05
"""An error in a deviation, or half of one in a mean, as a share of the deviation."""
_LEAST_KEPT = 0.4
"""Of the nodes' effective number."""


@record
class Loadings:
    """Some rows' predictors in standard normal variates, as problems by rows by predictors by variates."""

    own: NumpyArray
    shared: NumpyArray
    """With the mean last."""
    block: NumpyArray
    knowns: NumpyArray

    def moments(self) -> tuple[NumpyArray, NumpyArray]:
        """Each predictor's mean and deviation."""
        shared = self.shared[..., :-1]
        return self.shared[..., -1], np.sqrt(np.vecdot(self.own, self.own) + np.vecdot(shared, shared))

    def narrowed(self) -> Loadings:
        """The same joint distribution from fewer variates, for the sake of many draws."""
        (n_problems, n_rows, n_predictors, n_own), own, shared = self.own.shape, self.own, self.shared
        if not np.ptp(self.block, axis=1).any():
            own, shared = own[..., :0], np.concatenate([own, shared], axis=-1)
        elif n_own > n_predictors and np.diff(np.sort(self.block)).all():
            own = _narrowed(own)
        if 0 < n_rows * n_predictors < shared.shape[-1] - 1:
            root = _narrowed(shared[..., :-1].reshape(n_problems, n_rows * n_predictors, -1))
            shared = np.concatenate([root.reshape(*own.shape[:3], -1), shared[..., -1:]], axis=-1)
        return Loadings(own, shared, self.block, self.knowns)

    @np.errstate(all="ignore")
    def draw(self, n_draws: int, generator: np.random.Generator) -> list[NumpyArray]:
        """What an expression takes, each as rows by problems by draws."""
        n_problems, n_rows, n_predictors, n_own = self.own.shape
        variates = generator.standard_normal((n_problems, self.shared.shape[-1], n_draws))
        variates[:, -1] = 1
        drawn = self.shared.reshape(n_problems, n_rows * n_predictors, variates.shape[1]) @ variates
        drawn = drawn.reshape(n_problems, n_rows, n_predictors, n_draws)
        if n_own:
            if (self.block == self.block[0]).all():
                blocks, slot = np.unique(self.block[0], return_inverse=True)
                noise = generator.standard_normal((n_problems, len(blocks), n_own, n_draws))
                noise = noise if len(blocks) == n_rows else noise[:, slot]
            else:
                apart = self.block + (self.block.max() + 1) * np.arange(n_problems)[:, None]
                blocks, slot = np.unique(apart, return_inverse=True)
                noise = generator.standard_normal((len(blocks), n_own, n_draws))[slot]
            drawn += self.own * noise if n_own == 1 else self.own @ noise
        return [*drawn.transpose(2, 1, 0, 3), *self.knowns.T[..., None]]


class Mixture:
    """Arrays start with runs by nodes. Its Gaussians are node after node of each run, and change in place."""

    def __init__(
        self, model: LatentGaussian, position: NumpyArray, shares: NumpyArray, gaussians: Gaussians
    ) -> None:
        self.model, self.position, self.gaussians = model, position, gaussians
        self.n_runs, self.n_nodes = shares.shape
        self._set_shares(shares)
        self._most_squares = (shares**2).sum(axis=1) / _LEAST_KEPT
        self.is_worn = False
        """Whether the rewards have left few of the nodes any weight, or have been too much for an update."""
        self._tables, self._row = LiveTables(model, position[0], gaussians), np.ones(model.width + 1)
        self._followed = int(shares[0].argmax())
        self.drift = Drift(model, gaussians, self._followed)
        self._terms: list[Callable[..., NumpyArray] | None] = [
            None if is_quadratic else model.term(at) for at, is_quadratic in enumerate(model.is_quadratic)
        ]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        model, found = fit.cells.model, fit.solution.gaussians
        # A node that has no weight may have no Gaussian either.
        best = fit.shares.argmax(axis=1)[:, None]
        node = np.where(np.isfinite(fit.log_weight), np.arange(fit.shares.shape[1]), best)
        problem = (node + node.shape[1] * np.arange(len(node))[:, None]).ravel()
        gaussians = Gaussians.standard(model.blocks, len(problem))
        gaussians.own[:, fit.cells.design.active], gaussians.shared[:] = (
            found.own[problem],
            found.shared[problem],
        )
        return cls(model, np.take_along_axis(fit.position, node[..., None], 1), fit.shares, gaussians)

    def thinned(self, rows: NumpyArray, generator: np.random.Generator) -> Mixture:
        """One node for each run, if that says the same of worth and of new rewards at packed rows like these.

        So once the hyperparameters are well known, they cost a decision nothing.
        """
        model, n_arms = self.model, self.model.bound.n_arms
        if self.n_nodes == 1:
            return self
        rows = model.probes(rows[generator.integers(len(rows), size=_PROBED_ROWS)], generator)[1]
        arm = generator.permutation(max(n_arms, _PROBED_ROWS))[:_PROBED_ROWS] % n_arms
        error = np.zeros(self.shares.shape)
        # A few rows most often show that no node will do.
        for predictors, own in (
            (model.likelihood, slice(16)),
            (model.likelihood, slice(None)),
            (model.worth, slice(None)),
        ):
            error = np.maximum(error, self._errors(predictors, arm[own], rows[own]))
            if not (error.min(axis=1) < _NEAR_ENOUGH).all():
                return self
        run, node = np.arange(self.n_runs), error.argmin(axis=1)
        gaussians = Gaussians.standard(model.blocks, self.n_runs)
        put(gaussians, run, taken(self.gaussians, run * self.n_nodes + node))
        return Mixture(model, self.position[run, node, None], np.ones((self.n_runs, 1)), gaussians)

    def _errors(self, predictors: Predictors, arm: NumpyArray, rows: NumpyArray) -> NumpyArray:
        """How far each node is from the whole mixture, at worst over these rows."""
        shares, is_worth = self.shares[..., None, None], predictors is self.model.worth
        found = self.loadings(predictors, np.arange(shares.size), arm, rows[None])
        knowns = found.knowns[..., predictors.moving(slice(None) if is_worth else self.model.of_terms)]
        mean, sd, knowns = (
            own.reshape(*self.shares.shape, *own.shape[1:]) for own in (*found.moments(), knowns)
        )

        def averaged(values: NumpyArray) -> NumpyArray:
            return np.asarray((shares * values).sum(axis=1, keepdims=True))

        # A standardised residual's mean follows its noise, for which its deviation speaks.
        gap = (mean - averaged(mean)) * is_worth
        whole = np.sqrt(averaged(sd**2 + gap**2))
        errors = [gap / (2 * whole), sd / whole - 1]
        # A node that happens to match would still be unable to learn what is left in doubt.
        for values in (sd, knowns):
            gap = values - (usual := averaged(values))
            errors.append(np.maximum(abs(gap), np.sqrt(averaged(gap**2))) / (3 * usual))
        return np.asarray(np.nan_to_num(abs(np.concatenate(errors, axis=3))).max(axis=(2, 3), initial=0))

    def _set_shares(self, shares: NumpyArray) -> None:
        self.shares, self._passed = shares, shares.cumsum()

    # Drawing

    def nodes(self, run: NumpyArray, generator: np.random.Generator) -> NumpyArray:
        """A problem of each of these runs, drawn by the nodes' weights."""
        found = self._passed.searchsorted(run + generator.random(len(run)))
        return np.clip(found, run * self.n_nodes, (run + 1) * self.n_nodes - 1)

    @np.errstate(all="ignore")
    def loadings(
        self, predictors: Predictors, problem: NumpyArray, arm: NumpyArray, rows: NumpyArray
    ) -> Loadings:
        """For the same arms in each problem. `rows` is problems by arms by columns, or broadcasts to that."""
        blocks, (own, shared) = self.model.blocks, (self.gaussians.own, self.gaussians.shared)
        position = self.position.reshape(len(shared), -1)
        size = max(_VALUES_AT_ONCE // (blocks.n_local * (len(arm) * (blocks.n_own + 1) + blocks.n_shared)), 1)

        def part(at: slice) -> Loadings:
            which = problem[at]
            table = predictors.table(
                blocks, position[which], arm[None], rows[at] if len(rows) > 1 else rows, False
            )
            local, block = table.local[..., 0, :], table.block
            if not np.isfinite(local[..., :-1]).all():
                raise ModelError("The model gives an arm a NaN or infinite worth at this context.")
            if np.ptp(which) == 0:
                which, block = which[:1], block[:1] if (block == block[0]).all() else block
            found = loadings(local, own[which[:, None], block], shared[which])
            return Loadings(*found, table.block, table.knowns[:, :, 0])

        return joined([part(slice(start, start + size)) for start in range(0, len(problem), size)])

    def draw_one(self, context: NumpyArray | None, generator: np.random.Generator) -> NumpyArray | None:
        """The arms' worth for one decision of one run, unless it is unusual. NumPy may warn."""
        node = 0
        if self.n_nodes > 1:
            node = min(int(self._passed.searchsorted(generator.random())), self.n_nodes - 1)
        (row := self._row.copy())[1:-1] = context
        worth = self.model.worth.expressions[0](*self._tables.draw(node, row, generator))
        is_usual = type(worth) is np.ndarray and worth.size == self.model.bound.n_arms
        return worth if is_usual and ddot(worth, worth) < math.inf else None

    def live_loadings(self, context: NumpyArray | None) -> tuple[NumpyArray, NumpyArray, bool] | None:
        """As `LiveTables.loadings`, for one run."""
        rows = self._row[None].repeat(1 if context is None else len(context), 0)
        rows[:, 1:-1] = context
        return self._tables.loadings(rows)

    def ranking(self, context: NumpyArray | None) -> Ranking | None:
        """For one run, if worth rises with one predictor. A batch needs arms that are independent."""
        are_independent = self.n_nodes == 1 and not self.model.blocks.n_shared
        is_single = context is None or len(context) == 1
        if not (are_independent or is_single) or (found := self.live_loadings(context)) is None:
            return None
        own, shared, are_apart = found
        if not are_apart:
            sd, shared = None, np.concatenate([own, shared], axis=-1)[:, :, 0]
        elif are_independent:
            return Normals(shared[0, ..., 0], np.sqrt(np.vecdot(own, own)[0]))
        else:
            sd, shared = np.sqrt(np.vecdot(own, own)[..., 0]), shared[:, :, 0]
        if shared.shape[2] > 4 * shared.shape[1] + 16:
            shared = np.concatenate([_narrowed(shared[..., :-1]), shared[..., -1:]], axis=-1)
        return NormalMixture(self.shares[0], sd, shared)

    def latents(self, n_draws: int, generator: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
        """One run's positions and weights, with the draws last."""
        blocks, node = self.model.blocks, self.nodes(np.zeros(n_draws, int), generator)
        weights = np.empty((blocks.n_weights, n_draws))
        for at, count in zip(*np.unique(node, return_counts=True), strict=True):
            one = Gaussians(self.gaussians.own[at : at + 1], self.gaussians.shared[at : at + 1])
            own, shared = one.draw(*one.variates(int(count), generator))
            weights[:, node == at] = blocks.in_order(own[0], shared[0])
        return self.position[0, node].T, weights

    # Learning

    def learn_one(self, arm: int, row: NumpyArray, count: float) -> None:
        """From a live row."""
        block, values = self._tables.of_reward(arm, self.model.filled(row))
        own, shared, n_knowns = self.gaussians.own, self.gaussians.shared, self.model.likelihood.n_knowns
        if self.n_nodes == 1:
            step, sd = self._learn(values, own[0, block], shared[0], values[-n_knowns:].tolist(), count)
        else:
            values = values.reshape(self.n_nodes, -1)
            found = self._learn(values, own[:, block], shared, list(values.T[-n_knowns:]), count)
            values, (step, sd) = values[self._followed].copy(), (own.item(self._followed) for own in found)
        if step:
            self.drift.add(arm, block, values, count, step, sd)

    def learn_round(self, arm: NumpyArray, packed: NumpyArray) -> None:
        """One row in each run."""
        model, gaussians, problem = self.model, self.gaussians, np.arange(self.n_runs * self.n_nodes)
        run, position = problem // self.n_nodes, self.position.reshape(len(problem), -1)
        table = model.likelihood.table(model.blocks, position, arm[run, None], packed[run, None], False)
        own = gaussians.own[problem, table.block[:, 0]]
        self._learn(
            table.local.reshape(len(own), -1), own, gaussians.shared, list(table.knowns[:, 0, 0].T), 1.0
        )
        gaussians.own[problem, table.block[:, 0]] = own

    def _learn(
        self, local: NumpyArray, own: NumpyArray, shared: NumpyArray, knowns: list[NumpyArray], count: float
    ) -> tuple[Any, Any]:
        """Assumed density filtering of each predictor. `local` starts with their vectors, end to end.

        It gives how far that moved those for which it is not exact, and their deviation afterwards.
        """
        gain, size = count * knowns[1], own.shape[-1]
        step = variance = 0 * gain
        for at, term in enumerate(self._terms):
            update = Update(local[..., at * size : (at + 1) * size], own, shared)
            if term is None:
                found = tilted_exactly(count, update.mean, update.variance)
            else:
                found = tilted(term, knowns, count, update.mean, update.variance)
                left = update.variance / (1 + found[2] * update.variance)
                step, variance = step + found[1] * left, variance + left
            update.apply(found[1], found[2])
            gain = gain + found[0]
        if not (np.isfinite(gain).all() if own.ndim > 2 else math.isfinite(gain)):
            self.is_worn = True
        elif self.n_nodes > 1:
            gain = gain.reshape(self.shares.shape)
            shares = self.shares * np.exp(gain - gain.max(axis=1, keepdims=True))
            self._set_shares(shares / shares.sum(axis=1, keepdims=True))
            self.is_worn |= not (np.vecdot(self.shares, self.shares) <= self._most_squares).all()
        return step, variance**0.5


def _narrowed(root: NumpyArray) -> NumpyArray:
    return np.asarray(np.linalg.qr(root.mT, mode="r")).mT
