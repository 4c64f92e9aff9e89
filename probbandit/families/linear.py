"""Bayesian linear regression on each arm, with noise that is known, each arm's own, or shared."""

import math
from collections.abc import Callable
from dataclasses import field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, NumpyArray, blocks_of, grouping_order, namespace, record
from probbandit.families.base import Parameters
from probbandit.families.normal import Normal
from probbandit.families.normal_gamma import NormalGamma
from probbandit.families.shapes import log_gamma_evidence
from probbandit.variates import Variates

_LEAST_LEVERAGE = 1e-200
"""Stands in for none, where a context is one at which the model knows the mean."""


@record
class Design:
    """The triangular factor R of each arm's rows [1, features, reward], with the arms first.

    Sums of squares and products would lose twice as many digits to collinear or badly scaled features.
    """

    factor: Array

    @classmethod
    def empty(cls, n_arms: int, n_features: int) -> Self:
        return cls(np.zeros((n_arms, n_features + 2, n_features + 2)))

    @property
    def count(self) -> Array:
        return self.factor[..., 0, 0] ** 2

    def added(self, arm: Array, rows: Array, count: Array | None = None) -> Self:
        """With more rows of [features, reward], each of which stands for `count` rewards."""
        rows = np.column_stack([np.ones(len(rows)), rows])
        if count is not None:
            rows *= count[:, None] ** 0.5
        factor, size = self.factor.copy(), rows.shape[1]
        if len(arm):
            touched = np.flatnonzero(np.bincount(arm))
            arm = np.append(np.repeat(touched, size), arm)
            order, rows = grouping_order(arm), np.vstack([factor[touched].reshape(-1, size), rows])
            factor[touched] = _factors(arm[order], rows.take(order, axis=0))
        return type(self)(factor)

    def merged(self, other: Self) -> Self:
        factor, arms = self.factor.copy(), np.flatnonzero(other.count)
        factor[arms] = np.linalg.qr(np.concatenate([factor[arms], other.factor[arms]], axis=1), mode="r")
        return type(self)(factor)

    def discounted(self, kept: float) -> Self:
        return type(self)(self.factor * kept**0.5)


