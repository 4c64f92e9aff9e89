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
from probbandit.bandit.conflict import Envelope, rests_on_prior
from probbandit.bandit.decisions import Decisions
from probbandit.bandit.fingerprints import STRETCH
from probbandit.bandit.memory import Memory
from probbandit.bandit.reading import Reading, read_model
from probbandit.engines import Engine, ExactEngine, Lookahead, Posterior, RewardMoments
from probbandit.engines.mcmc import ContextTarget
from probbandit.families import Statistics
from probbandit.fitting.prior import features_of, for_arms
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
            model = settings.model and for_arms(settings.model, arms.labels)
            settings = replace(settings, model=model, policy=settings.policy.for_arms(arms.labels))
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
        self.reading, self.rewards = (
            reading,
            reading.rewards(settings.binarize, settings.policy.needs_unit_rewards),
        )
        self.memory = memory = Memory(
            blueprint.history,
            reading,
            reading.rewards(None, settings.policy.needs_unit_rewards and not settings.binarize),
            settings.half_life,
            streams.sampler,
            settings.model_seed,
        )
        self.active = ~memory.retired if memory.retired.any() else None
        self.decisions = Decisions(
            settings.policy, memory, settings.minimize, streams.decisions, settings.model_seed
        )
        self.lookahead: Lookahead | None = None
        if (
            isinstance(memory.engine, ExactEngine)
            and type(settings.policy) is Thompson
            and memory.discount is None
        ):
            self.lookahead = Lookahead(
                memory.engine, memory.ledger, streams.decisions, settings.minimize, memory.retired
            )
        self.is_plain = not (
            self.rewards.needs_each_reward or memory.sampled or memory.linear or memory.discount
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
        self.check_contexts(context)
        batch = read_batch(
            log, context, self.arms, self.rewards, self.reading.noise, memory.sampled, self.streams.decisions
        )
        count = batch.statistics.count
        if (keeper := memory.sampled or memory.linear) is not None:
            batch.pass_to(keeper)
        if count.any():
            memory.fingerprints.note_batch(batch.statistics)
        if isinstance(log.decisions, Decided):
            memory.fingerprints.note_rows(batch.position, log.rows.arm, log.rows.reward)
        memory.forget(count.sum())
        memory.merge(batch.statistics)
        memory.answered(count)
        if self.lookahead is not None:
            self.lookahead.discard()

    def conflict(self, reward: float | None = None) -> str | None:
        """How the rewards conflict with the prior, if they do."""
        n_rewards = self.memory.n_rewards
        self.next_check = n_rewards + min(n_rewards, max(STRETCH, len(self.arms)))
        self.memory.fingerprints.gather()
        if reward is not None and not self.usual_low <= reward <= self.usual_high:
            low, high = min(self.usual_low, reward), max(self.usual_high, reward)
            self.usual_low, self.usual_high = low - (high - low) / 2, high + (high - low) / 2
        return self._conflict()

    def rests_on_contradicted_prior(self) -> bool:
        """Whether the rewards conflict with the prior, and some arm in play has too few to overrule it."""
        if self._conflict() is None:
            return False
        moments = self._reward_moments(of_prior=False)
        resting = rests_on_prior(self._compared(moments), moments, self.reading.has_light_tails)
        return bool(resting[~self.memory.retired].any())

    def _conflict(self) -> str | None:
        envelope, moments = self.reading.envelope, None
        if self.features is not None and self.memory.n_rewards:
            envelope = Envelope.of(moments := self._reward_moments(of_prior=True))
        return (
            None
            if envelope is None
            else envelope.finding(
                self._compared(moments),
                self.arms.labels,
                self.reading.has_light_tails,
                self.reading.lens is not None,
            )
        )

    def _reward_moments(self, of_prior: bool) -> RewardMoments:
        generator = np.random.default_rng(self.settings.model_seed)
        engine: Engine = self.require_model("should_stop")
        return engine.reward_moments(self.memory.ledger.totals(), of_prior, generator)

    def _compared(self, moments: RewardMoments | None) -> Statistics:
        """The rewards as the likelihood sees them."""
        if moments is not None and moments.statistics is not None:
            return moments.statistics
        if self.reading.lens is None or self.memory.sampled is None:
            return self.memory.ledger.totals()
        held = self.memory.sampled.held()
        return (
            held
            if isinstance(held, Statistics)
            else Statistics.of_rows(len(self.arms), *held[:2], count=held[2])
        )

    def check_contexts(self, contexts: Array | None) -> None:
        sampled = self.memory.sampled
        if contexts is not None and self.features and sampled and isinstance(sampled.target, ContextTarget):
            sampled.target.model.lookups.check(contexts, self.features.names)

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
