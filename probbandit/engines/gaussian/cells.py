"""Rows laid out for a fit: by cell, so that a pass over them is matrix products.

A problem is one run's rows at one position. A cell's coefficients are what each of its predictors makes of a
row's 1 and its centred features, so they are linear in the weights.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import NumpyArray, blocks_of, grouping_order, members, record
from probbandit.engines.gaussian.design import best_width, design_for
from probbandit.engines.observations import equal_rows
from probbandit.logs import Rows
from probbandit.structure import LatentGaussian

_ROWS_AT_ONCE = 8192
"""So that working arrays stay in the processor's cache."""
_FEW_VALUES = 4096


@record
class Problems:
    run: NumpyArray
    local: NumpyArray
    """As its `CellDesign` has it."""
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
        arm, rows_of_cells = arm[order[first]], packed[order[first]]
        index = predictors.terms(model.start[None], arm[None], rows_of_cells[None], self._has_slopes)[0][0]
        self.design = design = design_for(model.blocks, index, self.n_coefficients)
        self._arm, self._rows, self.n_cells = (
            arm[design.source],
            rows_of_cells[design.source],
            len(design.source),
        )
        cell = design.place[cell]
        linear = packed[:, predictors.linear if self._has_slopes else predictors.linear[:0]]
        self._place_rows(run * self.n_cells + cell, linear, count)

    def _place_rows(self, pair: NumpyArray, linear: NumpyArray, count: NumpyArray) -> None:
        order, sizes = grouping_order(pair), np.bincount(pair, minlength=self.n_runs * self.n_cells)
        width = best_width(sizes, 2 + self.n_coefficients)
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
        of_cell = (
            len(self.model.terms) * self.n_coefficients * (self.design.n_loadings + self.n_coefficients) + 8
        )
        return (
            self.n_cells * of_cell
            + len(self.design.active) * blocks.n_own * blocks.n_local
            + (blocks.n_shared + 1) ** 2
        )

    def n_rows_in(self, is_picked: NumpyArray) -> int:
        """With padding, for a mask of one run's cells."""
        return int(self._n_tiles[is_picked].sum()) * self._width

    def problems(self, run: NumpyArray, position: NumpyArray) -> Problems:
        *terms, knowns = self.model.likelihood.terms(
            position, self._arm[None], self._rows[None], self._has_slopes
        )
        local = self.design.local(*terms)
        if self.n_coefficients > 1:
            local[..., 0, :] += np.vecmat(self._centre[:, None], local)
        return Problems(run, local, knowns)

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
