"""Live decisions under any policy."""

import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.engines import ExactEngine
from probbandit.families import Statistics
from probbandit.policies import Policy, State
from probbandit.policies.base import turn_scores
from probbandit.posterior import blocks
from probbandit.variates import NumpyVariates


class Decisions:
    """Turns a policy's scores into arms, and remembers which decisions still await a reward."""

    def __init__(
        self, policy: Policy, engine: ExactEngine | None, n_arms: int, generator: np.random.Generator
    ) -> None:
        self._policy, self._engine, self._generator = policy, as_columns(engine), generator
        self._needed = policy.rewards_needed(n_arms) or 0
        self._pending = np.zeros(n_arms)
        self._one = NumpyVariates(generator, (n_arms, 1))

    def one(self, statistics: Statistics) -> int:
        return self._next(self._state(statistics))

    def many(self, statistics: Statistics, n_decisions: int) -> Array:
        state, n_arms = self._state(statistics), len(self._pending)
        if self._policy.uses_pending or self._taking_turns(state):
            return np.array([self._next(state) for _ in range(n_decisions)], int)
        arms, first_round, start = np.empty(n_decisions, int), state.round, 0
        for size in blocks(n_decisions, n_arms):
            state.round = first_round + np.arange(start, start + size)
            scores = self._policy.scores(state, NumpyVariates(self._generator, (n_arms, size)))
            arms[start : start + size] = best_arms(scores, (n_arms, size), self._generator)
            start += size
        self._pending += np.bincount(arms, minlength=n_arms)
        return arms

    def answered(self, arm: int) -> None:
        if self._pending.item(arm):
            self._pending[arm] -= 1

    def answered_many(self, counts: Array) -> None:
        np.maximum(self._pending - counts, 0, out=self._pending)

    def _state(self, statistics: Statistics) -> State:
        made = float((statistics.count + self._pending).sum())
        return self._policy.state(self._engine, statistics.as_columns(), self._pending[:, None], made + 1)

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
