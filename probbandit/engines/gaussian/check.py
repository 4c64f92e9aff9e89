"""Holding a fit against the model's true density, and correcting it by importance sampling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray
from probbandit.engines.gaussian.cells import Cells, Problems
from probbandit.engines.gaussian.hyperparameters import Fit
from probbandit.engines.gaussian.newton import Solution, taken
from probbandit.structure import LatentGaussian

NEGLIGIBLE = 0.0015
REPORTING = 0.005
"""Divergences: one that is not worth correcting, and the largest at which a report may go uncorrected."""
_ANY_FIT = 100.0
_CHECKED_NODES = 4
_VALUES_AT_ONCE = 2_000_000
_SMOOTH = 0.15
"""The roughness under which a cell's site is as good as its rows."""
_WIDE, _WIDE_SHARE = 2.5, 0.15
"""Some proposals are this much wider, since the true tails may be heavier than a variational Gaussian's."""
_FEWEST_DRAWS, _ENOUGH_DRAWS, _WANTED_DRAWS = 2_000, 6_000, 24_000
"""Effective ones."""
_EASY_WORK, _MOST_WORK = 3e7, 1e9
"""In rows times draws."""
_MOST_KEPT = 3e7


def most_divergence(model: LatentGaussian) -> float:
    """For decisions. The more weights a predictor adds up, the less the skew of each one matters."""
    if model.bound.takes_only_times:  # Its skew is in how near to 0 a rate is, which hardly moves its worth.
        return _ANY_FIT
    return float(np.clip(0.025 * model.likelihood.n_terms**0.5, 0.05, 0.25))


