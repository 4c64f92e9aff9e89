"""The doubly robust estimator's predictions: a ridge regression for each arm, on the rows so far.

Later rows will not do, even in other folds. A logging policy that learns picks their arms by this row's
reward, and that would bias the estimate.
"""

from collections.abc import Iterator

import numpy as np

from probbandit.arrays import NumpyArray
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
    parts = [np.zeros((len(contexts), 0))]
    for name, column in columns:
        if name in contexts.levels:
            parts.append(column[:, None] == np.bincount(column.astype(int)).argsort()[-_MOST_LEVELS:])
        elif (is_missing := np.isnan(column)).any():
            parts += [np.where(is_missing, 0, column), is_missing]
        else:
            parts.append(column)
    return np.column_stack(parts)


def predictions(rows: Rows, n_arms: int, start: int) -> Iterator[tuple[slice, NumpyArray]]:
    """Blocks of the rows from `start` on, with predictions as arms by rows, or by 1 without a context."""
    features = np.zeros((len(rows.arm), 0)) if rows.context is None else rows.context
    spread = features.std(axis=0)
    features = (features - features.mean(axis=0)) / np.where(spread > 0, spread, np.inf)
    n_features, fitted = features.shape[1], 0
    design = Design.empty(n_arms, n_features)
    # The slopes together are expected to explain as much as the noise.
    cov_factor = np.diag(np.append(_INTERCEPT_WEIGHT, np.full(n_features, n_features)) ** -0.5)
    while start < len(rows.arm):
        new = slice(fitted, start)
        design = design.added(rows.arm[new], np.column_stack([features[new], rows.reward[new]]))
        centre = np.append(rows.reward[:start].mean(), np.zeros(n_features))
        weights = np.asarray(Linear(centre, cov_factor, None, np.ones(())).updated(design).mean)
        fitted, end = start, min(int(_GROWTH * start) + 1, len(rows.arm))
        size = max(_CELLS_AT_ONCE // n_arms, 1) if n_features else end
        for first in range(start, end, size):
            block = slice(first, min(first + size, end))
            yield block, weights[:, :1] + (weights[:, 1:] @ features[block].T if n_features else 0)
        start = end
