"""Gaussians over weights that fall into blocks around some shared ones: solving, drawing and updating them.

With standard normal `e` and `d`, the shared weights are `[s, 1] = shared @ [e, 1]` and a block's are
`own @ [d, s, 1]`. So blocks are independent given the shared weights, which one more row leaves true.
"""

from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot, dger

from probbandit.arrays import NumpyArray, record
from probbandit.structure.blocks import Blocks

_MANY_BLOCKS = 32
_SMALL, _MANY = 12, 10
"""The size of a matrix, and how many there are for each of its rows."""
_JITTER = 1e-14
"""Of a precision's diagonal. It is about the error that rounding leaves there."""


@record
class Gaussians:
    """One for each problem, on the first axis."""

    own: NumpyArray
    shared: NumpyArray

    @classmethod
    def standard(cls, blocks: Blocks, n_problems: int) -> Self:
        own = np.tile(np.eye(blocks.n_own, blocks.n_local), (n_problems, blocks.n_blocks, 1, 1))
        if blocks.n_blocks > _MANY_BLOCKS:  # A decision among them all is then one matrix product.
            own = np.ascontiguousarray(own.swapaxes(1, 2)).swapaxes(1, 2)
        return cls(own, np.tile(np.eye(blocks.n_shared + 1), (n_problems, 1, 1)))

    @classmethod
    def given(cls, of_own: NumpyArray, of_shared: NumpyArray) -> tuple[Self, NumpyArray]:
        """Standard normal weights times a Gaussian likelihood; and their divergence from that prior.

        The likelihood's log has the slope `-of_own @ local` in a block's weights. In the shared ones it has
        `-of_shared @ [s, 1]`, where every block's are 0.
        """
        (n_problems, n_blocks, n_own, _), n_shared = of_own.shape, of_shared.shape[1]
        inverse, log_det = _inverse_factor(of_own[..., :n_own], of_own[..., :n_own])
        coupling = inverse @ of_own[..., n_own:]
        stacked = coupling.reshape(n_problems, n_blocks * n_own, n_shared + 1)
        left = of_shared - stacked[..., :-1].mT @ stacked
        root, of_root = _inverse_factor(left[..., :-1], of_shared[..., :-1])
        shared = np.zeros((n_problems, n_shared + 1, n_shared + 1))
        shared[:, :-1, :-1], shared[:, :-1, -1:], shared[:, -1, -1] = (
            root.mT,
            -root.mT @ (root @ left[..., -1:]),
            1,
        )
        slopes = -(inverse.mT @ coupling)
        squares = _squares(inverse) + _squares(slopes.reshape(stacked.shape) @ shared) + _squares(shared) - 1
        divergence = (squares - n_blocks * n_own - n_shared) / 2 + log_det + of_root
        return cls(np.concatenate([inverse.mT, slopes], axis=-1), shared), divergence

    def moments(self) -> tuple[NumpyArray, NumpyArray]:
        """For each weight of each block, each shared one and the 1: its mean, and its covariance with a local
        vector. A shared weight's with a block's is left at 0."""
        (n_problems, n_blocks, n_own, n_local), root = self.own.shape, self.shared[..., :-1]
        through = self.own[..., n_own:].reshape(n_problems, n_blocks * n_own, n_local - n_own) @ self.shared
        both = np.concatenate([through, self.shared], axis=1)
        covariance = np.zeros((*both.shape[:2], n_local))
        covariance[..., n_own:] = both[..., :-1] @ root.mT
        own, loading = self.own[..., :n_own], through[..., :-1].reshape(*self.own.shape[:3], root.shape[2])
        covariance[:, : n_blocks * n_own, :n_own] = (own @ own.mT + loading @ loading.mT).reshape(
            n_problems, n_blocks * n_own, n_own
        )
        return both[..., -1], covariance

    def variates(self, n_draws: int, generator: np.random.Generator) -> list[NumpyArray]:
        shapes = self.own.shape[:-1], (len(self.shared), self.shared.shape[1] - 1)
        return [generator.standard_normal((*shape, n_draws)) for shape in shapes]

    def draw(self, own: NumpyArray, shared: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """The blocks' weights, and the shared ones with the 1, from variates that end in draws."""
        n_own, drawn = own.shape[-2], self.shared[..., :-1] @ shared + self.shared[..., -1:]
        return self.own[..., :n_own] @ own + self.own[..., n_own:] @ drawn[:, None], drawn


def loadings(local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """What some local vectors come to in their block's variates; and in the shared ones, with the mean last.

    The vectors are problems by groups by members, and each group has its block in `own`.
    """
    n_own = own.shape[-2]
    through = local[..., :n_own] @ own
    rest = through[..., n_own:] + local[..., n_own:]
    if shared.shape[1] == 1:
        return through[..., :n_own], rest
    flat = rest.reshape(len(shared), rest.size // shared[:, 0].size, rest.shape[-1])
    found = flat[..., :-1] @ shared[:, :-1]
    found[..., -1] += flat[..., -1]  # An offset may be infinite, so it is kept out of the product.
    return through[..., :n_own], found.reshape(rest.shape)


class Update:
    """One row's rank-one update, by Potter's method. The arrays may start with an axis of problems."""

    __slots__ = (
        "_loading",
        "_of_own",
        "_of_shared",
        "_own",
        "_products",
        "_shared",
        "_step",
        "_turn",
        "mean",
        "variance",
    )

    def __init__(self, local: NumpyArray, own: NumpyArray, shared: NumpyArray) -> None:
        n_own, self._own, self._shared = own.shape[-2], own, shared
        times, _, square, last, _ = self._products = _OF_ONE if own.ndim == 2 else _OF_MANY
        self._step = step = times(local[..., :n_own], own)
        self._loading = step[..., :n_own]
        self._of_own = square(self._loading)
        if shared.shape[-1] == 1:
            self._turn, self.mean, self.variance = None, last(step) + last(local), self._of_own
            return
        step[..., n_own:] += local[..., n_own:]
        self._turn = turn = times(step[..., n_own:], shared)
        self._of_shared = square(turn[..., :-1])
        self.mean, self.variance = last(turn), self._of_own + self._of_shared

    def apply(self, slope: Any, curvature: Any) -> None:
        """In place, for a log likelihood with this slope at the mean and this downward curvature."""
        own, step, turn, (_, onto, _, last, subtract) = self._own, self._step, self._turn, self._products
        n_own, growth = own.shape[-2], 1 + curvature * self._of_own
        if n_own:
            loading, offset = self._loading, 0.0
            direction = onto(own[..., :n_own], loading)
            if turn is not None:
                offset = last(step) - self.mean
                step.T[n_own:] *= curvature / growth
            loading = loading.T
            loading *= curvature / (growth + growth**0.5)
            step[..., -1] = (offset * curvature - slope) / growth
            subtract(own, direction, step)
        if turn is not None:
            turn.T[-1], total = 0.0, growth + curvature * self._of_shared
            direction = onto(self._shared, turn)
            turn.T[...] *= curvature / (total + (total * growth) ** 0.5)
            turn.T[-1] = -slope / total
            subtract(self._shared, direction, turn)


def _subtract_outer(matrix: NumpyArray, left: NumpyArray, right: NumpyArray) -> None:
    if matrix.ndim == 2 and matrix.flags.c_contiguous:
        dger(-1.0, right, left, 1, 1, matrix.T, 1, 1, 1)
    else:
        matrix -= left[..., None] * right[..., None, :]


# A vector times a matrix, the reverse, a squared length, a last entry and an update. One problem's are far
# quicker through `dot` and Python's floats.
_OF_ONE: tuple[Any, ...] = (
    np.ndarray.dot,
    np.ndarray.dot,
    lambda own: ddot(own, own) if len(own) else 0.0,
    lambda own: own.item(-1),
    _subtract_outer,
)
_OF_MANY: tuple[Any, ...] = (
    np.vecmat,
    np.matvec,
    lambda own: np.vecdot(own, own),
    lambda own: own[..., -1].copy(),
    _subtract_outer,
)


def _inverse_factor(matrix: NumpyArray, before: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """The inverse of the Cholesky factor of the identity plus a matrix, and the factor's log determinant.

    The matrix may be what a subtraction left of `before`. One that has no factor gives NaN.
    """
    diagonal = np.arange(size := matrix.shape[-1])
    matrix = matrix.copy()
    matrix[..., diagonal, diagonal] += 1 + _JITTER * size * before[..., diagonal, diagonal]
    if size == 1 or (size <= _SMALL and matrix.size >= _MANY * size**3):
        inverse = _inverse_factors(matrix)
    else:
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            if len(matrix) == 1:
                return matrix * np.nan, np.full(1, np.nan)
            parts = map(_inverse_factor, (matrix - np.eye(size))[:, None], 0 * before[:, None], strict=True)
            inverse = np.concatenate([part for part, _ in parts])
    return inverse, -np.log(inverse[..., diagonal, diagonal]).reshape(len(matrix), -1).sum(axis=1)


def _inverse_factors(matrices: NumpyArray) -> NumpyArray:
    """By elimination, across all the matrices at once. LAPACK is slow on many small ones."""
    size = matrices.shape[-1]
    left = np.moveaxis(matrices, (-2, -1), (0, 1)).copy()
    inverse = np.zeros(left.shape)
    for at in range(size):
        inverse[at, at] = 1
        scale = left[at, at] ** -0.5
        inverse[at, : at + 1] *= scale
        column = left[at + 1 :, at] * scale
        left[at + 1 :, at + 1 :] -= column[:, None] * column
        inverse[at + 1 :, : at + 1] -= column[:, None] * inverse[at, : at + 1]
    return np.ascontiguousarray(np.moveaxis(inverse, (0, 1), (-2, -1)))


def _squares(array: NumpyArray) -> NumpyArray:
    flat = array.reshape(len(array), -1)
    return np.vecdot(flat, flat)
