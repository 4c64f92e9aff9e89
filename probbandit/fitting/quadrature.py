"""Integrating latents out of many log densities at once.

A `Batched` function takes units' indices, which may repeat, and a point for each. Each row of its result
is a log density, then a mean reward to carry along, then the log density's gradient.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax
lazy from scipy.stats import qmc

from probbandit.arrays import NumpyArray, members
from probbandit.fitting.newton import fit_gaussians

type Batched = Callable[[NumpyArray, NumpyArray], NumpyArray]
GRADIENT = slice(2, None)

_START = 0.37
"""Not 0, where the gradients of some of NumPyro's densities are wrong."""
_CELLS_AT_ONCE = 2_000_000
_POINTS_AN_AXIS = {1: (7, 14, 120), 2: (5, 8, 16), 3: (3, 5, 8)}
"""By dimension, and then by fineness. Nested integrals start at the coarsest."""


@dataclass(frozen=True)
class Rule:
    """Nodes for a standard Normal, with weights that integrate a density near to it."""

    nodes: NumpyArray
    log_weights: NumpyArray
    effective_size: float
    """How many equal weights would be as even, on a Normal density."""
    name: str

    @classmethod
    def of(cls, size: int, fineness: int) -> Self:
        if size in _POINTS_AN_AXIS:
            name = "adaptive Gauss-Hermite quadrature"
            points, shares = np.polynomial.hermite_e.hermegauss(_POINTS_AN_AXIS[size][fineness])
            grid = np.array(list(itertools.product(range(len(points)), repeat=size)))
            nodes, weights = points[grid], shares[grid].prod(axis=1)
        else:
            name = "importance sampling from the Laplace approximation"
            n_pairs = max(64, 1 << (2 * size).bit_length()) * 4**fineness // 2
            half = qmc.MultivariateNormalQMC(np.zeros(size), seed=np.random.default_rng(0)).random(n_pairs)
            half = np.linalg.solve(np.linalg.cholesky(half.T @ half / n_pairs), half.T).T
            nodes, weights = np.vstack([half, -half]), np.ones(2 * n_pairs)
        radii = (nodes**2).sum(axis=1)
        log_weights = np.log(weights / weights.sum()) + (radii + size * np.log(2 * np.pi)) / 2
        # The middle comes last, and so is what an inner integral remembers.
        order = np.argsort(-radii)
        return cls(nodes[order], log_weights[order], weights.sum() ** 2 / (weights**2).sum(), name)


def summed(function: Batched, sizes: NumpyArray) -> Batched:
    """The sum over each group of consecutive units."""
    if (sizes == 1).all():
        return function

    def by_group(groups: NumpyArray, points: NumpyArray) -> NumpyArray:
        slab = sizes[groups].cumsum() * (points.shape[1] + 2) // _CELLS_AT_ONCE
        totals = []
        for part in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(slab)) + 1):
            units, owner, starts = members(sizes, groups[part])
            totals.append(np.add.reduceat(function(units, points[part[owner]]), starts))
        return np.concatenate(totals)

    return by_group


