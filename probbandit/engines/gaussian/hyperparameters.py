"""Integrating over the hyperparameters, as a mixture of the Gaussians at some weighted nodes.

A search finds the peak of each run's evidence, and profiles through the peak show its skew and its tails. The
nodes are spread evenly under the product of those profiles, and then weighted by their own evidence.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray
from probbandit.engines.gaussian.cells import Cells
from probbandit.engines.gaussian.newton import Sites, Solution, joined, put, solve, taken
from probbandit.logs import Rows
from probbandit.structure import LatentGaussian

TOLERANCE = 0.05
"""The share by which a cell's curvature may be out of date."""
_VALUES_AT_ONCE = 4_000_000
_VALUES_IN_A_REPORT = 10_000_000
_MOST_NODES = 512
_MOST_CROSSED = 8
"""With more hyperparameters than this, the search takes them to be uncorrelated."""
_FEW_CROSSED, _NEAR_GAIN = 3, 1.0
_MOST_CLIMBS = 60
_LONGEST_STEP = 3.0
_STRIDES = np.array([0.2, 0.5, 1, 2.5, 8])
_DISTANCES = np.array([1, 2, 3, 4.5, 7, 11, 17, 26, 40])
"""Along a profile, in the peak's deviations."""
_NEGLIGIBLE = 10.0
_FLOOR = -1e100


@dataclass
class Peak:
    """For each run."""

    position: NumpyArray
    scale: NumpyArray
    """Each hyperparameter's deviation, given the others."""
    root: NumpyArray
    """Of their covariance."""
    sites: Sites | None = None

    @property
    def as_start(self) -> Peak:
        """For a fit to other rows."""
        return Peak(self.position, self.scale, self.root)


@dataclass(frozen=True)
class Fit:
    cells: Cells
    peak: Peak
    position: NumpyArray
    log_weight: NumpyArray
    """Runs by nodes. They add up to the evidence."""
    solution: Solution
    """Of node after node of each run."""
    is_integrated: NumpyArray
    """For each run, whether the nodes cover the hyperparameters' posterior."""

    @functools.cached_property
    def shares(self) -> NumpyArray:
        return np.asarray(scipy.special.softmax(np.maximum(self.log_weight, _FLOOR), axis=1))


def fewest_nodes(model: LatentGaussian) -> int:
    """As decisions use."""
    size = model.n_hyperparameters
    return (1, 8, 16)[size] if size < 3 else 32 if size <= _MOST_CROSSED else 64


