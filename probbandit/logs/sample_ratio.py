"""Noticing counts that contradict the logged propensities.

Whatever the policy, a row's 1 / propensity for an arm, or 0 if it has another arm, has a mean of 1 while the
arm is on offer, and of 0 otherwise. So too few rows prove nothing, but too many do, and when one arm loses
rows the others have too many. The test is one-sided, by empirical likelihood (Owen 1988).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special

from probbandit.arrays import NumpyArray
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
    is_valid = (propensity > 0) & (propensity <= 1)
    if np.count_nonzero(count) < 2 or not is_valid.any():
        return None
    inverse = np.zeros(n_rows)
    inverse[is_valid] = 1 / _before_rounding(propensity[is_valid])
    total, squares = np.bincount(arm, inverse), np.bincount(arm, inverse**2)
    chance = np.divide(count, total, out=np.zeros(len(count)), where=total > 0)

    def likeliest(total: NumpyArray, squares: NumpyArray, n_rows: NumpyArray | int) -> int:
        return int(((total - n_rows) / np.sqrt(np.maximum(squares - 2 * total + n_rows, 1))).argmax())

    on_offer = _rows_on_offer(rows, chance)
    over = likeliest(total, squares, on_offer)
    rest = np.maximum(chance.sum() - chance, 1e-9)
    under = likeliest(
        (chance @ total - chance * total) / rest,
        (chance**2 @ squares - chance**2 * squares) / rest**2,
        n_rows,
    )
    p_over = _Excess(inverse[arm == over], on_offer[over]).p_value()
    p_under = _Excess((chance[arm] * inverse)[arm != under] / rest[under], n_rows).p_value()
    if min(p_over, p_under) > _LEVEL / (2 * np.count_nonzero(count) * n_experiments):
        return None
    at, side = (over, "more") if p_over <= p_under else (under, "fewer")
    return (
        f"The counts contradict the propensities: arm {labels[at]!r} has {count[at]:,} of {n_rows:,} rows, "
        f"which is {side} than its propensity of about {chance[at]:.2g} allows. Either rows were lost or "
        "repeated for some arms, as by a redirect, a filter or a join, or the propensities are not the "
        "chances that were used. Find the cause before you trust any comparison of the arms."
    )


def _before_rounding(propensity: NumpyArray) -> NumpyArray:
    """The most that each may have been. A plan in steps of 5%, such as a half each, is taken as exact."""
    values, index = np.unique(propensity, return_inverse=True)
    leading = 10 ** np.floor(np.log10(values * (1 + 1e-6)))

    def are_multiples(step: NumpyArray | float) -> bool:
        return np.allclose(values, np.rint(values / step) * step, 1e-7, 0)

    def step(unit: NumpyArray | float) -> NumpyArray | float:
        steps = (unit / 10**digits for digits in range(1, _MOST_DIGITS))
        return next(filter(are_multiples, steps), 0.0)

    # They may have been rounded to some decimals, or to some significant digits.
    error = 0.0 if are_multiples(0.05) else np.maximum(step(0.1), step(leading)) / 2
    return np.minimum(values + error, 1)[index]


def _rows_on_offer(rows: Rows, chance: NumpyArray) -> NumpyArray:
    """From each arm's first row to its last, and the usual wait at each end."""
    n_rows = len(rows.arm)
    if look_sorted(rows.arm, rows.reward):
        return np.full(len(chance), n_rows)
    first, last = np.full(len(chance), n_rows), np.zeros(len(chance), int)
    np.minimum.at(first, rows.arm, np.arange(n_rows))
    np.maximum.at(last, rows.arm, np.arange(n_rows))
    return np.minimum(abs(last - first) + 2 / np.maximum(chance, 1 / n_rows), n_rows)
