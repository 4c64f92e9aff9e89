"""The compiled loop: one bandit playing a batch of runs. Arrays are arms by runs."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probbandit.arrays import Array, Numbers, as_columns, one_hot, record
from probbandit.bandit import State
from probbandit.engines import ClosedForm
from probbandit.families import Rewards, Statistics
from probbandit.policies import Policy, select
from probbandit.simulation.environments import Environment
from probbandit.simulation.rules import Schedule
from probbandit.variates import JaxVariates, child_key

_NO_ARM = -1


@record
class Player:
    """What the loop needs of a bandit's `State`, as an array tree."""

    policy: Policy
    prior: ClosedForm | None
    statistics: Statistics
    rewards: Rewards
    n_rewards: Numbers
    available: Array | None
    discount: Numbers | None
    minimize: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, bandit: State) -> Self:
        engine, settings = bandit.engine, bandit.settings
        policy = jax.tree.map(lambda setting: np.asarray(setting, float), settings.policy)
        prior = engine.closed_form and engine.closed_form.in_columns()
        return cls(
            policy,
            prior,
            engine.statistics,
            bandit.rewards,
            float(bandit.n_rewards),
            as_columns(bandit.active),
            engine.discount,
            bool(settings.minimize),
        )


@record
class Config:
    """What stays fixed while a batch of runs is played."""

    bandit: Player
    environment: Environment
    seed: Array
    schedule: Schedule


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

    @classmethod
    def first(cls, bandit: Player, shape: tuple[int, ...], schedule: Schedule) -> Self:
        statistics = jax.tree.map(lambda leaf: np.repeat(leaf, shape[1], axis=-1), bandit.statistics)
        refused, none = np.zeros(shape[1]), np.zeros(shape)
        carry = cls(statistics, none, refused, refused != 0, refused != 0, None, None, None, None, None)
        if schedule.batch_size == 1 and schedule.delay == 0 and bandit.discount is None:
            return carry
        in_flight = np.full((int(schedule.delay) + 1, shape[1]), -1)
        return replace(carry, pulls=none, waiting=none, flying=none, arrived=statistics, in_flight=in_flight)

    @property
    def counted(self) -> Array:
        """Without a count of pulls, they are what the statistics have gained."""
        return self.statistics.count if self.pulls is None else self.pulls


def play_round(config: Config, t: Array, carry: Carry) -> Carry:
    """Play round `t`, counted from 0, and score the next. Round -1 only scores the first."""
    n_arms, n_runs = carry.scores.shape
    random = JaxVariates(child_key(config.seed, t + 1), (n_arms, n_runs))
    by_run, rules, schedule = random.resized((n_runs,)), config.bandit.rewards, config.schedule
    top = carry.scores.max(axis=0)
    arm = jnp.where(t < 0, _NO_ARM, select.break_ties(carry.scores == top, _apart(t, by_run.words)))
    pulls, in_flight, paying = carry.pulls, carry.in_flight, arm
    if pulls is not None and in_flight is not None:
        pulls = pulls + one_hot(arm, n_arms)
        # Rewards are independent of the past, so each can be drawn when it arrives.
        in_flight = jnp.asarray(in_flight).at[t % len(in_flight)].set(arm.astype(in_flight.dtype))
        paying = in_flight[(t + 1) % len(in_flight)]

    reward = _apart(t, lambda: config.environment.reward(jnp.maximum(paying, 0), by_run))
    is_refused = (t >= 0) & ~(jnp.isfinite(reward) & rules.allows(reward))
    arrived, bandit = carry.arrived or carry.statistics, config.bandit
    if bandit.discount is not None and in_flight is not None:
        # A batch's rewards are simultaneous, so the past fades for them all as the batch begins.
        size = schedule.n_learnt(t + schedule.batch_size) - schedule.n_learnt(t)
        arrived = arrived.discounted(bandit.discount ** jnp.where(schedule.begins_batch(t), size, 0))
    arrived = arrived.merged(
        Statistics.of_round(n_arms, paying, rules.rounded(reward, by_run), rules.categories)
    )

    statistics, waiting, flying = arrived, carry.waiting, carry.flying
    if waiting is not None and flying is not None:
        is_due = schedule.begins_batch(t + 1)
        statistics = jax.tree.map(functools.partial(jnp.where, is_due), arrived, carry.statistics)
        flying = flying + one_hot(arm, n_arms) - one_hot(paying, n_arms)
        waiting = jnp.where(is_due, flying, waiting + one_hot(arm, n_arms))
    pending, next_round = 0.0 if waiting is None else waiting, bandit.n_rewards + t + 2
    posterior = bandit.prior and bandit.prior.updated(statistics)
    view = select.view(statistics, posterior, pending, next_round, bandit.available, bandit.minimize)
    scores = select.scores(bandit.policy, view, random, bandit.policy.rewards_needed(n_arms))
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


def _apart(t: Array, draw: Callable[[], Array]) -> jax.Array:
    """A draw for each run, or zeros in round -1. Outside a branch, XLA would repeat it for every arm."""
    like = jax.eval_shape(draw)
    return jax.lax.cond(t >= 0, draw, lambda: jnp.zeros(like.shape, like.dtype))
