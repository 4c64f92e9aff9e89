"""Rows laid out for a fit: by cell, so that a pass over them is matrix products, and the cells by block.

A problem is one run's rows at one position. A cell's coefficients are what each of its predictors makes of a
row's 1 and its centred features, so they are linear in the weights.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import NumpyArray, blocks_of, grouping_order, members
from probbandit.engines.gaussian.gaussians import Gaussians, loadings
from probbandit.engines.observations import equal_rows
from probbandit.logs import Rows
from probbandit.structure import LatentGaussian

_ROWS_AT_ONCE = 8192
"""So that working arrays stay in the processor's cache."""
_FEW_VALUES = 4096


@dataclass(frozen=True)
class Problems:
    run: NumpyArray
    local: NumpyArray
    """By cells by predictors by coefficients by a local vector."""
    knowns: NumpyArray
    """By cells by a row's 1 and linear columns by the known values."""


@dataclass(frozen=True)
class Piece:
    """Tiles of rows. Each is of one pair of a problem and a cell, and padded with rows that count for 0."""

    tile: NumpyArray
    pair: NumpyArray
    count: NumpyArray
    features: NumpyArray
    knowns: NumpyArray
    """The known values by tiles by rows."""

    def add(self, totals: NumpyArray, by_tile: NumpyArray) -> None:
        first = np.flatnonzero(np.diff(self.pair, prepend=-1))
        totals[self.pair[first]] += by_tile if len(first) == len(by_tile) else np.add.reduceat(by_tile, first)


