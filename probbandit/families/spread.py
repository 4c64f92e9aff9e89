"""Moment estimates that the families share."""

import numpy as np

from probbandit.arrays import Array, Numbers
from probbandit.families.statistics import Statistics

BOUNDARY = 1e-8
"""What stands in for a variance of zero, as a share of the variance it is compared with."""


def grand_mean(statistics: Statistics) -> float:
    return float(np.average(statistics.mean, weights=statistics.count))


def total_variance(statistics: Statistics) -> float:
    """The variance of all rewards about the grand mean."""
    between = statistics.count * (statistics.mean - grand_mean(statistics)) ** 2
    return float((statistics.m2 + between).sum() / statistics.count.sum())


def typical_error(se: Array) -> float:
    """The standard error of an estimate of average precision."""
    return float(np.mean(se**-2) ** -0.5)


def noise_variance(statistics: Statistics) -> float:
    """The pooled variance within arms; or, where no arm's rewards vary, half the total variance."""
    m2 = statistics.m2.sum()
    if m2 == 0:
        return total_variance(statistics) / 2
    return float(m2 / np.maximum(statistics.count - 1, 0).sum())


def between_arms(
    count: Array, mean: Array, noise: Numbers, *, growth: float = 0.0, regularize: bool
) -> tuple[float, float]:
    """The mean and variance of the arms' true means, by DerSimonian and Laird's (1986) method.

    A reward's expected variance about its arm's mean is `noise` plus `growth` times the variance
    sought. Regularising holds the estimate above half of its own standard error near zero.
    """
    weight = count / noise
    share = weight / weight.sum()
    degrees = np.count_nonzero(count) - 1
    resolution = degrees / (weight.sum() * (1 - (share**2).sum()))
    excess = (weight * (mean - share @ mean) ** 2).sum() / degrees - 1
    feedback = 1 + growth * resolution / np.mean(noise)
    # With one binary reward an arm, the data cannot tell spread from noise.
    variance = excess * resolution / feedback if feedback > 1e-9 else np.mean(noise) / 2
    variance = max(variance, resolution * ((2 * degrees) ** -0.5 if regularize else BOUNDARY))
    return float(np.average(mean, weights=weight / (1 + weight * variance))), float(variance)


def concentration(correlation: Numbers, n_rewards: Numbers) -> float:
    """The Beta or Dirichlet total at which rewards of one arm have this correlation."""
    return float(np.maximum(1 / correlation - 1, 1 / n_rewards))
