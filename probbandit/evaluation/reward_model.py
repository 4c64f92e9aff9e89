"""A ridge regression of the rewards for each arm."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.special

from probbandit.arrays import ROWS_IN_A_CHUNK, NumpyArray
from probbandit.families import Design, Linear
from probbandit.logs import Contexts, Rows

_GROWTH = 1.25
"""Of the rows between one fit and the next."""
_CELLS_AT_ONCE = 1 << 16
_INTERCEPT_WEIGHT = 5.0
_MOST_LEVELS = 30


def regressors(contexts: Contexts, inputs: list[str]) -> NumpyArray:
    """The features and these inputs, with indicators for a category's commonest levels."""
    columns = [
        *zip(contexts.names or [""] * contexts.n_features, contexts.values.T, strict=True),
        *((name, contexts.inputs[name]) for name in inputs),
    ]
    parts: list[NumpyArray] = [np.zeros((len(contexts), 0))]
    for name, column in columns:
        if name in contexts.levels:
            parts.append(column[:, None] == np.bincount(column.astype(int)).argsort()[-_MOST_LEVELS:])
        elif (is_missing := np.isnan(column)).any():
            parts += [np.where(is_missing, 0, column), is_missing]
        else:
            parts.append(column)
    return np.column_stack(parts)


def predictions(rows: Rows, n_arms: int, start: int) -> Iterator[tuple[slice, NumpyArray]]:
    """Blocks of the rows from `start` on, with predictions as arms by rows, or by 1 without a context.

    Each is from earlier rows. Later ones will not do, even in other folds: a logging policy that learns picks
    their arms by this row's reward, and that would bias the doubly robust estimate.
    """
    features, fitted = _standardised(rows), 0
    regression = _Regression(n_arms, features.shape[1])
    while start < len(rows.arm):
        regression.add(rows.take(slice(fitted, start)), features[fitted:start])
        weights = regression.weights()
        fitted, end = start, min(int(_GROWTH * start) + 1, len(rows.arm))
        for block in _blocks(start, end, weights):
            yield block, _predicted(weights, features[block])
        start = end


class _Regression:
    """Without features, each arm's weight is a shrunken mean, and no rows need be sorted or factored."""

    def __init__(self, n_arms: int, n_features: int) -> None:
        self._design = Design.empty(n_arms, n_features) if n_features else None
        self._count, self._total = np.zeros(n_arms), np.zeros(n_arms)

    def add(self, rows: Rows, features: NumpyArray) -> None:
        np.add.at(self._count, rows.arm, 1.0)
        np.add.at(self._total, rows.arm, rows.reward)
        if self._design is not None:
            self._design = self._design.added(rows.arm, np.column_stack([features, rows.reward]))

    def weights(self) -> NumpyArray:
        centre = self._total.sum() / self._count.sum()
        if self._design is not None:
            return np.asarray(_ridge(self._design, centre).mean)
        return np.asarray((self._total + _INTERCEPT_WEIGHT * centre) / (self._count + _INTERCEPT_WEIGHT))[
            :, None
        ]


def direct_estimate(
    rows: Rows, n_arms: int, chances: Callable[[slice], NumpyArray], interval: float
) -> dict[str, float]:
    """The mean of what the regression predicts for a policy's picks. Its interval takes it to be right."""
    features, n_rows = _standardised(rows), len(rows.arm)
    design = Design.empty(n_arms, features.shape[1]).added(rows.arm, np.column_stack([features, rows.reward]))
    fit, terms = _ridge(design, rows.reward.mean()), np.column_stack([np.ones(n_rows), features])
    weights, earned, usage = np.asarray(fit.mean), np.zeros(n_rows), np.zeros((n_arms, terms.shape[1]))
    for block in _blocks(0, n_rows, weights):
        own = chances(block)
        earned[block] = (own * _predicted(weights, features[block])).sum(axis=0)
        usage += (
            own @ (terms[block] if own.shape[1] > 1 else terms[block].sum(axis=0, keepdims=True)) / n_rows
        )
    squares = (rows.reward - np.vecdot(weights[rows.arm], terms)) ** 2
    noise = (np.bincount(rows.arm, squares, n_arms) + squares.mean()) / (design.count + 1)
    se = float(noise @ (np.matvec(fit.cov_factor, usage) ** 2).sum(axis=1) + earned.var() / n_rows) ** 0.5
    mean, margin = earned.mean(), se * scipy.special.ndtri((1 + interval) / 2)
    return {"estimate": mean, "se": se, "lower": mean - margin, "upper": mean + margin}


def _standardised(rows: Rows) -> NumpyArray:
    features = np.zeros((len(rows.arm), 0)) if rows.context is None else rows.context
    spread = features.std(axis=0)
    return (features - features.mean(axis=0)) / np.where(spread > 0, spread, np.inf)


def _ridge(design: Design, centre: float) -> Linear:
    n_features = design.factor.shape[-1] - 2
    # The slopes together are expected to explain as much as the noise.
    cov_factor = np.diag(np.append(_INTERCEPT_WEIGHT, np.full(n_features, n_features)) ** -0.5)
    return Linear(np.append(centre, np.zeros(n_features)), cov_factor, None, np.ones(())).updated(design)


def _blocks(start: int, end: int, weights: NumpyArray) -> Iterator[slice]:
    size = max(_CELLS_AT_ONCE // len(weights), 1) if weights.shape[1] > 1 else ROWS_IN_A_CHUNK
    return (slice(first, min(first + size, end)) for first in range(start, end, size))


def _predicted(weights: NumpyArray, features: NumpyArray) -> NumpyArray:
    return weights[:, :1] + (weights[:, 1:] @ features.T if features.shape[1] else 0)
