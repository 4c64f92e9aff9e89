"""Noticing counts that contradict the logged propensities.

Whatever the policy, a row's 1 / propensity for an arm, or 0 if it has another arm, has a mean of 1 while the
arm is on offer, and of 0 otherwise. So too few rows prove nothing, but too many do, and when one arm loses
rows the others have too many. The test is one-sided, by empirical likelihood (Owen 1988).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special

from probbandit.arrays import ROWS_IN_A_CHUNK, NumpyArray, in_chunks
from probbandit.logs.log import Rows
from probbandit.logs.order import look_sorted

_LEVEL = 0.001
_MOST_DIGITS = 6
_BISECTIONS = 24


@dataclass(frozen=True)
class _Excess:
    """Terms whose mean is at most 1 if the propensities are right."""

    terms: NumpyArray
    n_rows: float
    """With those whose term is 0."""

    def p_value(self) -> float:
        if self.terms.sum() <= self.n_rows:
            return 1.0
        values, count = np.unique(self.terms, return_counts=True)
        gain, count = np.append(values - 1, -1), np.append(count, self.n_rows - len(self.terms))
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            stake = (low + high) / 2
            low, high = (stake, high) if count @ (gain / (1 + stake * gain)) > 0 else (low, stake)
        return float(scipy.special.ndtr(-np.sqrt(2 * max(count @ np.log1p(low * gain), 0))))


def sample_ratio_mismatch(
    rows: Rows, propensity: NumpyArray, labels: Sequence[Hashable], n_experiments: int = 1
) -> str | None:
    """How one experiment's counts contradict its propensities, if they do. Invalid ones are passed over.

    The chance of a false alarm is shared among the experiments that are tested.
    """
    arm, n_rows, count = rows.arm, len(rows.arm), np.bincount(rows.arm)
    if np.count_nonzero(count) < 2:
        return None
    if is_uniform := bool((propensity == propensity[0]).all()):  # As in an A/B test: the counts say it all.
        inverse = _inverse(propensity[:1])
        total, squares = count * inverse, count * inverse**2
    else:
        inverse = _inverse(propensity)
        total, squares = np.bincount(arm, inverse), np.bincount(arm, inverse**2)
    if not total.any():
        return None
    chance = np.divide(count, total, out=np.zeros(len(count)), where=total > 0)

    def likeliest(total: NumpyArray, squares: NumpyArray, n_rows: NumpyArray | int) -> tuple[int, float]:
        excess = (total - n_rows) / np.sqrt(np.maximum(squares - 2 * total + n_rows, 1))
        return int(excess.argmax()), excess.max()

    on_offer, level = _rows_on_offer(rows, chance), _LEVEL / (2 * np.count_nonzero(count) * n_experiments)
    over = likeliest(total, squares, on_offer)[0]
    rest = np.maximum(chance.sum() - chance, 1e-9)
    under, excess = likeliest(
        (chance @ total - chance * total) / rest,
        (chance**2 @ squares - chance**2 * squares) / rest**2,
        n_rows,
    )
    of_over = inverse.repeat(count[over]) if is_uniform else inverse[arm == over]
    p_over = _Excess(of_over, on_offer[over]).p_value()
    # The test's statistic is at most the standardised excess times the root of the largest term.
    largest = max(chance.max() * inverse.max() / rest[under], 1)
    if min(p_over, scipy.special.ndtr(-excess * largest**0.5)) > level:
        return None
    p_under = _Excess((chance[arm] * inverse)[arm != under] / rest[under], n_rows).p_value()
    if min(p_over, p_under) > level:
        return None
    at, side = (over, "more") if p_over <= p_under else (under, "fewer")
    return (
        f"The counts contradict the propensities: arm {labels[at]!r} has {count[at]:,} of {n_rows:,} rows, "
        f"which is {side} than its propensity of about {chance[at]:.2g} allows. Either rows were lost or "
        "repeated for some arms, as by a redirect, a filter or a join, or the propensities are not the "
        "chances that were used. Find the cause before you trust any comparison of the arms."
    )


def _inverse(propensity: NumpyArray) -> NumpyArray:
    """0 for those that are invalid."""
    is_valid = (propensity > 0) & (propensity <= 1)
    if is_valid.all():
        return 1 / _before_rounding(propensity)
    inverse = np.zeros(len(propensity))
    inverse[is_valid] = 1 / _before_rounding(propensity[is_valid])
    return inverse


def _before_rounding(propensity: NumpyArray) -> NumpyArray:
    """The most that each may have been. A plan in steps of 5%, such as a half each, is taken as exact."""
    if not np.any(_rounding_step(propensity[:ROWS_IN_A_CHUNK])):  # If some were not rounded, none were.
        return propensity
    values = np.unique(propensity)
    error = 0.0 if _are_multiples(values, 0.05) else _rounding_step(values) / 2
    return np.minimum(values + error, 1)[values.searchsorted(propensity)]


def _are_multiples(values: NumpyArray, step: NumpyArray | float) -> bool:
    return np.allclose(values, np.rint(values / step) * step, 1e-7, 0)


def _rounding_step(values: NumpyArray) -> NumpyArray:
    """They may have been rounded to some decimals, or to some significant digits."""

    def step(unit: NumpyArray | float) -> NumpyArray | float:
        steps = (unit / 10**digits for digits in range(1, _MOST_DIGITS))
        return next((own for own in steps if _are_multiples(values, own)), 0.0)

    return np.asarray(np.maximum(step(0.1), step(10 ** np.floor(np.log10(values * (1 + 1e-6))))))


def _rows_on_offer(rows: Rows, chance: NumpyArray) -> NumpyArray:
    """From each arm's first row to its last, and the usual wait at each end."""
    n_rows = len(rows.arm)
    if look_sorted(rows.arm, rows.reward):
        return np.full(len(chance), n_rows)

    def rows_before(arm: NumpyArray) -> NumpyArray:
        before = np.full(len(chance), n_rows)
        for chunk in in_chunks(n_rows):
            np.minimum.at(before, arm[chunk], np.arange(*chunk.indices(n_rows)))
            if (before[chance > 0] < n_rows).all():
                break
        return before

    first, last = rows_before(rows.arm), n_rows - 1 - rows_before(rows.arm[::-1])
    return np.minimum(abs(last - first) + 2 / np.maximum(chance, 1 / n_rows), n_rows)
