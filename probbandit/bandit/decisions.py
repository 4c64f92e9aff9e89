"""Live decisions under any policy."""

import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.engines import Engine, ExactEngine, SampledEngine
from probbandit.families import Statistics
from probbandit.policies import Policy, State
from probbandit.policies.base import turn_scores
from probbandit.posterior import blocks
from probbandit.variates import NumpyVariates


class Decisions:
    """Turns a policy's scores into arms, and remembers which decisions still await a reward."""

    def __init__(
        self, policy: Policy, engine: Engine | None, n_arms: int, generator: np.random.Generator
    ) -> None:
        self._policy, self._generator = policy, generator
        self._engine = as_columns(engine) if isinstance(engine, ExactEngine) else engine
        self._needed = policy.rewards_needed(n_arms) or 0
        self._pending = np.zeros(n_arms)
        self._one = NumpyVariates(generator, (n_arms, 1))

    def one(self, statistics: Statistics) -> int:
        return self._next(self._state(statistics, 1))

    def many(self, statistics: Statistics, n_decisions: int) -> Array:
        n_arms, arms, start = len(self._pending), np.empty(n_decisions, int), 0
        for size in blocks(n_decisions, n_arms):
            state, block = self._state(statistics, size), arms[start : start + size]
            if self._policy.uses_pending or self._taking_turns(state):
                block[:] = [self._next(state) for _ in range(size)]
            else:
                state.round += np.arange(size)
                scores = self._policy.scores(state, NumpyVariates(self._generator, (n_arms, size)))
                block[:] = best_arms(scores, (n_arms, size), self._generator)
                self._pending += np.bincount(block, minlength=n_arms)
            start += size
        return arms

    def answered(self, arm: int) -> None:
        if self._pending.item(arm):
            self._pending[arm] -= 1

    def answered_many(self, counts: Array) -> None:
        np.maximum(self._pending - counts, 0, out=self._pending)

    def _state(self, statistics: Statistics, n_decisions: int) -> State:
        made = float((statistics.count + self._pending).sum())
        state = self._policy.state(self._engine, statistics.as_columns(), self._pending[:, None], made + 1)
        if isinstance(self._engine, SampledEngine):
            self._engine.used(n_decisions)
        return state

    def _taking_turns(self, state: State) -> bool:
        # Rewards are never taken away, so once the arms have enough there is no need to look again.
        if self._needed and state.statistics.count.min() >= self._needed:
            self._needed = 0
        return bool(self._needed)

    def _next(self, state: State) -> int:
        scores = turn_scores(state) if self._taking_turns(state) else self._policy.scores(state, self._one)
        arm: int = best_arms(scores, self._one.shape, self._generator).item()
        self._pending[arm] += 1
        state.round += 1
        return arm


def best_arms(scores: Array, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """The arg max of each column. NumPy orders complex numbers by real part first, so this breaks ties."""
    keys = generator.random(shape) * 1j
    keys.real = scores
    return keys.argmax(axis=0)
