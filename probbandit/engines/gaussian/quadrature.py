"""What one row's log likelihood comes to when its predictor is Normal, by Gauss-Hermite quadrature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e

from probbandit.arrays import NumpyArray

_ROUGH = 0.5
_MOST_ZOOMS = 40


def _rule(n_nodes: int) -> tuple[NumpyArray, NumpyArray]:
    """Nodes, and the matrix that takes values there to the means of the first five derivatives."""
    nodes, weights = hermite_e.hermegauss(n_nodes)
    return nodes, hermite_e.hermevander(nodes, 4).T * weights / weights.sum()


_COARSE, FINE = _rule(5), _rule(20)
_NODES, _MOMENTS = FINE[0], np.vander(FINE[0], 3, increasing=True).T * FINE[1][0]


def averaged(
    log_likelihood: Callable[..., NumpyArray], mean: NumpyArray, sd: NumpyArray, knowns: NumpyArray
) -> tuple[NumpyArray, NumpyArray, NumpyArray, NumpyArray]:
    """Its mean, mean slope and mean downward curvature; and the deviation of that curvature."""

    def derivatives(rule: tuple[NumpyArray, NumpyArray], rows: NumpyArray | slice) -> NumpyArray:
        return rule[1] @ log_likelihood(mean[rows] + sd[rows] * rule[0][:, None], *knowns[:, rows])

    sd = np.where(sd > 0, np.maximum(sd, 1e-7 * abs(mean)), 1e-3)
    found = derivatives(_COARSE, slice(None))
    if len(rough := np.flatnonzero(found[3] ** 2 + found[4] ** 2 / 2 > (_ROUGH * found[2]) ** 2)):
        found[:, rough] = derivatives(FINE, rough)
    precision = 1 / (sd * sd)
    wobble = np.sqrt(found[3] ** 2 + found[4] ** 2 / 2) * precision
    return found[0], found[1] / sd, np.maximum(-found[2], 0) * precision, wobble


def tilted(
    log_likelihood: Callable[..., NumpyArray],
    knowns: list[NumpyArray],
    count: float,
    mean: Any,
    variance: Any,
) -> tuple[Any, Any, Any]:
    """The log of the likelihood's mean; and the slope and curvature of a Gaussian that moves the predictor's
    moments as it does. They are scalars, or vectors with an entry for each problem."""
    is_one = type(mean) is float
    sd, nodes = variance**0.5, _NODES if is_one else _NODES[:, None]
    centre: Any = 0.0
    width: Any = 1.0
    logs = log_likelihood(mean + sd * nodes, *knowns)
    logs = logs if count == 1 else count * logs
    for _ in range(_MOST_ZOOMS):
        top = logs.item(logs.argmax()) if is_one else logs.max(axis=0)
        sums = _MOMENTS.dot(np.exp(logs - top))
        total, shift, spread = sums.tolist() if is_one else sums
        shift = shift / total
        spread = spread / total - shift * shift
        is_resolved = (spread > 0.3) & (spread < 1.5) & (abs(shift) < 2)
        if is_resolved if is_one else is_resolved.all():
            break
        # The likelihood is too sharp or too far out for these nodes, so they move towards it.
        centre, width = (
            centre + width * shift,
            width * np.where(abs(shift) > 5, 2, np.maximum(spread, 0.1) ** 0.5),
        )
        points = centre + width * nodes
        logs = (
            count * log_likelihood(mean + sd * points, *knowns) + (nodes**2 - points**2) / 2 + np.log(width)
        )
    else:
        total = total * np.nan
    left, some = spread * width * width, variance + (variance == 0)
    curvature = (1 / left - 1) / some
    return (
        top + (math.log if is_one else np.log)(total),
        (centre + width * shift) / left * sd / some,
        curvature * (curvature > 0),
    )


def tilted_exactly(count: float, mean: Any, variance: Any) -> tuple[Any, Any, Any]:
    """As `tilted`, where the predictor is a standardised residual."""
    growth = 1 + count * variance
    return -(count * mean * mean / growth + np.log(growth)) / 2, -count * mean, count
