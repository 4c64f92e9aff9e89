"""From a policy's scores to arms: taking turns, masking and breaking ties, both live and simulated."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray, map_leaves, namespace
from probbandit.checks import ModelError
from probbandit.engines import Negated
from probbandit.families import Statistics
from probbandit.policies.base import Policy, State
from probbandit.variates import NumpyVariates, Variates

_FEW_ARMS = 40


def view(
    statistics: Statistics,
    posterior: Any,
    pending: Numbers,
    round: Numbers,
    available: Array | None,
    minimize: bool,
) -> State:
    """What a policy sees. It always seeks the most, so costs are negated."""
    if minimize:
        posterior, statistics = posterior and Negated(posterior), replace(statistics, mean=-statistics.mean)
    return State(statistics, posterior, pending, round, available)


def scores(policy: Policy, state: State, random: Variates, first_pulls: Numbers | None) -> Numbers:
    """Until every arm on offer has `first_pulls` rewards, the arms take turns."""
    if first_pulls is None and state.available is None and policy.is_built_in:
        return policy.scores(state, random)
    count, xp = state.statistics.count, namespace(state.statistics.count)
    is_short: Any = False
    if first_pulls is not None:  # A reward that is half forgotten still counts.
        on_offer = count if state.available is None else xp.where(state.available, count, first_pulls)
        is_short = on_offer.min(axis=0) < first_pulls - 0.5
        if type(is_short) is np.ndarray and is_short.all():
            return state.offered(-(count + state.pending))
    with np.errstate(all="ignore"):  # An arm may have no rewards to score.
        found = policy.scores(state, random) if policy.is_built_in else _checked_scores(policy, state, random)
    return state.offered(
        found if first_pulls is None else xp.where(is_short, -(count + state.pending), found)
    )


def best_arms(policy: Policy, scores: Numbers, random: NumpyVariates) -> NumpyArray:
    """The arg max of each column."""
    is_best = _is_best(policy, scores)
    is_best = is_best if is_best.shape == random.shape else np.broadcast_to(is_best, random.shape)
    if np.count_nonzero(is_best) == random.shape[1]:
        return np.argmax(is_best, axis=0)
    return np.asarray(
        break_ties(is_best, random.generator.integers(2**32, size=random.shape[1], dtype=np.uint32))
    )


def break_ties(is_best: Array, word: Array) -> Array:
    """One of each column's best arms, by a hash of the arm and a random word. It also runs under `jit`."""
    xp, n_arms = namespace(is_best, word), len(is_best)
    arm = xp.arange(n_arms, dtype=np.uint32)[:, None]
    hashed = word.astype(np.uint32) + arm * np.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        hashed = (hashed ^ (hashed >> 15)) * np.uint32(multiplier)
    # The low bits carry the arm, so that one more maximum finds it.
    arm_bits = (n_arms - 1).bit_length()
    ticket = (hashed >> (arm_bits + 1) << arm_bits | arm).astype(np.int32)
    return xp.where(is_best, ticket, 0).max(axis=0) & ((1 << arm_bits) - 1)


def best_arm(policy: Policy, scores: Numbers, random: NumpyVariates) -> int:
    """As `best_arms`, for one decision. On a few arms, a list is much faster than an array."""
    n_arms = random.shape[0]
    tied: Any = range(n_arms)
    if type(scores) is np.ndarray and scores.size == n_arms <= _FEW_ARMS:
        listed = scores.ravel().tolist()
        if listed.count(top := max(listed)) == 1 and top == top:
            return listed.index(top)
        tied = [arm for arm, score in enumerate(listed) if score == top]
    elif len(scores := np.ravel(scores)) == n_arms:
        (tied,) = (scores == scores[scores.argmax()]).nonzero()
    if not len(tied):
        raise undefined_score(policy)
    return int(tied[0] if len(tied) == 1 else tied[int(random.generator.random() * len(tied))])


def ranked(policy: Policy, scores: Numbers, size: int, random: NumpyVariates) -> NumpyArray:
    """The best few arms of one decision, in order."""
    scores = np.broadcast_to(scores, random.shape)[:, 0]
    near = np.flatnonzero(~(scores < np.partition(scores, -size)[-size]))
    if np.isnan(scores[near]).any():
        raise undefined_score(policy)
    return near[np.lexsort((random.generator.random(len(near)), -scores[near]))[:size]]


def shares(policy: Policy, scores: Numbers, n_arms: int) -> NumpyArray:
    """Each arm's share of each decision, which is split among ties."""
    is_best = _is_best(
        policy, scores if np.shape(scores)[:1] == (n_arms,) else scores + np.zeros((n_arms, 1))
    )
    return np.divide(is_best, is_best.sum(axis=0))


def undefined_score(policy: Policy) -> ValueError:
    return ValueError(
        f"The policy {type(policy).__name__} scored an arm as NaN. If that arm has no rewards yet, give the "
        "policy a rewards_needed method."
    )


def _is_best(policy: Policy, scores: Numbers) -> Array:
    top = np.max(scores, axis=0 if np.ndim(scores) else None)
    if np.isnan(top).any():
        raise undefined_score(policy)
    return np.equal(np.asarray(scores), top)


def _checked_scores(policy: Policy, state: State, random: Variates) -> Array:
    """A user's `scores`, with its mistakes named."""
    name = type(policy).__name__
    try:
        found = policy.scores(_read_only(state, random.shape), random)
    except ModelError:
        raise
    except Exception as error:
        hint = " To use state.posterior, set uses_posterior = True." * (
            state.posterior is None and isinstance(error, AttributeError)
        )
        raise ValueError(
            f"The policy {name} failed to score the arms. {type(error).__name__}: {error}.{hint}"
        ) from error
    array, n_arms = np.asarray(found), random.shape[0]
    array = array[:, None] if array.shape == (n_arms,) else array
    if array.dtype.kind not in "biuf" or array.shape != random.shape:
        what = (
            f"an array of shape {array.shape}"
            if array.ndim and array.dtype.kind in "biuf"
            else reprlib.repr(found)
        )
        raise ValueError(
            f"The policy {name} must return scores as arms by decisions, {random.shape}, not {what}."
        )
    # In a simulation, some runs may still be taking turns.
    if (
        np.isnan(np.asarray(state.offered(array)))
        & (state.statistics.count >= (policy.rewards_needed(n_arms) or 0))
    ).any():
        raise undefined_score(policy)
    return array.astype(float)


def _read_only(state: State, shape: tuple[int, ...]) -> State:
    """Its arrays are the bandit's own. They get a column for each decision."""
    statistics, pending = map_leaves(
        lambda leaf: np.broadcast_to(leaf, (*np.shape(leaf)[:-2], *shape)), (state.statistics, state.pending)
    )
    return replace(state, statistics=statistics, pending=pending)
