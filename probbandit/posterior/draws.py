"""Joint draws of worth, in blocks."""

from collections.abc import Iterator

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.engines import Posterior
from probbandit.variates import NumpyVariates

_BLOCK_CELLS = 1 << 16
_MOST_IN_A_BLOCK = 2048  # An engine on MCMC may refit between blocks.


def blocks(n_draws: int, n_arms: int) -> Iterator[int]:
    """Split many draws into sizes whose working arrays stay in the processor's cache."""
    size = min(max(_BLOCK_CELLS // n_arms, 16), _MOST_IN_A_BLOCK)
    for start in range(0, n_draws, size):
        yield min(size, n_draws - start)


def draws(posterior: Posterior, n_arms: int, n_draws: int, generator: np.random.Generator) -> NumpyArray:
    """Joint draws of worth, as draws by arms."""
    columns = posterior.in_columns()
    result = np.empty((n_draws, n_arms))
    start = 0
    for size in blocks(n_draws, n_arms):
        result[start : start + size] = columns.draw(NumpyVariates(generator, (n_arms, size))).T
        start += size
    return result
