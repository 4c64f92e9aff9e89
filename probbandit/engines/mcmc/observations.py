"""The two ways of keeping rewards: as sufficient statistics, or as distinct values with counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, blocks_of, grouping_order
from probbandit.families import Categories, Statistics

_BLOCK = 16
_CHUNKS = 32
_FORGOTTEN = 1e-6
_FEWEST_BLOCKS = 8
"""In a chunk. Each time the rows outgrow the chunks, these grow 16 times and NUTS is compiled again."""


@dataclass(frozen=True)
class Summarised:
    statistics: Statistics
    """By cell."""
    categories: Categories | None
    n_runs: int = 1
    as_data: Callable[[Statistics], Any] = lambda statistics: statistics

    def of_rows(self, n_cells: int, cell: Array, reward: Array, count: Array | None = None) -> Statistics:
        return Statistics.of_rows(n_cells, cell, reward, self.categories, count)

    def added(self, cell: Array, reward: Array, count: Array | None = None) -> Self:
        return self.merged(self.of_rows(len(self.statistics.count), cell, reward, count))

    def merged(self, batch: Statistics) -> Self:
        return replace(self, statistics=self.statistics.merged(batch))

    def discounted(self, kept: float) -> Self:
        return replace(self, statistics=self.statistics.discounted(kept))

    def held(self) -> Statistics:
        return self.statistics

    def repeated(self, n_runs: int) -> Self:
        statistics = jax.tree.map(lambda leaf: np.repeat(leaf, n_runs, axis=-1), self.statistics)
        return replace(self, statistics=statistics, n_runs=n_runs)

    def for_runs(self, runs: Array) -> Any:
        def runs_first(leaf: Array) -> Array:
            return np.moveaxis(leaf.reshape(*leaf.shape[:-1], -1, self.n_runs)[..., runs], -1, 0)

        return self.as_data(jax.tree.map(runs_first, self.statistics))


@dataclass(frozen=True)
class Rows:
    """Distinct pairs of cell and reward in order, and a chain of later additions.

    The density takes blocks of rewards that share an arm, so that it looks up each block's parameters once.
    """

    filler: Array
    """A reward that pads a run with none. Its count is 0, but its density must be finite."""
    cell: Array
    reward: Array
    count: Array
    n_runs: int = 1
    later: tuple[Any, Array, Array, Array] | None = None
    n_later: int = 0
    scale: float = 1.0
    """What every count is to be multiplied by, so that forgetting need not touch each."""

    def added(self, cell: Array, reward: Array, count: Array | None = None) -> Self:
        count = (np.ones(len(cell)) if count is None else count) / self.scale
        grown = replace(self, later=(self.later, cell, reward, count), n_later=self.n_later + len(cell))
        # Sorting only when the rows have doubled keeps the cost of a reward constant on average.
        return grown._sorted() if grown.n_later > max(len(self.cell), 64) else grown

    def _sorted(self) -> Self:
        parts, link = [(self.cell, self.reward, self.count)], self.later
        while link is not None:
            link, cell, reward, count = link
            parts.append((cell, reward, count))
        cell, reward, count = distinct(*map(np.concatenate, zip(*parts, strict=True)))
        kept = count * self.scale > _FORGOTTEN
        return replace(
            self,
            cell=cell[kept],
            reward=reward[kept],
            count=count[kept] * self.scale,
            later=None,
            n_later=0,
            scale=1.0,
        )

    def discounted(self, kept: float) -> Self:
        discounted = replace(self, scale=self.scale * kept)
        return discounted._sorted() if discounted.scale < _FORGOTTEN else discounted

    def held(self) -> tuple[Array, Array, Array]:
        own = self._sorted()
        return own.cell, own.reward, own.count

    def repeated(self, n_runs: int) -> Self:
        own = self._sorted()
        cell = (own.cell[:, None] * n_runs + np.arange(n_runs)).ravel()
        reward, count = np.repeat(own.reward, n_runs, axis=0), np.repeat(own.count, n_runs)
        return replace(own, cell=cell, reward=reward, count=count, n_runs=n_runs)._sorted()

    def for_runs(self, runs: Array) -> tuple[Array, Array, Array, Array]:
        """Arms, rewards and counts as runs by chunks by blocks, and how many chunks are in use."""
        own = self._sorted() if self.later or self.scale != 1 else self
        run_of_row = own.cell % self.n_runs
        rows_by_run = [np.flatnonzero(run_of_row == run) for run in runs]
        layouts = [blocks_of(own.cell[rows], _BLOCK) for rows in rows_by_run]
        needed = max(int(block.max(initial=0)) + 1 for block, _ in layouts)
        chunk = _FEWEST_BLOCKS
        while chunk * _CHUNKS < needed:
            chunk *= 16
        n_blocks = chunk * _CHUNKS
        arm, count = np.zeros((len(runs), n_blocks), int), np.zeros((len(runs), n_blocks, _BLOCK))
        reward = np.full(count.shape + self.filler.shape, self.filler)
        for run, (rows, (block, slot)) in enumerate(zip(rows_by_run, layouts, strict=True)):
            if len(rows):
                # Padding copies a real row, so that its density and gradient are finite.
                arm[run], reward[run] = own.cell[rows[0]] // self.n_runs, own.reward[rows[0]]
                arm[run, block], reward[run, block] = own.cell[rows] // self.n_runs, own.reward[rows, None]
                reward[run, block, slot], count[run, block, slot] = own.reward[rows], own.count[rows]
        arm, reward, count = (
            part.reshape(len(runs), _CHUNKS, chunk, *part.shape[2:]) for part in (arm, reward, count)
        )
        return arm, reward, count, np.full(len(runs), -(-needed // chunk))


def distinct(cell: Array, reward: Array, count: Array) -> tuple[Array, Array, Array]:
    """The distinct pairs of cell and reward in order, and the total count of each."""
    if reward.ndim > 1:  # Rows with a context are seldom equal.
        order = grouping_order(cell)
        return cell[order], reward[order], count[order]
    order = np.lexsort((reward, cell))
    cell, reward = cell[order], reward[order]
    first = np.flatnonzero((np.diff(cell, prepend=-1) != 0) | (np.diff(reward, prepend=np.nan) != 0))
    return cell[first], reward[first], np.add.reduceat(count[order], first) if len(first) else count
