"""Live decisions under any policy. `available` masks the arms to choose among, or is None for all."""

import numpy as np

from probbandit import policies
from probbandit.arrays import NumpyArray
from probbandit.bandit.scoreboard import shortcut_for
from probbandit.bandit.state import State
from probbandit.engines.ranking import Marginals, Ranking
from probbandit.policies import select
from probbandit.posterior import blocks
from probbandit.posterior.grid import precise_chances
from probbandit.variates import NumpyVariates

_LARGE_BATCH = 1500
"""From here on, it is quicker to work out each arm's chance than to draw every arm for each decision."""
_MOST_ARMS_INTEGRATED = 10_000


def choose_one(state: State, available: NumpyArray | None, context: NumpyArray | None) -> int:
    settings, random = state.settings, state.variates
    if context is None and available is state.active:
        _seek_shortcut(state)
        if state.shortcut is not None and (arm := state.shortcut(state)) is not None:
            return arm
    is_plain = available is None and type(settings.policy) is policies.Thompson
    if not is_plain or (worth := state.engine.quick_draw(context, random.generator)) is None:
        return choose(state, make_view(state, available, context, 1))
    return counted(state, select.best_arm(settings.policy, -worth if settings.minimize else worth, random))


def _seek_shortcut(state: State) -> None:
    """It waits for a decision, since many states make none, and for the arms to stop taking turns."""
    _end_turns(state)
    if not (state.has_sought_shortcut or state.first_pulls):
        state.shortcut, state.has_sought_shortcut = shortcut_for(state), True


def choose(state: State, view: policies.State) -> int:
    policy, random = state.settings.policy, state.variates
    arm = select.best_arm(policy, select.scores(policy, view, random, state.first_pulls), random)
    view.round += 1
    return counted(state, arm)


def counted(state: State, arm: int) -> int:
    state.pending_cells[arm] += 1.0
    state.n_pending += 1
    return arm


def choose_many(
    state: State, available: NumpyArray | None, contexts: NumpyArray | None, n_decisions: int
) -> NumpyArray:
    """There is a context for each decision, or one for all."""
    if n_decisions >= _LARGE_BATCH and (dealt := _dealt(state, available, n_decisions)) is not None:
        count_pending(state, dealt)
        return dealt
    arms, start, policy = np.empty(n_decisions, int), 0, state.settings.policy
    if policy.uses_pending:
        _seek_shortcut(state)
    for size in blocks(n_decisions, len(state.arms)):
        rows = contexts[start : start + size] if contexts is not None and len(contexts) > 1 else contexts
        view, block = make_view(state, available, rows, size), arms[start : start + size]
        if policy.is_vectorised and not (policy.uses_pending or state.first_pulls):
            view.round += np.arange(size)
            random = NumpyVariates(state.streams.decisions, (len(state.arms), size))
            block[:] = select.best_arms(policy, select.scores(policy, view, random, None), random)
            count_pending(state, block)
        elif state.shortcut is not None and available is state.active:
            block[:] = [choose_one(state, available, None) for _ in range(size)]
        elif rows is contexts:
            block[:] = [choose(state, view) for _ in range(size)]
        else:
            block[:] = [
                choose(state, make_view(state, available, row, 0))
                for row in np.expand_dims(np.asarray(rows), 1)
            ]
        start += size
    return arms


def _dealt(state: State, available: NumpyArray | None, n_decisions: int) -> NumpyArray | None:
    """Thompson sampling's decisions from the arms' chances, where a closed form gives those precisely."""
    if state.engine.closed_form is None or len(state.arms) > _MOST_ARMS_INTEGRATED:
        return None
    ranking = ranking_of(state, available, None)
    if not isinstance(ranking, Marginals) or (chances := precise_chances(ranking)) is None:
        return None
    generator = state.streams.decisions
    offered = np.arange(len(chances)) if available is None else np.flatnonzero(available)
    generator.shuffle(arms := offered.repeat(generator.multinomial(n_decisions, chances)))
    return arms


def rank(state: State, available: NumpyArray | None, context: NumpyArray | None, size: int) -> NumpyArray:
    scores = select.scores(
        state.settings.policy, make_view(state, available, context, 1), state.variates, state.first_pulls
    )
    count_pending(state, arms := select.ranked(state.settings.policy, scores, size, state.variates))
    return arms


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
    _end_turns(state)
    return view


def _end_turns(state: State) -> None:
    """Once all arms have had their first pulls there is no need to look again, unless rewards fade."""
    engine, needed = state.engine, state.first_pulls
    if needed and engine.discount is None and engine.statistics.count[~state.retired].min() >= needed:
        state.first_pulls = None


def ranking_of(state: State, available: NumpyArray | None, contexts: NumpyArray | None) -> Ranking | None:
    """Of the arms on offer, if the policy pulls each as often as it is the best."""
    settings = state.settings
    if type(settings.policy) is not policies.Thompson or (ranking := state.engine.ranking(contexts)) is None:
        return None
    ranking = ranking if available is None else ranking.among(available)
    return ranking.reflected() if settings.minimize else ranking


def count_pending(state: State, arms: NumpyArray) -> None:
    state.pending += np.bincount(arms, minlength=len(state.pending))
    state.n_pending += len(arms)
