"""The variational Gaussian of the weights at given hyperparameters, by damped Newton steps.

Each row's log likelihood is replaced by the quadratic that has its mean slope and curvature. Those add up to
a site for each cell, and a step revisits only the cells whose predictors have moved enough to change theirs.
"""

from collections.abc import Callable

import jax
import numpy as np

from probbandit.arrays import NumpyArray, record
from probbandit.engines.gaussian.cells import Cells, Piece, Problems
from probbandit.engines.gaussian.gaussians import Gaussians
from probbandit.engines.gaussian.quadrature import averaged

_MOST_STEPS = 80
_LEAST_GAIN = 1e-4
_LEAST_ROUGHNESS = 0.05
"""A curvature that is steady here may not be so further out."""


@record
class Sites:
    """Problems by cells by predictors. In coefficients `c`, each is `level + pull @ c - c @ gram @ c / 2`."""

    level: NumpyArray
    pull: NumpyArray
    gram: NumpyArray
    roughness: NumpyArray
    """The deviation of the rows' curvature, as a share of it."""
    mean: NumpyArray
    variance: NumpyArray
    knowns: NumpyArray
    """These three are where it was made: its coefficients' mean, its rows' total variance, and whichever of
    its known values follow the hyperparameters."""


@record
class Solution:
    gaussians: Gaussians
    evidence: NumpyArray
    """The lower bound on the log of the joint density of the rows and the position."""
    sites: Sites
    pull: NumpyArray
    gram: NumpyArray
    """Those that give the Gaussians, which are not quite the sites' if the last step was damped."""
    gap: NumpyArray
    """By cell, the mean of the log likelihood less that of `pull` and `gram`."""
    leverage: NumpyArray
    """By cell, the number of weights that its rows have pinned down."""


def taken[T](records: T, which: NumpyArray | slice) -> T:
    return jax.tree.map(lambda array: array[which], records)


def joined[T](parts: list[T]) -> T:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def put[T](records: T, which: NumpyArray, values: T) -> None:
    jax.tree.map(lambda array, own: array.__setitem__(which, own), records, values)


def solve(
    cells: Cells, problems: Problems, sites: Sites | None, tolerance: float, tick: Callable[[], object]
) -> Solution:
    """From some sites, which it changes. With an infinite `tolerance` they follow only the known values."""
    sites, pull = _first_sites(cells, problems) if sites is None else (sites, sites.pull.copy())
    best, is_settled = _step(cells, problems, sites, pull, sites.gram.copy(), tolerance)
    tick()
    if tolerance == np.inf:
        return best
    active, pace = np.flatnonzero(~is_settled & np.isfinite(best.evidence)), np.ones(len(problems.run))
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        old, share = taken(best, active), pace[active, None, None, None]
        pull = old.pull + share * (old.sites.pull - old.pull)
        gram = old.gram + share[..., None] * (old.sites.gram - old.gram)
        some = problems if len(active) == len(pace) else taken(problems, active)
        new, is_settled = _step(cells, some, old.sites, pull, gram, tolerance)
        tick()
        gain = new.evidence - old.evidence
        is_better = (gain > 0) | (is_settled & (gain > -np.inf))
        if is_better.all() and len(active) == len(pace):
            best = new
        else:
            put(best, active[is_better], taken(new, is_better))
        is_done = (is_settled & is_better) | (abs(gain) < _LEAST_GAIN * pace[active]) | (pace[active] < 1e-20)
        pace[active] = np.minimum(pace[active] * np.where(is_better, 2, np.where(gain > -1e6, 0.25, 0.03)), 1)
        active = active[~is_done]
    return best


def _first_sites(cells: Cells, problems: Problems) -> tuple[Sites, NumpyArray]:
    """Those near the prior's mean, since a vague prior's own overflow; and a pull that keeps that mean."""
    mean = problems.local[..., -1].copy()
    scalars, matrices = np.zeros((3, *mean.shape[:-1])), np.zeros((*mean.shape, mean.shape[-1]))
    knowns = _moving_knowns(cells, problems)
    sites = Sites(scalars[0], 0 * mean, matrices.copy(), scalars[1], mean, scalars[2], knowns)
    is_quadratic = cells.model.is_quadratic
    sites.gram[:, :, is_quadratic] = cells.gram[problems.run]
    matrices[..., 0, 0] = np.minimum((problems.local[..., 0, :-1] ** 2).sum(axis=-1), 0.25)
    _revisit(cells, problems, sites, np.ones(mean.shape[:3], bool), mean, matrices)
    sites.roughness[:, :, ~is_quadratic] = np.inf
    return sites, np.matvec(sites.gram, mean) * ~is_quadratic[:, None]


def _moving_knowns(cells: Cells, problems: Problems) -> NumpyArray:
    return problems.knowns[..., cells.model.likelihood.moving(cells.model.of_terms)]


