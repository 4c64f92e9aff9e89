"""Moments from draws, withheld where the tails say that they do not exist."""

import numpy as np

from probbandit.arrays import NumpyArray


def sample_moments(sample: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """Each column's mean and standard deviation: inf where it diverges, NaN where it is undefined."""
    with np.errstate(all="ignore"):
        centred = sample - np.median(sample, axis=0)
        above, below = _heaviness(centred), _heaviness(-centred)
        mean = sample.mean(axis=0) + np.where(above >= 1, np.inf, 0) - np.where(below >= 1, np.inf, 0)
        sd = np.where(np.maximum(above, below) >= 1 / 2, np.inf, sample.std(axis=0))
    return mean, np.where(np.isnan(mean), np.nan, sd)


def _heaviness(centred: NumpyArray) -> NumpyArray:
    """1 over the order at which upper moments diverge, at the top of the range that the draws allow.

    Hill's estimate is precise for a power law, but also takes a rare wide component or a skewed,
    bounded posterior for one. A generalised Pareto fit, at several depths, is noisier and is not fooled.
    """
    size = max(int(len(centred) ** 0.5), 24)
    top = np.sort(np.partition(centred, -2 * size - 1, axis=0)[-2 * size - 1 :], axis=0)
    hill = np.log(top[-size:] / top[-size - 1]).mean(axis=0) * (1 + 2 / size**0.5)
    heaviness = np.where(top[-size - 1] > 0, hill, 0)
    for depth in (2 * size, size, size // 2, size // 4):
        margin = 1.5 / depth**0.5
        shape = _pareto_shape(top[-depth:] - top[-depth - 1])
        heaviness = np.fmin(heaviness, (shape + margin) / (1 - margin))
    return np.where(np.isinf(top).any(axis=0), np.inf, heaviness)


def _pareto_shape(excess: NumpyArray) -> NumpyArray:
    """Zhang and Stephens's (2009) estimate from each column's sorted excesses."""
    spacing = 1 - np.sqrt(30 / (np.arange(30)[:, None] + 0.5))
    candidates = 1 / excess[-1] + spacing / (3 * excess[len(excess) // 4])
    shapes = np.array([np.log1p(-candidate * excess).mean(axis=0) for candidate in candidates])
    log_likelihood = len(excess) * (np.log(-candidates / shapes) - shapes)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=0))
    best = (weights * candidates).sum(axis=0) / weights.sum(axis=0)
    return np.asarray(np.log1p(-best * excess).mean(axis=0))
