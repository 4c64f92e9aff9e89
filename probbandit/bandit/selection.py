"""Live decisions under any policy. `available` masks the arms to choose among, or is None for all."""

import itertools
from collections.abc import Iterable

import numpy as np

from probbandit import policies
from probbandit.arrays import NumpyArray
from probbandit.bandit.state import State
from probbandit.policies import select
from probbandit.posterior import blocks, integrated_best_arm
from probbandit.variates import NumpyVariates

_DRAWS_FOR_WEIGHTS = 4096


def choose_one(state: State, available: NumpyArray | None, context: NumpyArray | None) -> int:
    settings, random = state.settings, state.variates
    is_plain = available is None and type(settings.policy) is policies.Thompson
    if not is_plain or (worth := state.engine.quick_draw(context, random.generator)) is None:
        return choose(state, make_view(state, available, context, 1))
    return _counted(state, select.best_arm(settings.policy, -worth if settings.minimize else worth, random))


def choose(state: State, view: policies.State) -> int:
    policy, random = state.settings.policy, state.variates
    arm = select.best_arm(policy, select.scores(policy, view, random, state.first_pulls), random)
    view.round += 1
    return _counted(state, arm)


def _counted(state: State, arm: int) -> int:
    state.pending[arm] += 1
    state.n_pending += 1
    return arm


def choose_many(
    state: State, available: NumpyArray | None, contexts: NumpyArray | None, n_decisions: int
) -> NumpyArray:
    """There is a context for each decision, or one for all."""
    arms, start, policy = np.empty(n_decisions, int), 0, state.settings.policy
    for size in blocks(n_decisions, len(state.arms)):
        rows = contexts[start : start + size] if contexts is not None and len(contexts) > 1 else contexts
        view, block = make_view(state, available, rows, size), arms[start : start + size]
        if policy.is_vectorised and not (policy.uses_pending or state.first_pulls):
            view.round += np.arange(size)
            random = NumpyVariates(state.streams.decisions, (len(state.arms), size))
            block[:] = select.best_arms(policy, select.scores(policy, view, random, None), random)
            _count_pending(state, block)
        elif rows is contexts:
            block[:] = [choose(state, view) for _ in range(size)]
        else:
            block[:] = [
                choose(state, make_view(state, available, row, 0))
                for row in np.expand_dims(np.asarray(rows), 1)
            ]
        start += size
    return arms


def rank(state: State, available: NumpyArray | None, context: NumpyArray | None, size: int) -> NumpyArray:
    scores = select.scores(
        state.settings.policy, make_view(state, available, context, 1), state.variates, state.first_pulls
    )
    _count_pending(state, arms := select.ranked(state.settings.policy, scores, size, state.variates))
    return arms


def weights(
    state: State, available: NumpyArray | None, context: NumpyArray | None, floor: float
) -> NumpyArray:
    """Each arm's chance of being chosen next. Estimates use their own random stream."""
    policy = state.settings.policy
    counts_decisions = bool(state.first_pulls or policy.uses_round or policy.uses_pending)
    occasion = state.n_rewards, int(state.n_pending) * counts_decisions
    key = occasion, *(None if part is None else part.tobytes() for part in (available, context))
    cached_for, chances = state.weights
    if chances is None or cached_for != key:
        chances = _chances(state, available, context, np.random.default_rng([state.settings.seed, *occasion]))
        state.weights = key, chances
    return with_floor(chances, available, floor)


def by_weights(state: State, weights: NumpyArray) -> int:
    passed = weights.cumsum()
    return _counted(
        state, int(passed.searchsorted(state.streams.decisions.random() * passed[-1], side="right"))
    )


def chances_by_row(
    state: State, contexts: NumpyArray, n_draws: int, generator: np.random.Generator
) -> NumpyArray:
    """Unbiased estimates of `weights`, as arms by contexts."""
    chances, start = np.zeros((len(state.arms), len(contexts))), 0
    for size in _blocks(state, len(contexts)):
        view = make_view(state, state.active, contexts[start : start + size], 0)
        for _ in range(n_draws):
            chances[:, start : start + size] += _shares(state, view, size, generator)
        start += size
    return chances / n_draws


def with_floor(weights: NumpyArray, available: NumpyArray | None, floor: float) -> NumpyArray:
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


def make_view(
    state: State, available: NumpyArray | None, context: NumpyArray | None, n_decisions: int
) -> policies.State:
    engine, settings = state.engine, state.settings
    view = select.view(
        engine.statistics,
        engine.posterior(context, n_decisions) if state.needs_posterior else None,
        state.pending_column,
        state.n_rewards + state.n_pending + 1,
        None if available is None else available[:, None],
        settings.minimize,
    )
    # Unless rewards are forgotten, once all arms have had their first pulls there is no need to look again.
    if state.first_pulls and engine.discount is None and engine.statistics.count.min() >= state.first_pulls:
        state.first_pulls = None
    return view


def _count_pending(state: State, arms: NumpyArray) -> None:
    state.pending += np.bincount(arms, minlength=len(state.pending))
    state.n_pending += len(arms)


def _chances(
    state: State, available: NumpyArray | None, context: NumpyArray | None, generator: np.random.Generator
) -> NumpyArray:
    view, n_arms = make_view(state, available, context, 0), len(state.arms)
    single = view.posterior.first_column() if type(state.settings.policy) is policies.Thompson else None
    if single and (
        found := integrated_best_arm(
            single, ~state.retired if available is None else available, with_loss=False
        )
    ):
        return found.prob_best
    wins = np.zeros(n_arms)
    unused = None if state.settings.policy.is_vectorised else generator.bit_generator.state
    for size in _blocks(state, min(_DRAWS_FOR_WEIGHTS, max(10_000_000 // n_arms, 16))):
        wins += (by_decision := _shares(state, view, size, generator)).sum(axis=1)
        if by_decision.shape[1] < size or (size == 1 and generator.bit_generator.state == unused):
            break  # Nothing was drawn.
    return np.divide(wins, wins.sum())


def _shares(
    state: State, view: policies.State, n_decisions: int, generator: np.random.Generator
) -> NumpyArray:
    random, policy = NumpyVariates(generator, (len(state.arms), n_decisions)), state.settings.policy
    return select.shares(policy, select.scores(policy, view, random, state.first_pulls), len(state.arms))


def _blocks(state: State, n_decisions: int) -> Iterable[int]:
    return (
        blocks(n_decisions, len(state.arms))
        if state.settings.policy.is_vectorised
        else itertools.repeat(1, n_decisions)
    )
