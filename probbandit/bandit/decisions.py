"""Live decisions under any policy."""

from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.bandit.memory import Memory
from probbandit.engines import ExactEngine, Negated
from probbandit.policies import Policy, State, Thompson
from probbandit.policies.base import turn_scores
from probbandit.posterior import blocks, integrated_best_arm
from probbandit.variates import ColumnVariates, NumpyVariates

_DRAWS_FOR_WEIGHTS = 4096
_FEW_ARMS = 40


class Decisions:
    """Turns a policy's scores into arms. `available` masks the arms to choose among, or is None for all."""

    def __init__(
        self,
        policy: Policy,
        memory: Memory,
        minimize: bool,
        generator: np.random.Generator,
        weights_seed: int,
    ) -> None:
        self._policy, self._memory, self._minimize, self._generator = policy, memory, minimize, generator
        engine, self._pending, self._weights_seed = memory.engine, memory.pending, weights_seed
        self._engine = as_columns(engine) if isinstance(engine, ExactEngine) else engine
        self._n_arms = len(self._pending)
        self._needed = policy.rewards_needed(self._n_arms) or 0
        self._one, self._pending_column = ColumnVariates(generator, self._n_arms), self._pending[:, None]
        self._weights: tuple[object, Array] = None, None

    def forget_variates(self) -> None:
        self._one = ColumnVariates(self._generator, self._n_arms)

    def one(self, available: Array | None, context: Array | None) -> int:
        return self._next(self._state(available, 1, context))

    def many(self, available: Array | None, n_decisions: int, contexts: Array | None) -> Array:
        """There is a context for each decision, or one for all."""
        arms, start = np.empty(n_decisions, int), 0
        for size in blocks(n_decisions, self._n_arms):
            is_by_row = contexts is not None and len(contexts) > 1
            rows: Array = contexts[start : start + size] if contexts is not None and is_by_row else contexts
            state, block = self._state(available, size, rows), arms[start : start + size]
            if self._policy.uses_pending or self._taking_turns(state):
                block[:] = [
                    self._next(self._state(available, 0, rows[at, None]) if is_by_row else state)
                    for at in range(size)
                ]
            else:
                state.round += np.arange(size)
                random = NumpyVariates(self._generator, (self._n_arms, size))
                block[:] = best_arms(self._scores(state, random), random.shape, self._generator)
                self._memory.decided(block)
            start += size
        return arms

    def slate(self, available: Array | None, size: int, context: Array | None) -> Array:
        scores = np.broadcast_to(
            self._scores(self._state(available, 1, context), self._one), self._one.shape
        )[:, 0]
        near = np.flatnonzero(~(scores < np.partition(scores, -size)[-size]))
        arms = near[np.lexsort((self._generator.random(len(near)), -scores[near]))[:size]]
        self._memory.decided(arms)
        return arms

    def weights(self, available: Array | None, context: Array | None = None) -> Array:
        """Each arm's chance of being chosen next. Estimates use their own random stream."""
        n_rewards, n_pending = self._memory.n_rewards, int(self._memory.n_pending)
        counts_decisions = bool(self._needed or self._policy.uses_round or self._policy.uses_pending)
        occasion = n_rewards, n_pending * counts_decisions
        key = occasion, *(None if part is None else part.tobytes() for part in (available, context))
        if self._weights[0] != key:
            state, generator = (
                self._state(available, 0, context),
                np.random.default_rng([self._weights_seed, *occasion]),
            )
            self._weights = key, self._chances(state, available, generator)
        return self._weights[1]

    def chances_by_row(
        self, available: Array | None, contexts: Array, n_draws: int, generator: np.random.Generator
    ) -> Array:
        """Unbiased estimates of `weights`, as arms by contexts."""
        chances, start = np.zeros((self._n_arms, len(contexts))), 0
        for size in blocks(len(contexts), self._n_arms):
            state = self._state(available, 0, contexts[start : start + size])
            for _ in range(n_draws):
                chances[:, start : start + size] += self._wins(state, size, generator)
            start += size
        return chances / n_draws

    def by_weights(self, weights: Array) -> int:
        passed = weights.cumsum()
        arm = int(passed.searchsorted(self._generator.random() * passed[-1], side="right"))
        self._pending[arm] += 1
        self._memory.n_pending += 1
        return arm

    def _chances(self, state: State, available: Array | None, generator: np.random.Generator) -> Array:
        if type(self._policy) is Thompson and self._memory.sampled is None:
            in_columns: Any = state.posterior
            posterior = jax.tree.map(
                lambda leaf: leaf[..., 0], in_columns.costs if self._minimize else in_columns
            )
            gains = Negated(posterior) if self._minimize else posterior
            mask = np.ones(self._n_arms, bool) if available is None else available
            if best_arm := integrated_best_arm(gains, mask, with_loss=False):
                return best_arm.prob_best
        wins = np.zeros(self._n_arms)
        for size in blocks(min(_DRAWS_FOR_WEIGHTS, max(10_000_000 // self._n_arms, 16)), self._n_arms):
            by_decision = self._wins(state, size, generator)
            wins += by_decision.sum(axis=1)
            if by_decision.shape[1] == 1:  # Nothing was drawn.
                break
        return wins / wins.sum()

    def _wins(self, state: State, n_decisions: int, generator: np.random.Generator) -> Array:
        """Each arm's share of each decision, which is split among ties."""
        scores = self._scores(state, NumpyVariates(generator, (self._n_arms, n_decisions)))
        scores = np.broadcast_to(scores, np.broadcast_shapes(np.shape(scores), self._one.shape))
        is_best = scores == scores.max(axis=0)
        return is_best / is_best.sum(axis=0)

    def _state(self, available: Array | None, n_decisions: int, context: Array | None) -> State:
        memory = self._memory
        round = memory.n_rewards + memory.n_pending + 1
        mask = None if available is None else available[:, None]
        state = self._policy.state(
            self._engine, memory.ledger.columns(), self._pending_column, round, mask, self._minimize, context
        )
        if memory.sampled is not None:
            memory.sampled.used(n_decisions)
        return state

    def _taking_turns(self, state: State) -> bool:
        if not self._needed:
            return False
        is_short: bool = state.is_short(self._needed).item()
        # Unless rewards are forgotten, once all arms have enough there is no need to look again.
        if not is_short and state.available is None and self._memory.discount is None:
            self._needed = 0
        return is_short

    def _scores(self, state: State, random: NumpyVariates) -> Array:
        if self._needed and self._taking_turns(state):
            return state.offered(turn_scores(state))
        if state.available is None:
            return self._policy.scores(state, random)
        with np.errstate(all="ignore"):  # An arm that is left out may have no rewards to score.
            return state.offered(self._policy.scores(state, random))

    def _next(self, state: State) -> int:
        arm = _best_arm(self._scores(state, self._one), self._n_arms, self._generator)
        self._pending[arm] += 1
        self._memory.n_pending += 1
        state.round += 1
        return arm


def best_arms(scores: Array, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """The arg max of each column, with ties broken at random."""
    is_best = np.broadcast_to(scores, shape) == np.max(scores, axis=0 if np.ndim(scores) else None)
    if np.count_nonzero(is_best) == shape[1]:
        return is_best.argmax(axis=0)
    return (is_best * (1 + generator.random(shape))).argmax(axis=0)


def _best_arm(scores: Array, n_arms: int, generator: np.random.Generator) -> int:
    """As `best_arms`, for one decision. On a few arms, a list is much faster than an array."""
    tied: Any
    if type(scores) is not np.ndarray or scores.size != n_arms or n_arms > _FEW_ARMS:
        scores = np.ravel(scores)
        (tied,) = (scores == scores[scores.argmax()]).nonzero() if len(scores) == n_arms else (range(n_arms),)
    else:
        listed = scores.ravel().tolist()
        if listed.count(top := max(listed)) == 1:
            return listed.index(top)
        tied = [arm for arm, score in enumerate(listed) if score == top]
    if not len(tied):
        raise ValueError("The policy scored an arm as NaN.")
    return int(tied[0] if len(tied) == 1 else tied[int(generator.random() * len(tied))])


def with_floor(weights: Array, available: Array | None, floor: float) -> Array:
    """Raise the smallest to the floor, and scale the rest down to make room. The arms are the first axis."""
    offered = np.ones(len(weights), bool) if available is None else available
    n_offered = int(offered.sum())
    if not 0 <= floor * n_offered <= 1 + 1e-12:
        raise ValueError(
            f"With {n_offered:,} arms, floor must be from 0 to {1 / n_offered:.4g}, not {floor!r}."
        )
    if weights[offered].min() >= floor:
        return weights
    # The scale if only the largest one, two, ... stayed above the floor; the right one is the least.
    largest = np.sort(weights[offered].T)[..., ::-1]
    scale = ((1 - floor * np.arange(n_offered)[::-1]) / largest.cumsum(axis=-1)).min(axis=-1)
    return np.where(offered, np.maximum(scale * weights, floor).T, 0).T
