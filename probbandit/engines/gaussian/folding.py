"""Bounding memory on an endless stream, by folding some rows into the counts of the others.

The rows that stay are a sample, weighted so that the log likelihood keeps its slope in every weight, and on
average its curvature. So they give the same Gaussian, and are still rows that any model can take.
"""

from dataclasses import replace

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.engines.gaussian.hyperparameters import Fit
from probbandit.engines.gaussian.newton import by_row, taken
from probbandit.logs import Rows

_CALIBRATIONS = 4


def folded(rows: Rows, fit: Fit, n_kept: int, generator: np.random.Generator) -> Rows:
    """About this many of the rows that the fit was given."""
    cells, node, count = fit.cells, fit.shares.argmax(axis=1), np.asarray(rows.count)
    problems, cell = cells.problems(np.zeros(1, int), fit.position[0, node]), np.arange(cells.n_cells)
    mean, covariance = cells.design.marginals(problems.local, taken(fit.solution.gaussians, node))
    influence, scores = np.zeros(len(count)), []
    for at in range(len(cells.model.terms)):
        for piece in cells.pieces(problems, 0 * cell, cell):
            _, variance, (_, slope, curvature, _) = by_row(
                cells, piece, at, mean[0, :, at], covariance[0, :, at]
            )
            row, is_real = cells.source[piece.tile], piece.count > 0
            influence[row[is_real]] += ((slope**2 + curvature) * variance)[is_real.ravel()]
            scores.append((at, piece, row, slope.reshape(row.shape) * is_real))
    chance = _chances(count * (influence**0.5 + (influence**0.5).mean() / 4 + 1e-100), n_kept)
    kept = count / chance * np.diff(np.floor(np.append(0, chance.cumsum()) + generator.random()))
    problems.local[..., -1] = 0
    for _ in range(_CALIBRATIONS):
        lack, gram, change = np.zeros(mean.shape), np.zeros(covariance.shape), np.zeros(len(count))
        for at, piece, row, slope in scores:
            piece.add(lack[0, :, at], np.vecmat((count - kept)[row] * slope, piece.features))
            weighted = piece.features * ((kept * (1 - chance))[row] * slope**2)[..., None]
            piece.add(gram[0, :, at], weighted.mT @ piece.features)
        shift = cells.design.marginals(problems.local, cells.design.solve(problems.local, gram, lack)[0])[0][
            0
        ]
        for at, piece, row, slope in scores:
            np.add.at(change, row, slope * np.matvec(piece.features, shift[piece.pair, at]))
        kept *= np.exp(np.clip((1 - chance) * change, -1, 1))
    return replace(rows, count=kept).take(kept > 0)


def _chances(size: NumpyArray, total: int) -> NumpyArray:
    """In proportion to size, but at most 1."""
    largest = np.sort(size)[::-1]
    scale = ((total - np.arange(total)) / largest[::-1].cumsum()[::-1][:total]).max()
    return np.minimum(scale * size, 1)
