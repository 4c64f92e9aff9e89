"""A bandit's working parts, built from a blueprint. Its caller holds the lock."""

import copy
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.batches import read_batch
from probbandit.bandit.blueprint import Blueprint
from probbandit.bandit.decisions import Decisions
from probbandit.bandit.memory import Memory
from probbandit.bandit.reading import Reading, read_model
from probbandit.bandit.traces import STRETCH
from probbandit.engines import ExactEngine, Lookahead, Posterior
from probbandit.fitting.prior import features_of
from probbandit.logs import Features, Log
from probbandit.logs.features import size_of
from probbandit.logs.log import Decided
from probbandit.policies import Thompson, Uniform


class Running:
    def __init__(self, blueprint: Blueprint, reading: Reading | None = None) -> None:
        settings, arms, streams = blueprint.settings, blueprint.arms, blueprint.streams
        self.arms, self.streams = arms, streams
        features = _agreed(settings.features, features_of(settings.model))
        if reading is None:
            settings.policy.check(len(arms))
            reading = read_model(
                settings.model, arms, settings.engine, settings.model_seed, size_of(features)
            )
        self.features: Features | None = None
        if reading.n_features is not None:
            self.features = features or Features(reading.n_features, is_fixed=False)
            if not (settings.policy.needs_posterior(True) or type(settings.policy) is Uniform):
                raise ValueError(
                    f"{settings.policy} would ignore the context. Choose a policy that uses the posterior, "
                    "or for a baseline without context pass None as the model."
                )
        self.settings = settings = replace(settings, features=self.features)
        self.reading, self.rewards = reading, reading.rewards(settings.binarize)
        self.memory = memory = Memory(
            blueprint.history, reading, settings.half_life, streams.sampler, settings.model_seed
        )
        self.active = ~memory.retired if memory.retired.any() else None
        self.decisions = Decisions(
            settings.policy, memory, settings.minimize, streams.decisions, settings.model_seed
        )
        self.lookahead: Lookahead | None = None
        if (
            isinstance(memory.engine, ExactEngine)
            and type(settings.policy) is Thompson
            and memory.retention is None
        ):
            self.lookahead = Lookahead(
                memory.engine, memory.ledger, streams.decisions, settings.minimize, memory.retired
            )
        self.is_plain = not (
            self.rewards.needs_each_reward or memory.sampled or memory.linear or memory.retention
        )
        # The rewards are compared with the prior now and then, and when one leaves this range.
        self.next_check, self.usual_low, self.usual_high = 0.0, math.inf, -math.inf

    def blueprint(self) -> Blueprint:
        return Blueprint(self.settings, self.arms, self.memory.history(), copy.deepcopy(self.streams))

    def renew_streams(self) -> None:
        for generator in vars(self.streams).values():
            generator.bit_generator.state = np.random.PCG64().state
        self.decisions.forget_variates()
        if self.lookahead is not None:
            self.lookahead.forget_variates()

    def available(self, exclude: Iterable[Hashable] | None) -> Array | None:
        """A mask of the arms to choose among, or None for all."""
        if exclude is None:
            return self.active
        mask = ~self.memory.retired
        is_one_label = isinstance(exclude, str) or not isinstance(exclude, Iterable)
        labels: Iterable[Any] = [exclude] if is_one_label else exclude
        mask[list(map(self.arms.index, labels))] = False
        if not mask.any():
            raise ValueError("Every arm is excluded or retired, so there is none to choose.")
        return mask

    def prepare(self, index: int, reward: float, context: Array | None) -> tuple[float, int | None]:
        """Do all that one reward needs before the ledger takes it, and give it back with its category."""
        reward, category = self.rewards.encoded(reward, self.streams.decisions)
        if (sampled := self.memory.sampled) is not None:
            arm = np.array([index])
            observed, allowed = sampled.target.observed(
                arm, self.rewards.for_model(np.array([reward])), context
            )
            if not allowed.all():
                where = f"for arm {self.arms.labels[index]!r}" + " at this context" * (context is not None)
                raise self.rewards.refusal(reward, where)
            sampled.add(arm, observed)
        elif (linear := self.memory.linear) is not None:
            linear.add_one(index, context, reward)
        self.memory.forget(1)
        return reward, category

    def learn(self, log: Log) -> None:
        memory = self.memory
        context = self.features.arranged(log.contexts) if self.features and len(log) else None
        batch = read_batch(
            log, context, self.arms, self.rewards, self.reading.noise, memory.sampled, self.streams.decisions
        )
        count = batch.statistics.count
        if (keeper := memory.sampled or memory.linear) is not None:
            batch.pass_to(keeper)
        if count.any():
            memory.traces.note_batch(batch.statistics)
        if isinstance(log.decisions, Decided):
            memory.traces.note_rows(batch.position, log.rows.arm, log.rows.reward)
        memory.forget(count.sum())
        memory.ledger.merge(batch.statistics)
        memory.n_rewards += math.ceil(count.sum() - 1e-6)
        memory.answered(count)
        if self.lookahead is not None:
            self.lookahead.discard()

    def conflict(self, reward: float | None = None) -> str | None:
        """How the rewards conflict with the prior, if they do."""
        n_rewards = self.memory.n_rewards
        self.next_check = n_rewards + min(n_rewards, max(STRETCH, len(self.arms)))
        self.memory.traces.gather()
        if reward is not None and not self.usual_low <= reward <= self.usual_high:
            low, high = min(self.usual_low, reward), max(self.usual_high, reward)
            self.usual_low, self.usual_high = low - (high - low) / 2, high + (high - low) / 2
        envelope = self.reading.envelope
        return None if envelope is None else envelope.finding(self.memory.ledger.totals(), self.arms.labels)

    def require_model(self, method: str) -> Any:
        if self.memory.engine is None:
            raise ValueError(f"{method}() needs a posterior, and this bandit was made without a model.")
        return self.memory.engine

    def posterior(self, method: str, context: Array | None, n_draws: int = 0) -> Posterior:
        engine = self.require_model(method)
        if self.memory.sampled is not None:
            return self.memory.sampled.inspect(self.memory.ledger.totals(), n_draws, context)
        if self.memory.linear is not None:
            return self.memory.linear.inspect(context)
        found: Posterior = engine.posterior(self.memory.ledger.totals())
        return found


def _agreed(own: Features | None, fitted: Features | None) -> Features | None:
    if own is None or fitted is None:
        return own or fitted
    if own.size != fitted.size or (own.names and fitted.names and own.names != fitted.names):
        raise ValueError(f"The prior was fitted to the features {fitted.public}, not {own.public}.")
    return Features(own.size, own.names or fitted.names)