def _factors(arm: NumpyArray, rows: NumpyArray) -> Array:
    """For rows in order of arm. Blocks are factored together, and then the blocks' factors."""
    size, n_arms = rows.shape[1], np.count_nonzero(np.diff(arm)) + 1
    while True:
        height = int(np.clip(-(-len(arm) // n_arms), 2 * size, max(8 * size, 256)))
        block, slot = blocks_of(arm, height)
        padded = np.zeros((block[-1] + 1, height, size))
        padded.reshape(-1, size)[block * height + slot] = rows
        factors = np.asarray(np.linalg.qr(padded, mode="r"))
        if len(factors) == n_arms:
            return factors
        arm, rows = np.repeat(arm[slot == 0], size), factors.reshape(-1, size)


@record
class SharedNormalGamma(NormalGamma):
    """Arms whose precisions are multiples of one Gamma variate."""

    arms_are_independent = False

    def draw(self, random: Variates) -> Parameters:
        scale = (self.beta / random.resized((1, *random.shape[1:])).gamma(self.alpha[:1])) ** 0.5
        return {"loc": self.mu + scale / self.kappa**0.5 * random.normal(), "scale": scale}

    def draw_mean(self, random: Variates) -> Array:
        return self.draw(random)["loc"]


@record
class Linear:
    """reward ~ Normal(weights @ [1, features], sd), where weights = mean + sd * normals @ cov_factor.

    The arms are the first axis of each array, so that the last ones can be a vector's or a matrix's.
    """

    mean: Array
    cov_factor: Array
    alpha: Array | None
    beta: Array
    """sd ** -2 is Gamma(alpha, beta). If the noise is known there is no alpha, and beta is sd ** 2."""
    is_shared: bool = field(default=False, metadata={"static": True})
    """Whether one Gamma variate serves all arms."""

    @property
    def name(self) -> str:
        noise = "known" if self.alpha is None else "shared" if self.is_shared else "each arm's own"
        return f"linear regression with {noise} noise"

    def at(self, terms: Array) -> Normal | NormalGamma:
        """What is known of the mean reward where [1, features] has these values."""
        mean, spread = np.vecdot(self.mean, terms), np.matvec(self.cov_factor, terms)
        leverage = np.vecdot(spread, spread) + _LEAST_LEVERAGE
        if self.alpha is None:
            return Normal(mean, np.sqrt(self.beta * leverage), np.sqrt(self.beta))
        family = SharedNormalGamma if self.is_shared else NormalGamma
        return family(mean, 1 / leverage, self.alpha, self.beta)

    def updated(self, design: Design) -> Self:
        triangle, projection, misfit = self._solved(design)
        cov_factor = np.linalg.inv(triangle).mT @ self.cov_factor
        mean = self.mean + np.vecmat(projection, cov_factor)
        if self.alpha is None:
            beta = np.broadcast_to(self.beta, misfit.shape)
            return replace(self, mean=mean, cov_factor=cov_factor, beta=beta)
        count, growth = design.count, misfit / (2 * self.beta)
        if self.is_shared:
            count, growth = (np.broadcast_to(part.sum(axis=0), part.shape) for part in (count, growth))
        alpha = self.alpha + count / 2
        return replace(self, mean=mean, cov_factor=cov_factor, alpha=alpha, beta=self.beta * (1 + growth))

    def learn(self, arm: Array, run: Array, terms: Array, reward: Array) -> Array:
        """As `updated`, in place and in O(d²), for one reward in each of some runs: Potter's (1963) update.

        It returns the factor by which a variance fell. Rounding errors grow with the root of that.
        """
        at = arm, run
        cov_factor = self.cov_factor[at]
        spread = np.matvec(cov_factor, terms)
        fall: Array = 1 + np.vecdot(spread, spread)
        gain, predicted = np.vecmat(spread, cov_factor), np.vecdot(self.mean[at], terms)
        surprise = reward - predicted
        self.mean[at] += (gain.T * (surprise / fall)).T
        self.cov_factor[at] = cov_factor - (spread.T / (fall + fall**0.5)).T[..., None] * gain[..., None, :]
        if self.alpha is not None:
            changed = (slice(None), run) if self.is_shared else at
            self.beta[changed] *= 1 + surprise * surprise / (2 * fall * self.beta[at])
            self.alpha[changed] += 0.5
        return fall

    def log_evidence(self, design: Design, by_experiment: Callable[[Array], Array]) -> Array:
        """Of all arms together. Shared noise is shared among the arms that `by_experiment` adds up."""
        xp = namespace(self.mean, self.cov_factor, self.beta)
        triangle, _, misfit = self._solved(design)
        count, growth = design.count, misfit / (2 * self.beta)
        volume = xp.log(abs(xp.diagonal(triangle, axis1=-2, axis2=-1))).sum()
        constant = volume + (count / 2 * xp.log(2 * math.pi * self.beta)).sum()
        if self.alpha is None:
            return -growth.sum() - constant
        pooled = by_experiment if self.is_shared else xp.asarray
        alpha = pooled(self.alpha * xp.ones_like(count)) / pooled(xp.ones_like(count))
        return log_gamma_evidence(alpha, 1.0, pooled(count) / 2, pooled(growth)).sum() - constant

    def draw_variates(self, design: Design, random: Variates) -> dict[str, Array]:
        """Posterior draws of this prior's standard variates. `random` gives arms by draws."""
        triangle, projection, _ = self._solved(design)
        (n_arms, n_draws), after = random.shape, self.updated(design)
        sd = np.sqrt(after.beta)[:, None]
        if after.alpha is not None:
            noise = random.resized((1 if self.is_shared else n_arms, n_draws))
            sd = sd / noise.gamma(after.alpha[: noise.shape[0], None]) ** 0.5
        normals = random.resized((*projection.shape, n_draws)).normal()
        return {
            "normal": np.linalg.solve(triangle, projection[..., None] / sd[:, None] + normals),
            "gamma": np.broadcast_to(self.beta[:, None] / sd**2, random.shape),
        }

    def _solved(self, design: Design) -> tuple[Array, Array, Array]:
        """Least squares in the standard normals, with a row for each one's prior.

        It gives the root of their precision, their mean times that, and the sum of squares that is left.
        """
        xp = namespace(self.mean, self.cov_factor)
        terms, reward = design.factor[..., :-1], design.factor[..., -1]
        whitened = terms @ self.cov_factor.mT
        *leading, n_rows, size = whitened.shape
        prior = xp.broadcast_to(xp.eye(size), (*leading, size, size))
        stacked = xp.concatenate([whitened, prior], axis=-2)
        basis, triangle = np.linalg.qr(np.asarray(stacked)) if xp is np else jnp.linalg.qr(stacked)
        residual = reward - xp.matvec(terms, self.mean)
        projection = xp.vecmat(residual, basis[..., :n_rows, :])
        left = xp.concatenate([residual, xp.zeros((*leading, size))], axis=-1) - xp.matvec(basis, projection)
        return triangle, projection, xp.vecdot(left, left)
