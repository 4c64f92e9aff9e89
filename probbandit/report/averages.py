"""A contextual bandit's arms, on average over the contexts that it has met."""

import numpy as np
import pandas as pd

from probbandit.bandit import State, propensities
from probbandit.engines import KeptRows
from probbandit.logs import Log
from probbandit.variates import NumpyVariates

_CONTEXTS = 2000
_DRAWS = 64


def over_contexts(state: State, log: Log | None, floor: float = 0.0) -> pd.DataFrame | None:
    """Each arm's rewards `n`, its `mean` worth and its `weight`, over a sample of the log's rows or else of
    those that the bandit has kept. None if there are neither."""
    generator, held = np.random.default_rng(0), state.engine.observations
    if log is not None and len(log):
        rows = log.context_rows.at_most(_CONTEXTS, generator)
        state, contexts = state.encoded(log.contexts_of(rows), is_learning=False)
    elif isinstance(held.detail, KeptRows) and not held.is_folded:
        contexts = held.detail.rows.at_most(_CONTEXTS, generator).context
    else:
        return None
    if contexts is None or not len(contexts):
        return None
    posterior = state.engine.posterior(contexts, 0)
    random = NumpyVariates(generator, (len(state.arms), len(contexts)))
    chances = propensities.chances_by_row(state, contexts, _DRAWS, generator)
    weight = propensities.with_floor(chances, state.active, floor).mean(axis=1)
    mean = np.mean([posterior.draw(random).mean(axis=1) for _ in range(_DRAWS)], axis=0)
    return pd.DataFrame({"n": held.seen.astype(int), "mean": mean, "weight": weight}, state.arms.as_index())