def _step(
    cells: Cells, problems: Problems, sites: Sites, pull: NumpyArray, gram: NumpyArray, tolerance: float
) -> tuple[Solution, NumpyArray]:
    """With whether each problem's sites are still those that gave its Gaussian."""
    gaussians, divergence = cells.design.solve(problems.local, gram, pull)
    mean, covariance = cells.design.marginals(problems.local, gaussians)
    design, shift, knowns = cells.gram[problems.run], mean - sites.mean, _moving_knowns(cells, problems)
    variance = _trace(design, covariance)
    moved = np.vecdot(shift, np.matvec(design, shift)) + abs(variance - sites.variance)
    is_stale = moved * np.maximum(sites.roughness, _LEAST_ROUGHNESS) ** 2 > tolerance**2 * variance
    is_stale |= (knowns != sites.knowns).any(axis=(2, 3))[..., None] & cells.model.has_moving_knowns
    is_stale &= np.isfinite(divergence)[:, None, None]
    _revisit(cells, problems, sites, is_stale, mean, covariance)
    sites.knowns[:] = knowns

    def mean_of(pull: NumpyArray, gram: NumpyArray) -> NumpyArray:
        return (np.vecdot(mean, pull - np.matvec(gram, mean) / 2) - _trace(gram, covariance) / 2).sum(axis=2)

    likelihood = sites.level.sum(axis=2) + mean_of(sites.pull, sites.gram)
    sums = cells.sums[problems.run]
    is_seen, weighted = sums[..., 0] > 0, np.vecdot(sums, problems.knowns[..., 1])
    rest = np.where(is_seen, weighted, 0)
    evidence = problems.knowns[:, 0, 0, 0] + (likelihood + rest).sum(axis=1) - divergence
    evidence = np.where(np.isfinite(evidence), evidence, -np.inf)
    leverage = _trace(gram, covariance).sum(axis=2)
    solution = Solution(gaussians, evidence, sites, pull, gram, likelihood - mean_of(pull, gram), leverage)
    is_same = (pull == sites.pull).all(axis=(1, 2, 3)) & (gram == sites.gram).all(axis=(1, 2, 3, 4))
    return solution, is_same


def _trace(one: NumpyArray, other: NumpyArray) -> NumpyArray:
    return np.vecdot(one.reshape(*one.shape[:-2], -1), other.reshape(*other.shape[:-2], -1))


def _revisit(
    cells: Cells,
    problems: Problems,
    sites: Sites,
    is_stale: NumpyArray,
    mean: NumpyArray,
    covariance: NumpyArray,
) -> None:
    """Make these sites again, in one pass over their rows."""
    for at in np.flatnonzero(~cells.model.is_quadratic & is_stale.any(axis=(0, 1))).tolist():
        problem, cell = np.nonzero(is_stale[..., at])
        centre, spread = mean[problem, cell, at], covariance[problem, cell, at]
        sums, pull, gram = np.zeros((len(cell), 2)), np.zeros(centre.shape), np.zeros(spread.shape)
        for piece in cells.pieces(problems, problem, cell):
            features, count = piece.features, piece.count.ravel()
            predictor, variance, (value, slope, curvature, wobble) = by_row(cells, piece, at, centre, spread)
            level = value - slope * predictor - curvature * (predictor**2 - variance) / 2
            parts = np.stack([level, wobble, slope + curvature * predictor, curvature])
            parts = np.where(count > 0, parts * count, 0).reshape(4, *piece.count.shape)
            piece.add(sums, parts[:2].sum(axis=2).T)
            piece.add(pull, np.vecmat(parts[2], features))
            piece.add(gram, (features * parts[3, ..., None]).mT @ features)
        where = problem, cell, at
        sites.level[where], sites.pull[where], sites.gram[where] = sums[:, 0], pull, gram
        sites.roughness[where] = np.fmin(sums[:, 1] / gram[:, 0, 0], 3) * (sums[:, 1] > 0)
        sites.mean[where] = centre
        sites.variance[where] = _trace(cells.gram[problems.run[problem], cell, 0], spread)


def by_row(
    cells: Cells, piece: Piece, at: int, mean: NumpyArray, covariance: NumpyArray
) -> tuple[NumpyArray, NumpyArray, tuple[NumpyArray, ...]]:
    """A predictor's mean and variance, and what is `averaged` over it, from its coefficients' by pair."""
    features, knowns = piece.features, piece.knowns.reshape(-1, piece.count.size)
    predictor = np.matvec(features, mean[piece.pair]).ravel()
    variance = abs(np.einsum("trd,trd->tr", features @ covariance[piece.pair], features)).ravel()
    return predictor, variance, averaged(cells.model.term(at), predictor, np.sqrt(variance), knowns)
