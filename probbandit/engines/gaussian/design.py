"""Between the weights and each cell's coefficients, in two ways: as dense products, or entry by entry.

A design's `local` array is problems by cells by predictors by coefficients, and then by loadings on some
weights and last on the number 1. Its Gaussians hold only the blocks that some cell reads.
"""

from abc import ABC, abstractmethod

import numpy as np

from probbandit.arrays import NumpyArray, blocks_of, grouping_order
from probbandit.engines.gaussian.gaussians import Gaussians, loadings
from probbandit.structure.blocks import Blocks


class CellDesign(ABC):
    n_loadings: int

    def __init__(self, blocks: Blocks, index: NumpyArray, width: int) -> None:
        """`index` is cells by predictors by the weights that each reads. Cells are grouped by block."""
        self._blocks = blocks
        self.active, block = np.unique(blocks.block_of(index.reshape(len(index), -1)), return_inverse=True)
        order = grouping_order(block)
        group, slot = blocks_of(block[order], width)
        self.source = order[slot == 0].repeat(width)
        """The cell in each place. Some are there again, as padding."""
        self.source[group * width + slot] = order
        self.place = (group * width + slot)[order.argsort()]
        self.block, self._of_group = block[self.source], block[order[slot == 0]]
        """Among the active ones."""
        self._first_group = np.flatnonzero(np.diff(self._of_group, prepend=-1))

    @abstractmethod
    def local(self, index: NumpyArray, coefficient: NumpyArray) -> NumpyArray:
        """From the terms of `Predictors`."""

    @abstractmethod
    def _precision(self, local: NumpyArray, weighted: NumpyArray) -> tuple[NumpyArray, NumpyArray]: ...

    @abstractmethod
    def marginals(self, local: NumpyArray, gaussians: Gaussians) -> tuple[NumpyArray, NumpyArray]:
        """The mean and covariance of each predictor's coefficients."""

    @abstractmethod
    def coefficients(self, local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> NumpyArray:
        """Under what `Gaussians.draw` gives, with the draws last."""

    def solve(self, local: NumpyArray, gram: NumpyArray, pull: NumpyArray) -> tuple[Gaussians, NumpyArray]:
        """As `Gaussians.given`, for a log likelihood of `pull @ c - c @ gram @ c / 2` in the coefficients."""
        weighted = gram * local if gram.shape[-1] == 1 else gram @ local
        weighted[..., -1] -= pull
        return Gaussians.given(*self._precision(local, weighted))

    def sum_by_block(self, by_cell: NumpyArray) -> NumpyArray:
        grouped = by_cell.reshape(len(by_cell), len(self._of_group), -1, *by_cell.shape[2:])
        return self._by_block(grouped.sum(axis=2))

    def _by_block(self, by_group: NumpyArray) -> NumpyArray:
        if len(self._of_group) == len(self.active):
            return by_group
        return np.add.reduceat(by_group, self._first_group, axis=1)


def design_for(blocks: Blocks, index: NumpyArray, n_coefficients: int) -> CellDesign:
    """The quicker one. An entry that is looked up costs about what a hundred do in a matrix product."""
    if 200 * index.shape[2] ** 2 < n_coefficients * blocks.n_local * (blocks.n_local + 100):
        return _Sparse(blocks, index)
    sizes = np.bincount(blocks.block_of(index.reshape(len(index), -1)))
    return _Dense(blocks, index, best_width(sizes, blocks.n_own / (index.shape[1] * n_coefficients)))


def best_width(sizes: NumpyArray, overhead: float) -> int:
    """For cutting groups into tiles that cost as much as this many members, on top of their own."""
    widths = sorted({*(1 << power for power in range(11)), min(int(sizes.max()), 1024)})
    return min(widths, key=lambda width: (-(-sizes // width)).sum() * (width + overhead))


class _Dense(CellDesign):
    """The loadings are local vectors."""

    def __init__(self, blocks: Blocks, index: NumpyArray, width: int) -> None:
        super().__init__(blocks, index, width)
        self.n_loadings = blocks.n_local

    def local(self, index: NumpyArray, coefficient: NumpyArray) -> NumpyArray:
        return self._blocks.local_vectors(index, coefficient)

    def _precision(self, local: NumpyArray, weighted: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        n_own, flat = self._blocks.n_own, (len(local), -1, self.n_loadings)
        of_own = self._by_block(self._grouped(local)[..., :n_own].mT @ self._grouped(weighted))
        return of_own, local.reshape(flat)[..., n_own:-1].mT @ weighted.reshape(flat)[..., n_own:]

    def marginals(self, local: NumpyArray, gaussians: Gaussians) -> tuple[NumpyArray, NumpyArray]:
        found = loadings(self._grouped(local), self._by_group(gaussians.own), gaussians.shared)
        own, shared = (part.reshape(*local.shape[:-1], part.shape[-1]) for part in found)
        return shared[..., -1].copy(), _inner(own, own) + _inner(shared[..., :-1], shared[..., :-1])

    def coefficients(self, local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> NumpyArray:
        n_own, grouped = self._blocks.n_own, self._grouped(local)
        found = grouped[..., :n_own] @ self._by_group(own) + grouped[..., n_own:] @ shared[:, None]
        return found.reshape(*local.shape[:-1], -1)

    def _grouped(self, local: NumpyArray) -> NumpyArray:
        return local.reshape(len(local), len(self._of_group), -1, self.n_loadings)

    def _by_group(self, by_block: NumpyArray) -> NumpyArray:
        return by_block if len(self._of_group) == len(self.active) else by_block[:, self._of_group]


class _Sparse(CellDesign):
    """The loadings are the terms themselves, for rows that read few of many shared weights.

    A matrix over the weights is a row for each weight of each block and then each shared one, over a local
    vector. So a shared weight's row leaves its entries with the blocks to theirs.
    """

    def __init__(self, blocks: Blocks, index: NumpyArray) -> None:
        super().__init__(blocks, index, 1)
        place, self.n_loadings = blocks.place[index[self.source]], index.shape[2]
        self._n_own_rows = len(self.active) * blocks.n_own
        first = np.where(place < blocks.n_own, self.block[:, None, None], len(self.active) - 1)
        self._row = first * blocks.n_own + place
        self._entry = self._row[..., None] * blocks.n_local + place[..., None, :]
        self._upper = np.where(place[..., None] <= place[..., None, :], self._entry, self._entry.mT)

    def local(self, index: NumpyArray, coefficient: NumpyArray) -> NumpyArray:
        return coefficient.copy()

    def _precision(self, local: NumpyArray, weighted: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        blocks = self._blocks
        size = (self._n_own_rows + blocks.n_shared + 1) * blocks.n_local
        entries = self._entry.ravel() + size * np.arange(len(local))[:, None]
        products = local.mT * weighted if local.shape[-2] == 1 else local.mT @ weighted
        matrix = np.bincount(entries.ravel(), products.ravel(), size * len(local)).reshape(
            len(local), -1, blocks.n_local
        )
        of_own = matrix[:, : self._n_own_rows].reshape(
            len(local), len(self.active), blocks.n_own, blocks.n_local
        )
        return of_own, matrix[:, self._n_own_rows : -1, blocks.n_own :]

    def marginals(self, local: NumpyArray, gaussians: Gaussians) -> tuple[NumpyArray, NumpyArray]:
        mean, covariance = gaussians.moments()
        between = covariance.reshape(len(local), -1)[:, self._upper]
        return np.einsum("qcpdt,qcpt->qcpd", local, mean[:, self._row]), _inner(local @ between, local)

    def coefficients(self, local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> NumpyArray:
        every = np.concatenate([own.reshape(len(own), self._n_own_rows, shared.shape[-1]), shared], axis=1)
        return local @ every[:, self._row]


def _inner(one: NumpyArray, other: NumpyArray) -> NumpyArray:
    return np.vecdot(one, other)[..., None] if one.shape[-2] == 1 else one @ other.mT