def most_nodes(cells: Cells) -> int:
    """As reports use, if they can afford them."""
    model = cells.model
    cost = cells.n_values + model.blocks.n_values + 30 * cells.n_rows * (not model.is_quadratic.all())
    affordable = 1 << max(_VALUES_IN_A_REPORT // cost, 1).bit_length() - 1
    return max(fewest_nodes(model), min(affordable, _MOST_NODES if model.n_hyperparameters else 1))


class Fitter:
    def __init__(self, cells: Cells, tolerance: float = TOLERANCE, tick: Callable[[], object] = int) -> None:
        """`tick` hears of each step."""
        self._cells, self._tolerance, self._tick = cells, tolerance, tick
        self._n_fixed, self._size = cells.model.n_params, cells.model.n_hyperparameters

    def fit(self, start: Peak, n_nodes: int) -> Fit:
        """`start` may be of one run. A step is at most a few of its scales."""
        n_runs = self._cells.n_runs
        runs = np.arange(n_runs)
        first = runs % len(start.position)
        peak = Peak(start.position[first], start.scale[first], start.root[first], start.sites)
        with np.errstate(all="ignore"):
            if not self._size:
                found = self._solved(runs, peak.position, peak.sites)
                peak.sites, evidence = found.sites, found.evidence[:, None]
                return Fit(
                    self._cells, peak, peak.position[:, None], evidence, found, evidence[:, 0] > -np.inf
                )
            is_found = self._climb(peak, _LONGEST_STEP * np.maximum(start.scale[0], 1))
            offsets, log_density, has_tails = _spread(self._profiles(peak), n_nodes)
            position = self._moved(peak.position, offsets @ peak.root.mT)
            owner = runs.repeat(n_nodes)
            found = self._solved(owner, position.reshape(len(owner), -1), taken(peak.sites, owner))
            log_volume = np.linalg.slogdet(peak.root)[1][:, None] - np.log(n_nodes) - log_density
            log_weight = found.evidence.reshape(n_runs, n_nodes) + log_volume
            fit = Fit(self._cells, peak, position, log_weight, found, is_found & has_tails)
            fit.is_integrated[:] &= (fit.shares**2).sum(axis=1) < 5 / max(n_nodes, 12)
            fit.is_integrated[:] &= np.isfinite(log_weight).any(axis=1)
        return fit

    def evidence_near(
        self, run: NumpyArray, position: NumpyArray, sites: Sites, source: NumpyArray
    ) -> NumpyArray:
        """Under the sites at `source`, which is quick since it needs no pass over the rows."""
        return np.concatenate(
            [
                self._solve(run[part], position[part], taken(sites, source[part]), np.inf).evidence
                for part in self._parts(len(run))
            ]
        )

    def _parts(self, n_problems: int) -> list[slice]:
        size = max(_VALUES_AT_ONCE // self._cells.n_values, 1)
        return [slice(start, start + size) for start in range(0, n_problems, size)]

    def _solve(
        self, run: NumpyArray, position: NumpyArray, sites: Sites | None, tolerance: float
    ) -> Solution:
        return solve(self._cells, self._cells.problems(run, position), sites, tolerance, self._tick)

    def _solved(self, run: NumpyArray, position: NumpyArray, sites: Sites | None) -> Solution:
        return joined(
            [
                self._solve(run[part], position[part], sites and taken(sites, part), self._tolerance)
                for part in self._parts(len(run))
            ]
        )

    def _moved(self, position: NumpyArray, moves: NumpyArray) -> NumpyArray:
        """Runs by moves by coordinates."""
        moved = position[:, None].repeat(moves.shape[1], axis=1)
        moved[..., self._n_fixed :] += moves
        return moved

    def _around(self, peak: Peak, runs: NumpyArray, moves: NumpyArray) -> NumpyArray:
        assert peak.sites is not None
        position, owner = self._moved(peak.position[runs], moves), runs.repeat(moves.shape[1])
        found = self.evidence_near(owner, position.reshape(len(owner), -1), peak.sites, owner)
        return np.maximum(found.reshape(len(runs), -1), _FLOOR)

    def _climb(self, peak: Peak, longest: NumpyArray) -> NumpyArray:
        """In place, by differences over one deviation. It says for which runs it got there."""
        size, unit = self._size, np.eye(self._size)
        active, is_found = np.arange(len(peak.position)), np.zeros(len(peak.position), bool)
        peak.sites = self._solved(active, peak.position, peak.sites).sites
        is_far = size > _FEW_CROSSED  # Then the many probes of pairs wait until the peak is near.
        for _ in range(_MOST_CLIMBS):
            one, other = np.triu_indices(0 if is_far or size > _MOST_CROSSED else size, 1)
            probes = np.vstack([0 * unit[:1], unit, -unit, unit[one] + unit[other], -unit[one] - unit[other]])
            scale = peak.scale[active]
            values = self._around(peak, active, probes * scale[:, None])
            up, down, both, neither = np.split(
                values[:, 1:] - values[:, :1], np.cumsum([size, size, len(one)]), 1
            )
            bend = -(up + down)
            shrink = np.clip(bend, 0.1, 1e3) ** -0.5
            crossed = (
                -(both + neither + bend[:, one] + bend[:, other]) / 2 * shrink[:, one] * shrink[:, other]
            )
            curvature = np.tile(unit, (len(active), 1, 1))
            is_near = (bend[:, one] < 30) & (bend[:, other] < 30)
            curvature[:, one, other] = curvature[:, other, one] = np.where(is_near, crossed.clip(-1, 1), 0)
            strength, axes = np.linalg.eigh(curvature)
            root = (axes * np.maximum(strength, 0.05)[:, None] ** -0.5) @ axes.mT
            slope = (up - down) / 2 / np.maximum(bend, 0.1) / shrink
            root = (scale * shrink)[..., None] * root
            step = np.clip(np.matvec(root, np.vecmat(slope / (scale * shrink), root)), -longest, longest)
            moves = np.clip(_STRIDES[:, None] * step[:, None], -longest, longest)
            gains = self._around(peak, active, moves) - values[:, :1]
            gain = gains.max(axis=1)
            move = moves[np.arange(len(active)), gains.argmax(axis=1)] * (gain > 0)[:, None]
            is_done = (gain < 0.15) & ((bend > 0.4) & (bend < 2.5)).all(axis=1)
            is_done &= not is_far or size > _MOST_CROSSED
            is_far = is_far and bool(np.median(gain) > _NEAR_GAIN)
            peak.position[active, self._n_fixed :] += move
            # Half a correction stops a skewed peak's scale from cycling.
            peak.scale[active] = scale * np.where((bend > 0.1) & (bend < 10), shrink**0.7, shrink)
            peak.root[active], is_found[active] = root, is_done
            active = active[~is_done & (values[:, 0] > _FLOOR)]
            if not len(active):
                break
            put(
                peak.sites,
                active,
                self._solved(active, peak.position[active], taken(peak.sites, active)).sites,
            )
        return is_found

    def _profiles(self, peak: Peak) -> NumpyArray:
        """Runs by axes by the two sides by distances: the log evidence, less that at the peak."""
        assert peak.sites is not None
        n_runs = len(peak.position)
        top = self._around(peak, np.arange(n_runs), np.zeros((n_runs, 1, self._size)))[:, 0]
        profiles = np.full((n_runs, self._size, 2, len(_DISTANCES)), -np.inf)
        is_high = np.ones(profiles.shape[:-1], bool)
        for reach in [slice(0, 4), *(slice(at, at + 1) for at in range(4, len(_DISTANCES)))]:
            run, axis, side = np.nonzero(is_high)
            if not len(run):
                break
            moves = ((2 * side[:, None] - 1) * peak.root[run, :, axis])[:, None] * _DISTANCES[reach, None]
            profiles[run, axis, side, reach] = found = self._around(peak, run, moves) - top[run, None]
            is_high[run, axis, side] = found[:, -1] > -_NEGLIGIBLE
        return profiles


def fit_to_nothing(model: LatentGaussian) -> Fit:
    """The prior, whose peak is where other fits start."""
    cells, size = Cells(model, Rows(np.zeros(0, int), np.zeros(0), np.zeros(0)), 1), model.n_hyperparameters
    start = Peak(model.start[None], np.ones((1, size)), np.eye(size)[None])
    return Fitter(cells).fit(start, max(fewest_nodes(model), min(32, most_nodes(cells))))


def _spread(profiles: NumpyArray, n_nodes: int) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """Offsets as runs by nodes by axes, their log density, and whether each run's profiles fell away."""
    size, grid = profiles.shape[1], np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])
    has_tails = profiles[..., -1].max(axis=(1, 2)) < -_NEGLIGIBLE / 2
    logs = np.concatenate(
        [profiles[:, :, 0, ::-1], np.zeros((*profiles.shape[:2], 1)), profiles[:, :, 1]], -1
    )
    # A flatter density reaches further into the tails, at a cost that grows with the number of axes.
    logs = np.maximum(logs - logs.max(axis=-1, keepdims=True), -60) / (1 + 0.8 / size**0.5)
    rise = np.diff(logs)
    mass = np.exp(logs[..., :-1]) * scipy.special.exprel(rise) * np.diff(grid)
    total, passed = mass.sum(axis=-1, keepdims=True), mass.cumsum(axis=-1)
    level = _even_points(n_nodes, size).T * total
    at = (level[..., None] > passed[..., None, :]).sum(axis=-1)
    start, rise, mass, passed = (np.take_along_axis(own, at, -1) for own in (logs, rise, mass, passed))
    share = 1 - (passed - level) / mass
    along = np.where(abs(rise) < 1e-9, share, np.log1p(share * np.expm1(rise)) / rise)
    offsets, log_density = grid[at] + along * np.diff(grid)[at], start + rise * along - np.log(total)
    return offsets.mT, log_density.sum(axis=1), has_tails


@functools.cache
def _even_points(n_points: int, size: int) -> NumpyArray:
    """In the unit cube, one in each slice of each axis: the best Korobov lattice, or a Latin hypercube."""
    turn = np.arange(n_points)[:, None]
    if size > _MOST_CROSSED:
        half = np.random.default_rng(0).permuted(turn[: n_points // 2].repeat(size, axis=1), axis=0)
        half = np.where(np.random.default_rng(1).random(half.shape) < 0.5, half, n_points - 1 - half)
        return np.asarray((np.vstack([half, n_points - 1 - half]) + 0.5) / n_points)

    def lattice(base: int) -> NumpyArray:
        return (
            turn
            * list(itertools.accumulate([1] + [base] * (size - 1), lambda a, b: a * b % n_points))
            % n_points
        )

    def error(points: NumpyArray) -> float:
        return float((1 + 6 * ((points / n_points - 0.5) ** 2 - 1 / 12)).prod(axis=1).sum())

    shift = np.arange(size) * int(0.382 * n_points)
    return np.asarray(
        ((min(map(lattice, range(1, n_points, 2)), key=error) + shift) % n_points + 0.5) / n_points
    )
