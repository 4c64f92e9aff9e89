"""A bandit's engine on many experiments at once, for benchmarks that draw their own rewards."""

import numpy as np

import probbandit as pb
from probbandit.bandit import state_of
from probbandit.bandit.propensities import with_floor
from probbandit.logs import Rows, read_contexts
from probbandit.policies.batches import batch_shares
from probbandit.variates import NumpyVariates

DRAWS = 1000
FLOOR = 0.02


class Runs:
    """Arrays are arms by runs. `inputs` has every period that there will be, and any one `elapsed`."""

    def __init__(self, model, shape, generator, **inputs):
        state = state_of(pb.Bandit(model, shape[0]))
        if inputs:
            state = state.encoded(read_contexts(inputs, state.wanted()), is_learning=True)[0]
        self._encoding, self._random = state.settings.encoding, NumpyVariates(generator, shape)
        nothing = state.engine.observations.repeated(shape[1])
        self._fresh = state.engine.holding(nothing, n_runs=shape[1], is_quiet=True)
        self.forget()

    def forget(self):
        self._engine = self._fresh.holding(self._fresh.observations)

    def add(self, cell, reward, count, **inputs):
        """A cell is a place in an array of arms by runs."""
        columns = [np.broadcast_to(inputs[each.name], len(cell)) for each in self._encoding.columns]
        rows = Rows(cell, 1.0 * reward, 1.0 * count, 1.0 * np.column_stack(columns) if columns else None)
        self._engine.add(rows.take(count > 0), str)

    def draws(self):
        return self._posterior().many_draws(DRAWS, self._random)

    def index_weights(self, batch_size):
        """As `Bandit.weights` with `RandomizedIndex`, but for the floor."""
        state = pb.policies.State(self._engine.statistics, self._posterior(), pending=0, round=0)
        return batch_shares(pb.policies.RandomizedIndex(), state, self._random, None, batch_size)

    def _posterior(self):
        return self._engine.posterior(self._encoding.usual_row if self._encoding.width else None, DRAWS)


def chances(draws):
    return (draws == draws.max(axis=0)).mean(axis=-1)


def traffic(weights, size, generator):
    return generator.multinomial(size, with_floor(weights, None, FLOOR).T).T


def coverage(draws, worth):
    """For each run, the share of its 90% intervals on the lifts over the first arm that hold the truth."""
    (low, high), lift = np.quantile(draws[1:] - draws[0], [0.05, 0.95], axis=-1), worth[1:] - worth[0]
    return ((low < lift) & (lift < high)).mean(axis=0)


def mean_and_error(values):
    return f"{np.mean(values):,.0f} ± {np.std(values) / len(values) ** 0.5:,.0f}"


def ratio_and_error(theirs, ours):
    """Of paired runs."""
    ratio = np.mean(theirs) / np.mean(ours)
    return f"{ratio:.2f} ± {np.std(theirs - ratio * ours) / len(ours) ** 0.5 / np.mean(ours):.2f}"