def divergence(fit: Fit, generator: np.random.Generator) -> NumpyArray:
    """How far the Gaussians are from the true density, for each weight that the rows inform.

    It estimates the Kullback-Leibler divergence from the spread of the log of their ratio, over draws from
    the Gaussians. Each run has one for the whole and then one for each block, so that a starved arm shows.
    """
    found, cells = [], fit.cells
    n_draws = int(np.clip(1_000_000 // (cells.n_rows + cells.n_runs * cells.n_cells), 32, 256))
    with np.errstate(all="ignore"):
        for logs, leverage in _log_ratios(fit, n_draws, generator):
            # A mean absolute deviation, since the variance would be that of a few draws past a steep wall.
            gaps = abs(logs - np.median(logs, axis=3, keepdims=True)) / np.sqrt(np.maximum(leverage, 1))
            gaps = np.minimum(gaps, 4)
            luck = np.sqrt(2 * np.log(len(cells.design.active)) / n_draws) * gaps.std(axis=(1, 3))
            found.append(np.pi / 4 * np.maximum(gaps.mean(axis=(1, 3)) - luck, 0) ** 2)
    return np.where(fit.is_integrated[:, None], np.nan_to_num(np.concatenate(found), nan=np.inf), np.inf)


def shortfall(fit: Fit, generator: np.random.Generator) -> float:
    """How far the evidence of all the runs is above the fit's lower bound, by importance sampling."""
    total, cells = 0.0, fit.cells
    n_draws = int(np.clip(_EASY_WORK // (cells.n_rows + cells.n_runs * cells.n_values), 32, 4096))
    with np.errstate(all="ignore"):
        for logs, _ in _log_ratios(fit, n_draws, generator):
            logs = logs[:, :, :1] if cells.model.blocks.n_shared else logs[:, :, 1:]
            gaps = scipy.special.logsumexp(logs - logs.mean(axis=3, keepdims=True), 3, 1 / logs.shape[3])
            total += gaps.mean(axis=1).sum()
    return total


def _log_ratios(
    fit: Fit, n_draws: int, generator: np.random.Generator
) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Of the true density to the Gaussian's, less a constant; and the number of weights that are informed.

    They are some runs by a few nodes by the whole and then each block, by draws.
    """
    cells, (n_runs, n_nodes) = fit.cells, fit.shares.shape
    levels = (np.arange(n_checked := min(n_nodes, _CHECKED_NODES)) + 0.5) / n_checked
    node, n_draws = (fit.shares.cumsum(axis=1)[:, None] < levels[:, None]).sum(axis=2), n_draws // n_checked
    size = max(_VALUES_AT_ONCE // (n_checked * (cells.n_values + n_draws * _n_values_of_draw(cells))), 1)
    for runs in np.split(np.arange(n_runs), range(size, n_runs, size)):
        owner, which = runs.repeat(n_checked), node[runs].ravel()
        problems, solution = (
            cells.problems(owner, fit.position[owner, which]),
            taken(fit.solution, owner * n_nodes + which),
        )
        own, shared = solution.gaussians.variates(n_draws, generator)
        weights = solution.gaussians.draw(own, shared)
        is_curved = np.full(solution.gap.shape, not cells.model.is_quadratic.all())
        likelihood, residual = _log_likelihood(cells, problems, solution, weights, is_curved)
        squares = [(part**2).reshape(len(owner), -1, n_draws).sum(1) for part in (own, shared, *weights)]
        whole = likelihood.sum(axis=1) + (squares[0] + squares[1] - squares[2] - squares[3]) / 2
        logs = np.concatenate([whole[:, None], cells.design.sum_by_block(residual)], axis=1)
        leverage = cells.design.sum_by_block(solution.leverage)
        leverage = np.hstack([leverage.sum(axis=1, keepdims=True), leverage])
        yield logs.reshape(len(runs), n_checked, -1, n_draws), leverage.reshape(len(runs), n_checked, -1, 1)


@dataclass(frozen=True)
class Particles:
    """Draws from the true posterior, on the last axis, in order of node."""

    node: NumpyArray
    own: NumpyArray
    shared: NumpyArray
    effective_size: float

    def sample(self, n_draws: int, generator: np.random.Generator) -> Particles:
        at = np.sort(generator.choice(len(self.node), n_draws, replace=n_draws > len(self.node)))
        return Particles(self.node[at], self.own[..., at], self.shared[:, at], self.effective_size)


def corrected(
    fit: Fit, divergences: NumpyArray, generator: np.random.Generator, tick: Callable[[], object]
) -> Particles | None:
    """One run's posterior, or None if too few of the draws that it can afford carry any weight.

    Given the shared weights the blocks are independent, so each picks among some tries of its own. Otherwise
    their errors would multiply.
    """
    cells, blocks = fit.cells, fit.cells.model.blocks
    is_off = divergences[0, 1:] > NEGLIGIBLE / 2
    is_off |= blocks.n_shared > 0 and divergences[0, 0] > NEGLIGIBLE
    is_rough = (fit.shares[0] @ fit.solution.sites.roughness.max(axis=2) > _SMOOTH) & is_off[
        cells.design.block
    ]
    is_rough = is_rough[None]
    n_rough = np.count_nonzero(cells.design.sum_by_block(1 * is_rough))
    n_tries = int(np.clip(n_rough, 1, 16))
    work = n_tries * (cells.n_rows_in(is_rough[0]) + _n_values_of_draw(cells) + 10)
    n_kept_values = max(blocks.n_weights, cells.model.bound.n_arms)
    most = int(min(_MOST_WORK / work, _MOST_KEPT / n_kept_values, 16 * _WANTED_DRAWS))
    if most < _FEWEST_DRAWS or not is_rough.any():
        return None
    size, parts, effective = max(_VALUES_AT_ONCE // (n_tries * _n_values_of_draw(cells)), 1), [], 0.0
    n_drawn, n_more = 0, min(most, 2048)
    while n_more:
        counts = np.diff(np.floor(np.append(0, fit.shares[0].cumsum()) * n_more + generator.random())).astype(
            int
        )
        for node in np.flatnonzero(counts):
            with np.errstate(all="ignore"):
                problems = cells.problems(np.zeros(1, int), fit.position[:, node])
                solution = taken(fit.solution, np.array([node]))
                for n_draws in np.diff([*range(0, counts[node], size), counts[node]]):
                    found = _proposed(cells, problems, solution, is_rough, (n_draws, n_tries), generator)
                    parts.append((np.full(n_draws, node), *found))
                    tick()
        logs = np.nan_to_num(np.concatenate([part[-1] for part in parts]), nan=-1e100, neginf=-1e100)
        shares, n_drawn = scipy.special.softmax(logs), len(logs)
        effective = float(1 / (shares @ shares))
        if effective * most / n_drawn < _FEWEST_DRAWS:
            return None
        wanted = np.clip(_EASY_WORK / work * effective / n_drawn, _ENOUGH_DRAWS, _WANTED_DRAWS)
        n_more = 0 if effective > 0.8 * wanted else int(n_drawn * (wanted / effective - 1))
        n_more = max(min(n_more, most - n_drawn), 0)
    nodes, own, shared = (np.concatenate(each, axis=-1) for each in list(zip(*parts, strict=True))[:3])
    n_kept = min(2 * _WANTED_DRAWS, most)
    picked = np.minimum(shares.cumsum().searchsorted((np.arange(n_kept) + 0.5) / n_kept), n_drawn - 1)
    picked = picked[nodes[picked].argsort(kind="stable")]
    every = generator.standard_normal((blocks.n_blocks, blocks.n_own, n_kept))
    every[cells.design.active] = own[..., picked]
    return Particles(nodes[picked], every, shared[:, picked], effective)


def _proposed(
    cells: Cells,
    problems: Problems,
    solution: Solution,
    is_rough: NumpyArray,
    size: tuple[int, int],
    generator: np.random.Generator,
) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """The blocks' weights, the shared ones and the log importance weights, for draws by tries."""
    (n_draws, n_tries), gaussians = size, solution.gaussians
    own, of_own = _widened(gaussians.variates(n_draws * n_tries, generator)[0], generator)
    shared, of_shared = _widened(
        generator.standard_normal((1, gaussians.shared.shape[1] - 1, n_draws)), generator
    )
    weights = gaussians.draw(own, shared.repeat(n_tries, axis=-1))
    residual = _log_likelihood(cells, problems, solution, weights, is_rough)[1]
    is_smooth = cells.design.sum_by_block(1 * is_rough)[0] == 0
    logs = (cells.design.sum_by_block(residual) + of_own)[0].reshape(-1, n_draws, n_tries)
    logs = np.where(np.isnan(logs), -np.inf, logs)
    choice = (logs + generator.gumbel(size=logs.shape)).argmax(axis=-1)
    tries = weights[0][0].reshape(*own.shape[1:3], n_draws, n_tries)
    by_block = scipy.special.logsumexp(logs, axis=-1) - np.log(n_tries)
    picked = np.take_along_axis(tries, choice[:, None, :, None], axis=-1)[..., 0]
    if is_smooth.any():  # These need no weighing, so a plain draw adds no noise.
        plain = generator.standard_normal((1, *picked.shape))
        picked[is_smooth] = gaussians.draw(plain, shared)[0][0, is_smooth]
    return picked, weights[1][0, :, ::n_tries], by_block[~is_smooth].sum(axis=0) + of_shared[0]


def _widened(variates: NumpyArray, generator: np.random.Generator) -> tuple[NumpyArray, NumpyArray]:
    """With some vectors of the last axis but one stretched; and the log weights that make up for it."""
    size = variates.shape[-2]
    stretch = _WIDE ** (1 / max(size, 1) ** 0.5)
    is_wide = generator.random((*variates.shape[:-2], 1, variates.shape[-1])) < _WIDE_SHARE
    variates = variates * np.where(is_wide, stretch, 1)
    log_ratio = (variates**2).sum(axis=-2) * (1 - stretch**-2) / 2 - size * np.log(stretch)
    return variates, -np.logaddexp(np.log1p(-_WIDE_SHARE), np.log(_WIDE_SHARE) + log_ratio)


def _n_values_of_draw(cells: Cells) -> int:
    blocks = cells.model.blocks
    of_cells = cells.n_cells * len(cells.model.terms) * cells.n_coefficients * 2
    return of_cells + len(cells.design.active) * blocks.n_own + blocks.n_shared


def _log_likelihood(
    cells: Cells,
    problems: Problems,
    solution: Solution,
    weights: tuple[NumpyArray, NumpyArray],
    is_visited: NumpyArray,
) -> tuple[NumpyArray, NumpyArray]:
    """Problems by cells by draws. It is the true one where rows are visited; with what the sites lack."""
    model, (problem, cell) = cells.model, np.nonzero(is_visited)
    drawn = cells.design.coefficients(problems.local, *weights)
    of_sites = (drawn * (solution.pull[..., None] - solution.gram @ drawn / 2)).sum(axis=3)
    likelihood = of_sites.copy()
    for at in np.flatnonzero(~model.is_quadratic).tolist():
        totals = np.zeros((len(cell), drawn.shape[-1]))
        for piece in cells.pieces(problems, problem, cell, -(-drawn.shape[-1] // 4)):
            predictor = piece.features @ drawn[problem[piece.pair], cell[piece.pair], at]
            values = model.term(at)(predictor, *piece.knowns[..., None])
            piece.add(totals, (piece.count[:, None] @ np.maximum(values, -1e100))[:, 0])
        likelihood[problem, cell, at] = totals
    residual = (likelihood - of_sites).sum(axis=2) - (solution.gap * is_visited)[..., None]
    return likelihood.sum(axis=2), residual