class Cells:
    def __init__(self, model: LatentGaussian, rows: Rows, n_runs: int) -> None:
        self.model, self.n_runs, self.n_rows = model, n_runs, len(rows.arm)
        predictors, packed, count = model.likelihood, model.packed(rows), np.asarray(rows.count)
        arm, run = np.divmod(rows.arm, n_runs)
        if not len(arm):  # One that counts for nothing gives the prior.
            packed, count = model.before_rewards(model.bound.made_up(1)), np.zeros(1)
            arm = run = np.zeros(1, int)
        self.some_rows = packed[:: max(len(packed) // _FEW_VALUES, 1)].copy()
        order, first = equal_rows(arm, packed[:, predictors.keys])
        self._has_slopes = n_runs > 1 or len(first) * (1 + predictors.n_features) <= max(
            len(arm), _FEW_VALUES
        )
        first = first if self._has_slopes else np.arange(len(arm))
        cell = np.empty(len(arm), int)
        cell[order] = np.repeat(np.arange(len(first)), np.diff(first, append=len(arm)))
        self.n_coefficients = 1 + predictors.n_features * self._has_slopes
        cell = self._place_cells(arm[order[first]], packed[order[first]])[cell]
        linear = packed[:, predictors.linear if self._has_slopes else predictors.linear[:0]]
        self._place_rows(run * self.n_cells + cell, linear, count)

    def _place_cells(self, arm: NumpyArray, rows: NumpyArray) -> NumpyArray:
        """In groups of one width, each of one block. It gives each cell's place."""
        model = self.model
        index = model.likelihood.terms(model.start[None], arm[None], rows[None], self._has_slopes)[0]
        self.active, block = np.unique(
            model.blocks.block_of(index.reshape(len(arm), -1)), return_inverse=True
        )
        """The blocks that some row reads. A fit's Gaussians hold only these."""
        order, self._n_vectors = grouping_order(block), model.likelihood.n_predictors * self.n_coefficients
        width = _best_width(np.bincount(block), model.blocks.n_own / self._n_vectors)
        group, slot = blocks_of(block[order], width)
        source = order[slot == 0].repeat(width)
        source[group * width + slot] = order
        self._arm, self._rows, self.n_cells = arm[source], rows[source], len(source)
        self._block = block[order[slot == 0]]
        self.block = self._block.repeat(width)
        """Each cell's, among the active ones."""
        self._first_group = np.flatnonzero(np.diff(self._block, prepend=-1))
        return (group * width + slot)[order.argsort()]

    def _place_rows(self, pair: NumpyArray, linear: NumpyArray, count: NumpyArray) -> None:
        order, sizes = grouping_order(pair), np.bincount(pair, minlength=self.n_runs * self.n_cells)
        width = _best_width(sizes, 2 + self.n_coefficients)
        tile, slot = blocks_of(pair[order], width)
        source, self._n_tiles = order[slot == 0, None].repeat(width, axis=1), -(-sizes // width)
        source[tile, slot] = order
        self._columns = np.ones((*source.shape, 1 + linear.shape[1]))
        self._columns[..., 1:], self._count = linear[source], np.zeros(source.shape)
        self._width = width
        self._count[tile, slot] = count[order]
        self.source = source
        """The row in each place of each tile."""
        owner = pair[source[:, 0]]
        sums = np.zeros((len(sizes), self._columns.shape[-1]))
        np.add.at(sums, owner, np.vecmat(self._count, self._columns))
        self.sums = sums.reshape(self.n_runs, self.n_cells, -1)
        """Of each pair's 1s and linear columns."""
        # Centring keeps the digits of features that are far from 0.
        total = self.sums.sum(axis=0)[:, : self.n_coefficients]
        self._centre = total / (total[:, :1] + (total[:, :1] == 0))
        self._centre[:, 0] = 0
        self._features = self._columns[..., : self.n_coefficients] - self._centre[owner % self.n_cells, None]
        gram = np.zeros((len(sizes), self.n_coefficients, self.n_coefficients))
        np.add.at(gram, owner, (self._features * self._count[..., None]).mT @ self._features)
        self.gram = gram.reshape(self.n_runs, self.n_cells, 1, *gram.shape[1:])

    @functools.cached_property
    def n_values(self) -> int:
        """That a problem takes to hold."""
        blocks = self.model.blocks
        of_cells = self.n_cells * (self._n_vectors * (blocks.n_local + self.n_coefficients) + 8)
        return of_cells + len(self.active) * blocks.n_own * blocks.n_local + (blocks.n_shared + 1) ** 2

    def n_rows_in(self, is_picked: NumpyArray) -> int:
        """With padding, for a mask of one run's cells."""
        return int(self._n_tiles[is_picked].sum()) * self._width

    def problems(self, run: NumpyArray, position: NumpyArray) -> Problems:
        model = self.model
        table = model.likelihood.table(
            model.blocks, position, self._arm[None], self._rows[None], self._has_slopes
        )
        if self.n_coefficients > 1:
            table.local[..., 0, :] += np.vecmat(self._centre[:, None], table.local)
        return Problems(run, table.local, table.knowns)

    def pieces(
        self, problems: Problems, problem: NumpyArray, cell: NumpyArray, cost: int = 1
    ) -> Iterator[Piece]:
        """The rows of these pairs, fewer at a time if each will `cost` several values."""
        tiles, pairs, _ = members(self._n_tiles, problems.run[problem] * self.n_cells + cell)
        size = max(_ROWS_AT_ONCE // (self._width * cost), 1)
        for start in range(0, len(tiles), size):
            tile, pair = tiles[start : start + size], pairs[start : start + size]
            is_run = tile[-1] - tile[0] == len(tile) - 1 and (np.diff(tile) == 1).all()
            at = slice(tile[0], tile[-1] + 1) if is_run else tile
            knowns = problems.knowns[problem[pair], cell[pair]].mT @ self._columns[at].mT
            yield Piece(tile, pair, self._count[at], self._features[at], knowns.swapaxes(0, 1))

    def solve(self, local: NumpyArray, gram: NumpyArray, pull: NumpyArray) -> tuple[Gaussians, NumpyArray]:
        """As `Gaussians.given`, for a log likelihood of `pull @ c - c @ gram @ c / 2` in the coefficients."""
        n_own, weighted = self.model.blocks.n_own, gram @ local
        weighted[..., -1] -= pull
        of_own = self._grouped(local)[..., :n_own].mT @ self._grouped(weighted)
        flat = len(local), -1, local.shape[-1]
        of_shared = local.reshape(flat)[..., n_own:-1].mT @ weighted.reshape(flat)[..., n_own:]
        return Gaussians.given(self._by_block(of_own), of_shared)

    def marginals(self, local: NumpyArray, gaussians: Gaussians) -> tuple[NumpyArray, NumpyArray]:
        """The mean and covariance of each predictor's coefficients."""
        found = loadings(self._grouped(local), self._by_group(gaussians.own), gaussians.shared)
        own, shared = (part.reshape(*local.shape[:-1], part.shape[-1]) for part in found)
        return shared[..., -1].copy(), _outer(own) + _outer(shared[..., :-1])

    def coefficients(self, local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> NumpyArray:
        """Under what `Gaussians.draw` gives, with the draws last."""
        n_own, grouped = own.shape[-2], self._grouped(local)
        found = grouped[..., :n_own] @ self._by_group(own) + grouped[..., n_own:] @ shared[:, None]
        return found.reshape(*local.shape[:-1], -1)

    def sum_by_block(self, by_cell: NumpyArray) -> NumpyArray:
        grouped = by_cell.reshape(len(by_cell), len(self._block), -1, *by_cell.shape[2:])
        return self._by_block(grouped.sum(axis=2))

    def _grouped(self, local: NumpyArray) -> NumpyArray:
        return local.reshape(len(local), len(self._block), -1, local.shape[-1])

    def _by_group(self, by_block: NumpyArray) -> NumpyArray:
        return by_block if len(self._block) == len(self.active) else by_block[:, self._block]

    def _by_block(self, by_group: NumpyArray) -> NumpyArray:
        if len(self._block) == len(self.active):
            return by_group
        return np.add.reduceat(by_group, self._first_group, axis=1)


def _outer(vectors: NumpyArray) -> NumpyArray:
    return np.vecdot(vectors, vectors)[..., None] if vectors.shape[-2] == 1 else vectors @ vectors.mT


def _best_width(sizes: NumpyArray, overhead: float) -> int:
    """For tiles that cost as much as this many members, on top of their own."""
    widths = sorted({*(1 << power for power in range(11)), min(int(sizes.max()), 1024)})
    return min(widths, key=lambda width: (-(-sizes // width)).sum() * (width + overhead))