class Integral:
    """A `Batched` function with its last coordinates integrated out, about each unit's own peak."""

    def __init__(self, function: Batched, n_units: int, bounded: NumpyArray, nested: bool) -> None:
        self._function, self._bounded, self._size = function, bounded, len(bounded)
        self._fineness = 0 if nested else 1
        self.rule = Rule.of(self._size, self._fineness)
        self._centre = np.full((n_units, self._size), _START)
        self._cov_factor = np.tile(np.eye(self._size), (n_units, 1, 1))
        self.roughness = np.zeros(n_units)
        """The rule's mean square error on identities that hold for any density, at each unit's last use."""

    def refine(self) -> bool:
        """Take a finer rule if this one is not accurate, and say whether it did."""
        if self.roughness.mean() < 1e-3:
            return False
        self._fineness += 1
        self.rule = Rule.of(self._size, self._fineness)
        return True

    def __call__(self, units: NumpyArray, points: NumpyArray) -> NumpyArray:
        at_once = max(_CELLS_AT_ONCE // (len(self.rule.nodes) * (points.shape[1] + 3 * self._size)), 1)
        parts = [slice(start, start + at_once) for start in range(0, len(units), at_once)]
        return np.concatenate([self._integrate(units[part], points[part]) for part in parts])

    def posterior(self, units: NumpyArray, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """Whole points as units by nodes by coordinates, and the nodes' weights."""
        whole, _, weights, _, _ = self._at_nodes(units, points)
        return whole, weights

    def _integrate(self, units: NumpyArray, points: NumpyArray) -> NumpyArray:
        _, results, weights, log_integral, cov_factor = self._at_nodes(units, points)
        results = np.where((weights > 1e-12)[..., None], results, 0)
        carried, slope = results[..., 1 : -self._size], results[..., -self._size :] @ cov_factor
        # By Fisher's identity the gradient is a posterior mean. By Stein's, these have a mean of zero, so
        # regressing on them takes out most of the rule's error.
        controls = np.concatenate([slope, slope * self.rule.nodes + 1], axis=-1)
        offset = weights[:, None] @ controls
        is_even = self.rule.effective_size * np.vecdot(weights, weights) < 20
        self.roughness[units] = np.where(is_even, (offset**2).mean(axis=(1, 2)), np.inf)
        centred = np.nan_to_num(controls - offset)
        weighted = (centred * weights[..., None]).mT
        gram = weighted @ centred
        gram += (1e-9 * np.einsum("nii->ni", gram) + 1e-12)[..., None] * np.eye(2 * self._size)
        corrected = weights[:, None] - np.linalg.solve(gram, offset.mT).mT @ weighted
        return np.column_stack([log_integral, (corrected @ carried)[:, 0]])

    def _at_nodes(
        self, units: NumpyArray, points: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        centre, cov_factor = self._peaks(units, points)
        n_nodes = len(self.rule.nodes)
        latents = centre[:, None] + self.rule.nodes @ cov_factor.mT
        whole = np.concatenate([np.repeat(points[:, None], n_nodes, axis=1), latents], axis=-1)
        results = self._function(np.repeat(units, n_nodes), whole.reshape(-1, whole.shape[-1]))
        results = results.reshape(len(units), n_nodes, -1)
        terms = np.where(np.isfinite(results[..., 0]), results[..., 0], -np.inf) + self.rule.log_weights
        top = terms.max(axis=1)
        weights = np.exp(terms - top[:, None])
        total = weights.sum(axis=1)
        weights /= total[:, None]
        return whole, results, weights, top + np.log(total) + np.linalg.slogdet(cov_factor)[1], cov_factor

    def _peaks(self, units: NumpyArray, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """The search starts where it last ended. Where it fails the centre is NaN."""

        def search(
            among: NumpyArray, centre: NumpyArray, cov_factor: NumpyArray
        ) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
            def objective(which: NumpyArray, latents: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
                results = self._function(units[among[which]], np.hstack([points[among[which]], latents]))
                return results[:, 0], results[:, -self._size :]

            return fit_gaussians(objective, centre, cov_factor, self._bounded)

        last = self._centre[units], self._cov_factor[units]
        centre, cov_factor, found = search(np.arange(len(units)), *last)
        if len(lost := np.flatnonzero(~found & (self._centre[units] != _START).any(axis=1))):
            fresh = np.full((len(lost), self._size), _START), np.tile(np.eye(self._size), (len(lost), 1, 1))
            centre[lost], cov_factor[lost], found[lost] = search(lost, *fresh)
        self._centre[units[found]], self._cov_factor[units[found]] = centre[found], cov_factor[found]
        return np.where(found[:, None], centre, np.nan), cov_factor


class Sum:
    """A `Batched` function with its last coordinates, which are discrete, summed out."""

    def __init__(self, function: Batched, states: NumpyArray) -> None:
        self._function, self._states = function, states

    def __call__(self, units: NumpyArray, points: NumpyArray) -> NumpyArray:
        _, results, weights = self._at_states(units, points)
        wanted = results[..., : 2 + points.shape[1]]
        terms = np.where(weights > 0, wanted, 0)
        total = (weights * terms).sum(axis=1)
        return np.column_stack([logsumexp(results[..., 0], axis=1), total[:, 1:]])

    def posterior(self, units: NumpyArray, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """As an `Integral`'s."""
        whole, _, weights = self._at_states(units, points)
        return whole, weights[..., 0]

    def _at_states(self, units: NumpyArray, points: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        whole = [np.hstack([points, np.tile(state, (len(points), 1))]) for state in self._states]
        results = np.stack([self._function(units, each) for each in whole], axis=1)
        return np.stack(whole, axis=1), results, softmax(results[..., :1], axis=1)
