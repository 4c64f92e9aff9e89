"""The compiled loop: one bandit playing a batch of runs. Arrays are arms by runs."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from probbandit.arrays import Array, one_hot, record
from probbandit.bandit import Snapshot
from probbandit.families import Statistics
from probbandit.policies.base import turn_scores
from probbandit.simulation.environments import Environment
from probbandit.variates import JaxVariates, child_key

_NO_ARM = -1


@record
class Config:
    """What stays fixed while a batch of runs is played."""

    bandit: Snapshot
    environment: Environment
    seed: Array
    batch_size: Array


@record
class Carry:
    """The loop's carry. XLA runs several times faster with the scores held in it."""

    statistics: Statistics
    """What the bandit has learnt from."""
    scores: Array
    refused: Array
    """For each run, a reward that the bandit would not accept, or 0 if there was none."""
    any_refused: Array
    any_undefined: Array
    """For each run, whether a score was NaN."""
    pulls: Array | None
    """This and the rest are None if each reward is learnt from at once, and none is forgotten."""
    waiting: Array | None
    """Each arm's decisions whose rewards have not been learnt from."""
    flying: Array | None
    """Of those, the ones whose rewards have not arrived."""
    arrived: Statistics | None
    """What the bandit will have learnt from at the end of this batch."""
    in_flight: Array | None
    """A ring of the arms whose rewards are on their way."""


def play_round(config: Config, t: Array, carry: Carry) -> Carry:
    """Play round `t`, counted from 0, and score the next. Round -1 only scores the first."""
    n_arms, n_runs = carry.scores.shape
    random = JaxVariates(child_key(config.seed, t + 1), (n_arms, n_runs))
    by_run, rules = random.resized((n_runs,)), config.bandit.rewards
    top = carry.scores.max(axis=0)
    arm = jnp.where(t < 0, _NO_ARM, _pick_one(carry.scores == top, _apart(t, by_run.words)))
    pulls, in_flight, paying = carry.pulls, carry.in_flight, arm
    if pulls is not None and in_flight is not None:
        pulls = pulls + one_hot(arm, n_arms)
        # Rewards are independent of the past, so each can be drawn when it arrives.
        in_flight = in_flight.at[t % len(in_flight)].set(arm.astype(in_flight.dtype))
        paying = in_flight[(t + 1) % len(in_flight)]

    reward = _apart(t, lambda: config.environment.reward(jnp.maximum(paying, 0), by_run))
    is_refused = (t >= 0) & ~(jnp.isfinite(reward) & rules.allows(reward))
    arrived, bandit = carry.arrived or carry.statistics, config.bandit
    if bandit.discount is not None and in_flight is not None:
        # A batch's rewards are simultaneous, so the past fades for them all as the batch begins.
        size = jnp.clip(t + config.batch_size - (len(in_flight) - 1), 0, config.batch_size)
        arrived = arrived.discounted(
            bandit.discount ** jnp.where((t >= 0) & (t % config.batch_size == 0), size, 0)
        )
    arrived = arrived.merged(
        Statistics.of_round(n_arms, paying, rules.rounded(reward, by_run), rules.categories)
    )

    statistics, waiting, flying = arrived, carry.waiting, carry.flying
    if waiting is not None and flying is not None:
        is_due = (t + 1) % config.batch_size == 0
        statistics = jax.tree.map(functools.partial(jnp.where, is_due), arrived, carry.statistics)
        flying = flying + one_hot(arm, n_arms) - one_hot(paying, n_arms)
        waiting = jnp.where(is_due, flying, waiting + one_hot(arm, n_arms))
    pending, next_round = 0.0 if waiting is None else waiting, bandit.n_rewards + t + 2
    state = bandit.policy.state(
        bandit.engine, statistics, pending, next_round, bandit.available, bandit.minimize
    )
    scores = state.offered(bandit.policy.scores(state, random))
    if (needed := bandit.policy.rewards_needed(n_arms)) is not None:
        scores = jnp.where(state.is_short(needed), state.offered(turn_scores(state)), scores)
    return Carry(
        statistics,
        jnp.broadcast_to(scores, carry.scores.shape).astype(float),
        jnp.where(is_refused, reward, carry.refused),
        carry.any_refused | is_refused,
        carry.any_undefined | jnp.isnan(top),
        pulls,
        waiting,
        flying,
        None if pulls is None else arrived,
        in_flight,
    )


def play(config: Config, carry: Carry, first_round: Array, end_round: Array) -> Carry:
    """Play some rounds. Each round's randomness depends on its number alone."""
    played: Carry = jax.lax.fori_loop(first_round, end_round, functools.partial(play_round, config), carry)
    return played


def _apart(t: Array, draw: Callable[[], Array]) -> Array:
    """A draw for each run, or zeros in round -1. Outside a branch, XLA would repeat it for every arm."""
    like = jax.eval_shape(draw)
    return jax.lax.cond(t >= 0, draw, lambda: jnp.zeros(like.shape, like.dtype))


def _pick_one(is_best: Array, word: Array) -> Array:
    """A best arm for each run, with ties broken by a hash of the arm and one random word."""
    n_arms = len(is_best)
    arm = jnp.arange(n_arms, dtype=jnp.uint32)[:, None]
    hashed = word.astype(jnp.uint32) + arm * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        hashed = (hashed ^ (hashed >> 15)) * jnp.uint32(multiplier)
    # The low bits carry the arm, so that one more maximum finds it.
    arm_bits = (n_arms - 1).bit_length()
    ticket = (hashed >> (arm_bits + 1) << arm_bits | arm).astype(jnp.int32)
    return jnp.where(is_best, ticket, 0).max(axis=0) & ((1 << arm_bits) - 1)
