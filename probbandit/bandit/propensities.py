"""Each arm's chance of being chosen, and decisions that are drawn from those chances."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from probbandit import policies
from probbandit.arrays import NumpyArray, grouping_order
from probbandit.bandit.selection import count_pending, counted, make_view, ranking_of
from probbandit.bandit.splits import Split
from probbandit.bandit.state import State
from probbandit.engines.ranking import Marginals, NormalMixture, Normals
from probbandit.policies import select
from probbandit.policies.batches import batch_shares
from probbandit.posterior import blocks, integrated_best_arm
from probbandit.posterior.correlated import MOST_DRAWS, chances_of_mixture
from probbandit.posterior.grid import chances_on_grid, chances_on_grids
from probbandit.variates import NumpyVariates

_GRIDS_AT_ONCE = 2048
"""Arms times contexts. With more, the working arrays leave the processor's cache."""
_PLAYS = 16
"""Over which weights are averaged, where one play would be too rough."""


def weights(
    state: State, available: NumpyArray | None, context: NumpyArray | None, floor: float
) -> NumpyArray:
    """Each arm's chance of being chosen next. Estimates use their own random stream."""
    return _split(state, available, context, floor).weights


def weights_of_batch(
    state: State, available: NumpyArray | None, context: NumpyArray | None, floor: float, n_decisions: int
) -> NumpyArray:
    """Each arm's expected share of that many decisions."""
    policy = state.settings.policy
    if n_decisions == 1 or not policy.uses_pending:
        return weights(state, available, context, floor)
    generator = np.random.default_rng([state.settings.seed, state.n_rewards, int(state.n_pending)])
    random = NumpyVariates(generator, (len(state.arms), _PLAYS if policy.is_vectorised else 1))
    shares = batch_shares(
        policy, make_view(state, available, context, 0), random, state.first_pulls, n_decisions
    )
    return with_floor(shares.mean(axis=1), available, floor)


def decide(
    state: State, available: NumpyArray | None, context: NumpyArray | None, floor: float
) -> tuple[int, float]:
    """An arm picked by its weight, and that weight."""
    split = _split(state, available, context, floor)
    arm = int(split.picked(state.streams.decisions.random()))
    return counted(state, arm), split.weights.item(arm)


def decide_many(
    state: State, available: NumpyArray | None, contexts: NumpyArray | None, floor: float, n_decisions: int
) -> tuple[NumpyArray, NumpyArray]:
    """As that many calls of `decide`. There is a context for each decision, or one for all."""
    with_floor(np.ones(len(state.arms)), available, floor)  # A bad floor is refused even for no decisions.
    arms, propensities, start = np.empty(n_decisions, int), np.empty(n_decisions), 0
    batch = contexts if contexts is not None and len(contexts) > 1 and contexts.size else None
    one = None if contexts is None else contexts[:1]
    while start < n_decisions and _counts_decisions(state):
        row = one if batch is None else batch[start : start + 1]
        arms[start], propensities[start] = decide(state, available, row, floor)
        start += 1
    if start == n_decisions:
        return arms, propensities
    rest, of_rest = arms[start:], propensities[start:]
    if batch is None:
        split = _split(state, available, one, floor)
        rest[:] = split.picked(state.streams.decisions.random(len(rest)))
        of_rest[:] = split.weights[rest]
    else:
        uniform = state.streams.decisions.random(len(rest))
        for at, shares in _weights_by_row(state, available, batch[start:], floor):
            passed = shares.cumsum(axis=0)
            rest[at] = picked = np.count_nonzero(passed <= uniform[at] * passed[-1], axis=0)
            of_rest[at] = shares[picked, np.arange(len(at))]
    count_pending(state, rest)
    return arms, propensities


def _counts_decisions(state: State) -> bool:
    """Whether one decision changes the weights of the next."""
    policy = state.settings.policy
    return bool(state.first_pulls or policy.uses_round or policy.uses_pending)


def _split(state: State, available: NumpyArray | None, context: NumpyArray | None, floor: float) -> Split:
    occasion = state.n_rewards, int(state.n_pending) if _counts_decisions(state) else 0
    key = None if available is None else available.tobytes(), None if context is None else context.tobytes()
    split = state.splits.get((occasion, state.engine.n_refits), key)
    if split is None or split.floor != floor:
        chances = _chances(state, available, context, occasion) if split is None else split.chances
        split = Split(chances, floor, with_floor(chances, available, floor))
        state.splits.keep((occasion, state.engine.n_refits), key, split)
    return split


