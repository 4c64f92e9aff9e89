"""The table behind `Bandit.summary`."""

from collections.abc import Iterator

import numpy as np

from probbandit.arrays import Array
from probbandit.engines import Posterior
from probbandit.posterior.tails import sample_moments
from probbandit.variates import NumpyVariates

_BLOCK_CELLS = 1 << 16
_MOST_IN_A_BLOCK = 2048  # A sampled engine refreshes its pool between blocks.
_SUMMARY_CELLS = 10_000_000


def blocks(n_draws: int, n_arms: int) -> Iterator[int]:
    """Split many draws into sizes whose working arrays stay in the processor's cache."""
    size = min(max(_BLOCK_CELLS // n_arms, 16), _MOST_IN_A_BLOCK)
    for start in range(0, n_draws, size):
        yield min(size, n_draws - start)


def draws(posterior: Posterior, n_arms: int, n_draws: int, generator: np.random.Generator) -> Array:
    """Joint draws of worth, as draws by arms."""
    columns = posterior.in_columns()
    result = np.empty((n_draws, n_arms))
    start = 0
    for size in blocks(n_draws, n_arms):
        result[start : start + size] = columns.draw(NumpyVariates(generator, (n_arms, size))).T
        start += size
    return result


def summarise(posterior: Posterior, n_arms: int, interval: float) -> dict[str, Array]:
    """Closed forms where there are any, and otherwise estimates from a fixed stream of draws."""
    n_draws = int(np.clip(_SUMMARY_CELLS // n_arms, 100, 200_000))
    if (sample := posterior.own_draws()) is None:
        sample = draws(posterior, n_arms, n_draws, np.random.default_rng(0))
    mean, sd = posterior.moments() or sample_moments(sample)
    levels = [(1 - interval) / 2, (1 + interval) / 2]
    lower, upper = map(posterior.quantile, levels)
    if lower is None:
        lower, upper = np.quantile(sample, levels, axis=0, method="inverted_cdf")
    best = sample.max(axis=1, keepdims=True)
    is_best = sample == best
    prob_best = (1 / is_best.sum(axis=1)) @ is_best / len(sample)
    with np.errstate(invalid="ignore"):
        loss = np.subtract(best, sample, out=sample).mean(axis=0)
    # The loss diverges with the arm's own lower tail, or with any other arm's upper tail.
    heavy_above, heavy_below = ~(mean < np.inf), ~(mean > -np.inf)
    if n_arms > 1:
        loss[heavy_below | (heavy_above.sum() > heavy_above)] = np.inf
    return {
        "mean": mean,
        "sd": sd,
        "lower": lower,
        "upper": upper,
        "prob_best": prob_best,
        "expected_loss": loss,
    }
