"""Sorting a model's weights into a few that any row may read, and blocks of which a row reads one."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import ModelError


class CrossesBlocks(ModelError):
    """A row reads two blocks, which none of those that they were chosen on did."""


@dataclass(frozen=True)
class Blocks:
    """A local vector is one block's weights, then the shared ones, and then the number 1."""

    n_blocks: int
    n_own: int
    n_shared: int
    block: NumpyArray
    """Of the number 1 and then of each weight; -1 for those that are shared."""
    place: NumpyArray
    """Of the same, in a local vector."""

    @classmethod
    def of(cls, shapes: Mapping[str, tuple[int, ...]], index: NumpyArray) -> Self:
        """The smallest that suit some rows, where `index` is rows by the weights that each reads.

        They only save work, since `block_of` checks every row.
        """
        sizes = {site: math.prod(shape) for site, shape in shapes.items()}
        starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=1), strict=False))
        axes = {site: _pinned_axes(shape, index - starts[site]) for site, shape in shapes.items()}

        def counts(keys: tuple[tuple[int, bytes], ...]) -> tuple[int, int, int]:
            n_blocks = math.prod(length for length, _ in keys)
            n_own = sum(sizes[site] for site in sizes if keys and axes[site].keys() >= set(keys))
            return n_blocks, n_own // n_blocks, sum(sizes.values()) - n_own

        options = (
            keys
            for own in axes.values()
            for size in range(len(own) + 1)
            for keys in itertools.combinations(own, size)
        )
        keys = min(options, key=lambda keys: _n_values(*counts(keys)))
        n_blocks, n_own, n_shared = counts(keys)
        block = np.full(1 + sum(sizes.values()), -1)
        for site, shape in shapes.items():
            if keys and axes[site].keys() >= set(keys):
                grid, lengths = np.indices(shape), [length for length, _ in keys]
                own = np.ravel_multi_index([grid[axes[site][key]] for key in keys], lengths)
                block[starts[site] : starts[site] + sizes[site]] = own.ravel()
        order, place = 1 + block[1:].argsort(kind="stable"), np.full(len(block), n_own + n_shared)
        place[order] = np.append(n_own + np.arange(n_shared), np.tile(np.arange(n_own), n_blocks))
        return cls(n_blocks, n_own, n_shared, block, place)

    @property
    def n_local(self) -> int:
        return self.n_own + self.n_shared + 1

    @property
    def n_weights(self) -> int:
        return len(self.block) - 1

    @property
    def n_values(self) -> int:
        """That a Gaussian over the weights holds."""
        return _n_values(self.n_blocks, self.n_own, self.n_shared)

    def block_of(self, index: NumpyArray) -> NumpyArray:
        """From the weights that each row reads, on the last axis."""
        found = self.block[index]
        block = found.max(axis=-1, initial=0)
        if ((found >= 0) & (found != block[..., None])).any():
            raise CrossesBlocks("A few rows read weights that all the others keep apart.")
        return block

    def local_vectors(self, index: NumpyArray, coefficient: NumpyArray) -> NumpyArray:
        """From terms on the last axis. The coefficients have one more axis before that."""
        shape, size = coefficient.shape[:-1], coefficient[..., 0].size
        places = (np.arange(size) * self.n_local).reshape(*shape, 1) + self.place[index][..., None, :]
        return np.bincount(places.ravel(), coefficient.ravel(), size * self.n_local).reshape(
            *shape, self.n_local
        )

    def in_order(self, own: NumpyArray, shared: NumpyArray) -> NumpyArray:
        """Weights by draws, from blocks by their weights by draws and the shared weights by draws."""
        both = np.concatenate([own.reshape(self.n_blocks * self.n_own, shared.shape[-1]), shared])
        is_shared, place = self.block[1:] < 0, self.place[1:]
        return both[np.where(is_shared, self.n_blocks - 1, self.block[1:]) * self.n_own + place]


def _n_values(n_blocks: int, n_own: int, n_shared: int) -> int:
    return n_blocks * n_own * (n_own + n_shared + 1) + (n_shared + 1) ** 2


def _pinned_axes(shape: tuple[int, ...], index: NumpyArray) -> dict[tuple[int, bytes], int]:
    """A site's axes along which each row reads one place, by their lengths and those places."""
    is_read, found = (index >= 0) & (index < math.prod(shape)), {}
    shape = shape if is_read.any() else ()
    for axis, along in enumerate(np.unravel_index(np.where(is_read, index, 0), shape) if shape else ()):
        place = along.max(axis=1, initial=-1, where=is_read)
        if (~is_read | (along == place[:, None])).all() and np.ptp(place):
            found[shape[axis], place.tobytes()] = axis
    return found
