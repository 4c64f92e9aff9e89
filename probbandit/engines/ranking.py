"""A posterior on a scale that ranks the arms as their worth does, which is all that traffic weights need.

A density costs a small part of what a distribution function does, and on these scales each is smooth and has
one peak.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray, map_leaves, record
from probbandit.families import BetaBernoulli, GammaExponential, GammaPoisson, Normal, NormalGamma
from probbandit.structure import AffineWorth, Worth


@record
class NormalMixture:
    """Arms that are correlated, at one context."""

    shares: NumpyArray
    sd: NumpyArray | None
    """Of each arm's own part, if it has one, as nodes by arms."""
    loadings: NumpyArray
    """On standard normals that the arms share, as nodes by arms by those. The mean comes last."""

    def among(self, arms: NumpyArray) -> NormalMixture:
        return NormalMixture(
            self.shares, None if self.sd is None else self.sd[:, arms], self.loadings[:, arms]
        )

    def reflected(self) -> NormalMixture:
        return NormalMixture(self.shares, self.sd, -self.loadings)


class Marginals(ABC):
    """Arms that are independent. Its arrays are arms by contexts, and broadcast against any points."""

    __slots__ = ()

    @abstractmethod
    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        """The mode, the peak's width, and ends past which lies about what does past `z` normal deviations."""

    @abstractmethod
    def density(self, points: NumpyArray) -> NumpyArray:
        """A new array."""

    def among(self, arms: NumpyArray) -> Marginals:
        return map_leaves(lambda leaf: leaf[arms], self)

    def reflected(self) -> Marginals:
        return Reflected(self)


type Ranking = Marginals | NormalMixture


@record
class Normals(Marginals):
    mean: NumpyArray
    sd: NumpyArray

    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        reach = z * self.sd
        return self.mean, self.sd, self.mean - reach, self.mean + reach

    def density(self, points: NumpyArray) -> NumpyArray:
        inverse = 0.5**0.5 / self.sd
        found: NumpyArray = np.exp(-np.square((points - self.mean) * inverse))
        found *= inverse * np.pi**-0.5
        return found


@record
class StudentTs(Marginals):
    mode: NumpyArray
    spread: NumpyArray
    """The scale, times the root of the degrees of freedom."""
    half_df: NumpyArray

    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        reach = self.spread * np.sqrt(np.expm1(z * z / 2 / self.half_df))
        # With few degrees of freedom, the peak is sharper than its scale would suggest.
        return self.mode, self.spread / np.sqrt(2 * self.half_df + 4), self.mode - reach, self.mode + reach

    def density(self, points: NumpyArray) -> NumpyArray:
        found: NumpyArray = np.log1p(np.square((points - self.mode) / self.spread))
        found *= -0.5 - self.half_df
        np.exp(found, found)
        found /= self.spread * scipy.special.beta(self.half_df, 0.5)
        return found


@record
class LogitBetas(Marginals):
    alpha: NumpyArray
    beta: NumpyArray

    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        # Far out, the log density is a line whose slope is alpha below the mode and beta above it.
        below, above = np.reciprocal(self.alpha), np.reciprocal(self.beta)
        mode, width = np.log(self.alpha * above), np.sqrt(below + above)
        reach, fall = z * width, z * z / 2
        return mode, width, mode - np.hypot(reach, fall * below), mode + np.hypot(reach, fall * above)

    def density(self, points: NumpyArray) -> NumpyArray:
        log_rate = scipy.special.log_expit(points)
        found: NumpyArray = self.alpha * log_rate
        found += self.beta * (log_rate - points)
        found -= scipy.special.betaln(self.alpha, self.beta)
        return np.exp(found, found)


@record
class LogGammas(Marginals):
    shape: NumpyArray
    rate: NumpyArray

    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        mode, width = np.log(self.shape / self.rate), self.shape**-0.5
        reach, fall = z * width, z * z / 2 / self.shape
        return mode, width, mode - np.hypot(reach, fall), mode + np.log1p(reach + fall)

    def density(self, points: NumpyArray) -> NumpyArray:
        log_variate = points + np.log(self.rate)
        return np.asarray(
            np.exp(self.shape * log_variate - np.exp(log_variate) - scipy.special.gammaln(self.shape))
        )


@record
class Reflected(Marginals):
    """The same arms in the opposite order."""

    original: Marginals

    def extent(self, z: float) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
        mode, width, low, high = self.original.extent(z)
        return -mode, width, -high, -low

    def density(self, points: NumpyArray) -> NumpyArray:
        return self.original.density(-points)


def unless_common(worth: Worth) -> Worth | None:
    """None if it is one rising line for all arms, which then rank as their mean rewards do."""
    if not isinstance(worth, AffineWorth) or np.ptp(worth.slope) or np.ptp(worth.intercept):
        return worth
    return None if np.all(worth.slope > 0) else worth


def marginals_of(family: Any, worth: Worth | None) -> Marginals | None:
    """For a closed form in columns, and its worth `unless_common`."""
    kind = type(family)  # A subclass need not have independent arms.
    if kind is Normal or kind is NormalGamma:
        mode, spread = family.mu, family.sd if kind is Normal else np.sqrt(2 * family.beta / family.kappa)
        if isinstance(worth, AffineWorth):
            mode, spread = worth.of(mode), abs(worth.slope) * spread
        elif worth is not None:
            return None
        return Normals(mode, spread) if kind is Normal else StudentTs(mode, spread, family.alpha)
    if worth is not None:
        return None
    if kind is BetaBernoulli:
        return LogitBetas(family.alpha, family.beta)
    if kind is GammaPoisson or kind is GammaExponential:
        rates = LogGammas(family.shape, family.rate)
        return rates if kind is GammaPoisson else rates.reflected()
    return None