def _weights_by_row(
    state: State, available: NumpyArray | None, contexts: NumpyArray, floor: float
) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Some rows at a time, and their `weights` as arms by rows. Each distinct context is worked out once."""
    whole_rows = np.ascontiguousarray(contexts).view(f"V{contexts[0].nbytes}")[:, 0]
    _, first, which, counts = np.unique(
        whole_rows, return_index=True, return_inverse=True, return_counts=True
    )
    order, n_arms, start = grouping_order(which), len(state.arms), 0
    for n_done in range(0, len(first), at_once := max(_GRIDS_AT_ONCE // n_arms, 1)):
        distinct = contexts[first[n_done : n_done + at_once]]
        chances = np.full((n_arms, len(distinct)), np.nan)
        if isinstance(ranking := ranking_of(state, available, distinct), Marginals):
            chances = _among_all(chances_on_grids(ranking, len(distinct)), available)
        for at in np.flatnonzero(np.isnan(chances).any(axis=0)):
            chances[:, at] = _split(state, available, distinct[at : at + 1], floor).chances
        shares = with_floor(chances, available, floor)
        for size in blocks(int(counts[n_done : n_done + at_once].sum()), n_arms):
            rows, start = order[start : start + size], start + size
            yield rows, shares[:, which[rows] - n_done]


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
    offered = weights if available is None else weights[available]
    if not 0 <= floor * (n_offered := len(offered)) <= 1 + 1e-12:
        raise ValueError(
            f"With {n_offered:,} arms, floor must be from 0 to {1 / n_offered:.4g}, not {floor!r}."
        )
    if not floor:
        return weights
    # The scale if only the largest one, two, ... stayed above the floor; the right one is the least.
    (ordered := offered.T.copy()).sort()
    scales = _room(n_offered, float(floor)) / np.add.accumulate(ordered[..., ::-1], -1)
    return _among_all(np.maximum(np.minimum.reduce(scales, -1) * offered, floor), available)


@functools.lru_cache(8)
def _room(n_arms: int, floor: float) -> NumpyArray:
    """What is left for the largest one, two, ... when the others are at the floor."""
    return 1 - floor * np.arange(n_arms)[::-1]


def _among_all(offered: NumpyArray, available: NumpyArray | None) -> NumpyArray:
    if available is None:
        return offered
    weights = np.zeros((len(available), *offered.shape[1:]))
    weights[available] = offered
    return weights


def _chances(
    state: State, available: NumpyArray | None, context: NumpyArray | None, occasion: tuple[int, int]
) -> NumpyArray:
    """By the quickest way that serves. They depend on the state and the arguments alone."""
    n_arms, seed = len(state.arms), state.settings.seed
    n_draws = min(MOST_DRAWS, max(10_000_000 // n_arms, 16))
    if (ranking := ranking_of(state, available, context)) is not None:
        chances = (
            chances_of_mixture(ranking, n_draws, seed + state.n_rewards)
            if isinstance(ranking, NormalMixture)
            else chances_on_grid(ranking)
        )
        if chances is not None:
            return _among_all(chances, available)
    view, generator = make_view(state, available, context, 0), np.random.default_rng([seed, *occasion])
    if type(policy := state.settings.policy) is policies.RandomizedIndex:
        return _among_all(_chances_of_index(policy, view, available, n_draws, generator), available)
    single = view.posterior.first_column() if type(state.settings.policy) is policies.Thompson else None
    if single and (
        found := integrated_best_arm(
            single, ~state.retired if available is None else available, with_loss=False
        )
    ):
        return found.prob_best
    wins = np.zeros(n_arms)
    unused = None if state.settings.policy.is_vectorised else generator.bit_generator.state
    for size in _blocks(state, n_draws):
        wins += (by_decision := _shares(state, view, size, generator)).sum(axis=1)
        if by_decision.shape[1] < size or (size == 1 and generator.bit_generator.state == unused):
            break  # Nothing was drawn.
    return np.divide(wins, wins.sum())


def _chances_of_index(
    policy: policies.RandomizedIndex,
    view: policies.State,
    available: NumpyArray | None,
    n_draws: int,
    generator: np.random.Generator,
) -> NumpyArray:
    """Of the arms on offer. Where the index itself rests on draws, they are a mean over several of it."""
    random, unused = NumpyVariates(generator, (len(view.statistics.count), 1)), generator.bit_generator.state
    offered, found = slice(None) if available is None else available, []
    for _ in range(_PLAYS):
        mean, sd = (np.asarray(own)[offered] for own in policy.normal_scores(view, random))
        is_exact = generator.bit_generator.state == unused
        if (chances := chances_on_grid(Normals(mean, sd))) is None:
            size = n_draws if is_exact else -(-n_draws // _PLAYS)
            chances = select.shares(policy, generator.normal(mean, sd, (len(sd), size)), len(sd)).mean(axis=1)
        if is_exact:
            return chances
        found.append(chances)
    return np.asarray(np.mean(found, axis=0))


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
