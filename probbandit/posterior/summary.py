"""The table behind `Bandit.summary`, with each arm's lift over a control."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.special
lazy from scipy.interpolate import PchipInterpolator

from probbandit.arrays import Array, NumpyArray
from probbandit.engines import Negated, Posterior
from probbandit.posterior.best_arm import BestArm, integrated_best_arm, sampled_best_arm
from probbandit.posterior.draws import draws
from probbandit.posterior.tails import sample_moments

_SAMPLE_CELLS = 10_000_000
_FEWEST_DRAWS = 4096
"""For an arm's own columns. Past `_SAMPLE_CELLS`, arms are drawn a few at a time."""
_CELLS = 8_000_000
_CELLS_AT_ONCE = 1 << 19
_FIBONACCI = [1597, 2584, 4181, 6765, 10946, 17711, 28657, 46368, 75025, 121393, 196418]
_REACH = 4.6
"""Of a quantile table, in standard normal deviations."""
_MOST_KNOTS = 1001


class Summary:
    """Closed forms and quadrature where they serve, and otherwise estimates from a fixed stream of draws."""

    def __init__(self, posterior: Posterior, available: NumpyArray, minimize: bool) -> None:
        self._posterior, self._available, self._sign = posterior, available, -1 if minimize else 1
        moments = posterior.moments() or np.hstack([sample_moments(part[:, 1:]) for part in self._parts(0)])
        self.mean, self.sd = np.asarray(moments[0]), np.asarray(moments[1])

    @cached_property
    def _sample(self) -> NumpyArray:
        n_arms, own = len(self._available), self._posterior.own_draws()
        fewest = 100 if self._posterior.among(np.zeros(1, int)) else _FEWEST_DRAWS // 4
        n_draws = int(np.clip(_SAMPLE_CELLS // n_arms, fewest, 200_000))
        generator = np.random.default_rng(0)
        return draws(self._posterior, n_arms, n_draws, generator) if own is None else np.asarray(own)

    def _parts(self, control: int) -> Iterator[NumpyArray]:
        """Draws by arms, for some of the arms at a time, after a first column for the control."""
        n_arms, generator = len(self._available), np.random.default_rng(0)
        is_small = n_arms * _FEWEST_DRAWS <= _SAMPLE_CELLS
        for start in range(0, n_arms, 256):
            own = np.arange(start, min(start + 256, n_arms))
            arms = np.append(control, own)
            some = None if is_small else self._posterior.among(arms)
            yield self._sample[:, arms] if some is None else draws(some, len(arms), _FEWEST_DRAWS, generator)

    @cached_property
    def best_arm(self) -> BestArm:
        available = self._available
        gains = self._posterior if self._sign > 0 else Negated(self._posterior)
        best_arm = integrated_best_arm(gains, available)
        best_arm = best_arm or sampled_best_arm(gains, available, self._sign * self._sample)
        # The loss diverges with the arm's own lower tail, or with any other arm's upper tail.
        heavy_above, heavy_below = (available & ~(side * self._sign * self.mean < np.inf) for side in (1, -1))
        best_arm.loss[available & (heavy_below | (heavy_above.sum() > heavy_above))] = np.inf
        if available.sum() == 1:
            best_arm.loss[available] = 0
        return best_arm

    def columns(self, interval: float, control: int | None) -> dict[str, Array]:
        levels, n_arms = [(1 - interval) / 2, (1 + interval) / 2], len(self.mean)
        lower, upper = map(self._posterior.quantile, levels)
        lift = None if control is None else tabulated_lift(self._posterior, n_arms, control, levels)
        if lower is None or upper is None or (control is not None and lift is None):
            ends, lifts = [], []
            for part in self._parts(control or 0):
                ends.append(np.quantile(part[:, 1:], levels, axis=0, method="inverted_cdf"))
                lifts += [] if control is None else [sampled_lift(part[:, 1:], part[:, 0], levels)]
            if lower is None or upper is None:
                lower, upper = np.hstack(ends)
            lift = np.hstack(lifts) if lifts else None
        columns = {"mean": self.mean, "sd": self.sd, "lower": lower, "upper": upper}
        columns |= {"prob_best": self.best_arm.prob_best, "expected_loss": self.best_arm.loss}
        if control is None or lift is None:
            return columns
        lift[:, control] = 0, 0, 0, 0, np.nan, np.nan
        with np.errstate(all="ignore"):
            gain = np.where(np.arange(n_arms) == control, 0, self.mean - self.mean[control])
            columns |= {"lift": gain, "relative_lift": gain / abs(self.mean[control])}
        columns |= {"lift_lower": lift[0], "lift_upper": lift[1]}
        columns |= {"prob_beats_control": lift[-2 if self._sign > 0 else -1]}
        return columns | {"relative_lift_lower": lift[2], "relative_lift_upper": lift[3]}


def tabulated_lift(posterior: Posterior, n_arms: int, control: int, levels: list[float]) -> NumpyArray | None:
    """As `sampled_lift`, from the arms' quantiles, if they have any and are independent."""
    z = np.linspace(-_REACH, _REACH, int(np.clip(200_000 // n_arms, 25, _MOST_KNOTS)))
    level, weight = scipy.special.ndtr(z)[:, None], scipy.special.softmax(-(z**2) / 2)
    # The points of a Fibonacci lattice have far less error than as many random draws.
    at = max(int(np.searchsorted(_FIBONACCI, _CELLS // n_arms)) - 1, 1)
    step, size = _FIBONACCI[at - 1 : at + 1]
    points = (np.arange(size) + 0.5) / size
    own = posterior.of_arms(np.array([control]))
    if own is None or (own_table := own.quantile(level)) is None:
        return None

    def at_points(table: Array) -> NumpyArray:
        knots = np.linspace(-_REACH, _REACH, len(table))
        return np.asarray(PchipInterpolator(knots, table.clip(-1e150, 1e150))(scipy.special.ndtri(points)))

    # A ratio needs the control's small quantiles to a few digits, however coarse the other arms' tables are.
    fine_table = own.quantile(scipy.special.ndtr(np.linspace(-_REACH, _REACH, _MOST_KNOTS))[:, None])
    assert fine_table is not None
    of_control, parts = at_points(fine_table)[np.arange(size) * step % size, 0], []
    for arms in np.array_split(np.arange(n_arms), min(-(-n_arms * size // _CELLS_AT_ONCE), n_arms)):
        some = posterior.of_arms(arms)
        assert some is not None
        table = some.quantile(level)
        assert table is not None
        parts.append(sampled_lift(at_points(table), of_control, levels))
        above, below = own.cdf(table), some.cdf(own_table)
        if above is not None and below is not None:
            # Over the narrower of the two, the other's distribution function is smooth and a coarse grid is
            # exact.
            roughness = [np.diff(each, axis=0).max(axis=0) for each in (above, below)]
            higher = np.where(roughness[0] < roughness[1], weight @ above, 1 - weight @ below)
            is_resolved = np.minimum(*roughness) < 0.25
            parts[-1][-2:, is_resolved] = np.array([higher, 1 - higher])[:, is_resolved].clip(0, 1)
    return np.hstack(parts)


def sampled_lift(sample: NumpyArray, of_control: NumpyArray, levels: list[float]) -> NumpyArray:
    """From draws by arms: rows for the ends of the lift's interval, for those of the relative lift's, and for
    the lift's chances of being above and below 0.

    A relative lift is a share of the control's size, so it has the lift's sign whatever the control's is.
    """
    with np.errstate(all="ignore"):
        difference = np.subtract(sample.T, of_control, order="C")
        relative = difference / np.maximum(abs(of_control), np.finfo(float).tiny)
    difference.sort()
    relative.sort()
    ends = (np.array(levels) * len(sample)).astype(int)
    chances = [np.count_nonzero(side, axis=1) / len(sample) for side in (difference > 0, difference < 0)]
    return np.vstack([difference[:, ends].T, relative[:, ends].T, *chances])
