"""All that a bandit knows. Each fact has one owner: the engine holds the rewards, and `State` the rest.

A change builds a new state and leaves the old one alone, so that a bandit takes it whole or not at all. Only
a decision and a single reward, which must be quick, change a state in place.
"""

import functools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.bandit.analysis import ModelAnalysis, analyse
from probbandit.bandit.fingerprints import Digest, Fingerprints
from probbandit.checks import ModelError
from probbandit.engines import Engine, KeptRows, Observations
from probbandit.families import Rewards
from probbandit.families.base import unknown_noise
from probbandit.fitting.prior import features_of, for_arms
from probbandit.logs import Arms, Contexts, Features, Log, Rows
from probbandit.logs.features import size_of
from probbandit.logs.log import Decided
from probbandit.policies import Policy, Thompson, Uniform
from probbandit.structure import Model
from probbandit.variates import ColumnVariates, NumpyVariates

Segments: TypeAlias = tuple[tuple[Hashable | None, Observations], ...]
"""The rewards in order: each batch that may be restated under its id, and those between them under None."""


@dataclass(frozen=True)
class Settings:
    model: Model | None
    policy: Policy
    seed: int
    """For the prior's draws and for reports, which every copy of the bandit shares."""
    engine: str = "auto"
    minimize: bool = False
    half_life: float | None = None
    binarize: tuple[float, float] | None = None
    features: Features | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise TypeError(
                f"policy must be an instance such as pb.policies.Thompson(), not {self.policy!r}."
            )
        if not callable(self.policy.rewards_needed):
            raise TypeError(f"The rewards_needed of {self.policy} must be a method that takes n_arms.")
        if self.model is None and self.policy.uses_posterior:
            raise ValueError(f"{self.policy} needs a posterior, so the bandit needs a model.")
        if not isinstance(self.minimize, bool | np.bool_):
            raise TypeError(f"minimize must be True or False, not {self.minimize!r}.")
        half_life = self.half_life
        if half_life is not None and not (
            isinstance(half_life, int | float | np.number) and 0 < half_life < math.inf
        ):
            raise ValueError(f"half_life must be a number of rewards above 0, or None, not {half_life!r}.")


class Streams(NamedTuple):
    """Looking at draws has its own stream, so that it never changes a decision."""

    decisions: np.random.Generator
    draws: np.random.Generator
    sampler: np.random.Generator

    @classmethod
    def seeded(cls, seed: int | list[int] | None) -> Self:
        return cls(*np.random.default_rng(seed).spawn(3))


@dataclass(eq=False)
class State:
    settings: Settings
    arms: Arms
    analysis: ModelAnalysis
    engine: Engine
    streams: Streams
    pending: NumpyArray
    """Each arm's decisions whose rewards have not come back."""
    retired: NumpyArray
    batches: dict[Hashable, Digest | None] = field(default_factory=dict)
    """By id. Files of format 1 have no digests."""
    restatable: Segments = ()
    """Empty until some batch may be restated."""
    fingerprints: Fingerprints = field(default_factory=Fingerprints)

    def __post_init__(self) -> None:
        """Work out what follows from the fields, for the sake of speed."""
        settings, engine, generator = self.settings, self.engine, self.streams.decisions
        self.rewards = Rewards.checked(
            engine.rewards.support,
            engine.rewards.values,
            settings.binarize,
            is_unit=settings.policy.needs_unit_rewards,
        )
        self.n_rewards, self.n_pending = round(engine.observations.seen.sum()), float(self.pending.sum())
        self.needs_posterior = settings.policy.needs_posterior(settings.features is not None)
        self.pending_column = self.pending[:, None]
        self.active = ~self.retired if self.retired.any() else None
        self.is_plain = settings.features is None and settings.binarize is None and not self.restatable
        self.thompson = (
            engine.thompson_sampler(generator, settings.minimize, self.retired)
            if type(settings.policy) is Thompson
            else None
        )
        self.variates = ColumnVariates(generator, len(self.arms))
        self.first_pulls = settings.policy.rewards_needed(len(self.arms)) or None
        """What each arm needs, until all have had it."""
        self.weights: tuple[object, NumpyArray | None] = None, None
        """The last that were worked out, and for what."""
        # The rewards are compared with the prior now and then, and when one leaves this range.
        self.next_check, self.usual_low, self.usual_high = 0, math.inf, -math.inf

    @classmethod
    def create(
        cls, settings: Settings, arms: Arms, streams: Streams, analysis: ModelAnalysis | None = None
    ) -> Self:
        """With no rewards."""
        features, n_arms = _agreed(settings.features, features_of(settings.model)), len(arms)
        if analysis is None:
            model = settings.model and for_arms(settings.model, arms.labels)
            settings = replace(settings, model=model, policy=settings.policy.for_arms(arms.labels))
            analysis = analyse(model, n_arms, size_of(features), settings.engine, settings.seed)
        features = (
            None if analysis.n_features is None else features or Features(analysis.n_features, is_fixed=False)
        )
        if features and not (settings.policy.needs_posterior(True) or type(settings.policy) is Uniform):
            raise ValueError(
                f"{settings.policy} would ignore the context. Choose a policy that uses the posterior, or "
                "for a baseline without context pass None as the model."
            )
        discount = settings.half_life and 0.5 ** (1 / settings.half_life)
        engine = analysis.engine.holding(
            analysis.engine.observations, discount=discount, generator=streams.sampler, seed=settings.seed
        )
        return cls(
            replace(settings, features=features),
            arms,
            analysis,
            engine,
            streams,
            np.zeros(n_arms),
            np.zeros(n_arms, bool),
        )

    @property
    def segments(self) -> Segments:
        return self.restatable or ((None, self.engine.observations),)

    def holding(self, segments: Segments, **changes: Any) -> Self:
        """With these rewards and no others.

        It shares nothing that changes in place, but the random streams.
        """
        follow = functools.partial(Observations.followed_by, discount=self.engine.discount)
        total = functools.reduce(follow, [observations for _, observations in segments])
        engine = self.engine.holding(total, generator=changes.get("streams", self.streams).sampler)
        kept: dict[str, Any] = {"pending": self.pending.copy(), "fingerprints": self.fingerprints.gathered()}
        return replace(
            self, engine=engine, restatable=segments if len(segments) > 1 else (), **kept | changes
        )

    def restarted(self, **changes: Any) -> Self:
        """Without the draws that were made ahead, so that it goes on as a loaded copy does."""
        return self.holding(tuple((name, own.as_saved()) for name, own in self.segments), **changes)

    def for_model(self, settings: Settings, arms: Arms) -> "State":
        """With another model or other features, and perhaps one more arm."""
        fresh = State.create(settings, arms, self.streams)
        segments = self.segments
        n_new = len(arms) - len(self.arms)
        if n_new:
            segments = tuple((name, observations.with_new_arm()) for name, observations in segments)
        facts = {name: np.pad(getattr(self, name), (0, n_new)) for name in ("pending", "retired")}
        adopted = fresh.adopted(segments, self.engine.rewards.values, self.analysis.transform)
        return fresh.holding(adopted, batches=self.batches, fingerprints=self.fingerprints, **facts)

    # Requests

    def available(self, exclude: Iterable[Hashable] | None) -> NumpyArray | None:
        """A mask of the arms to choose among, or None for all."""
        if exclude is None:
            return self.active
        mask, is_one_label = ~self.retired, isinstance(exclude, str) or not isinstance(exclude, Iterable)
        labels: Iterable[Any] = [exclude] if is_one_label else exclude
        mask[list(map(self.arms.index, labels))] = False
        if not mask.any():
            raise ValueError("Every arm is excluded or retired, so there is none to choose.")
        return mask

    def bind_features(self, contexts: Contexts) -> tuple["State", NumpyArray]:
        """A state with the features of these contexts, if it is still free to take them; and their rows."""
        state, own = self, self.settings.features
        assert own is not None
        has_order = self.n_rewards or features_of(self.settings.model)
        if own.suit(contexts):
            pass
        elif own.size == contexts.n_features and own.names is None and (contexts.is_listed or not has_order):
            own = replace(own, names=contexts.names)
            state = self.restarted(settings=replace(self.settings, features=own))
        elif not (own.is_fixed or self.n_rewards or self.n_pending):
            self.analysis.require_unchanged(self.settings.model)
            own = Features(contexts.n_features, contexts.names, is_fixed=False)
            state = self.for_model(replace(self.settings, features=own), self.arms)
        state.engine.check_contexts(rows := own.arranged(contexts), own.names)
        return state, rows

    # Rewards

    def rounded(self, reward: float) -> float:
        return (
            reward
            if self.settings.binarize is None
            else float(self.rewards.rounded(reward, NumpyVariates(self.streams.decisions)))
        )

    def with_reward(self, row: Rows, given: float) -> Self:
        """As a batch of one, which is how a reward takes its place among batches that may be restated."""
        fingerprints = replace(
            self.fingerprints, recent={**self.fingerprints.recent, self.n_rewards: (row.arm.item(), given)}
        )
        where = f"for arm {self.arms.labels[row.arm.item()]!r}"
        return self.with_batch(*self.engine.observe(row, lambda _: where), fingerprints=fingerprints)

    def with_log(
        self, log: Log, batch_id: Hashable | None = None, is_restatable: bool = False
    ) -> "State | None":
        """After a log, all of which it checks first; or None if that batch has been counted."""
        require_one_experiment(log)
        state, context = (
            self.bind_features(log.contexts) if self.settings.features and len(log) else (self, None)
        )
        position, batches = state.arms.positions(log), state.batches
        is_known, is_open = batch_id in batches, batch_id is not None and batch_id in dict(self.restatable)
        needs_rows = self.engine.needs_rows or self.rewards.needs_each_reward
        digest = None if batch_id is None else Digest.of(log, position, context, needs_rows)
        if is_known:
            if digest is not None and digest.matches(batches[batch_id]):
                return None
            if not (is_open and is_restatable):
                advice = (
                    "To restate it, pass replace=True."
                    if is_open
                    else (
                        "Give new rewards a new id. A batch can be restated only if it was first sent with "
                        "replace=True."
                    )
                )
                raise ValueError(
                    f"The batch {batch_id!r} has been counted already, with other rows. {advice}"
                )
        batch, observed = state._observe(log.with_variance(self.analysis.implied_variance), position, context)
        fingerprints = self.fingerprints.with_batch(
            batch.statistics, position, log.rows if isinstance(log.decisions, Decided) else None
        )
        # An empty file may be yet to be written, so it leaves its id free.
        if not (batch.seen.any() or is_known):
            return state
        batches = batches if batch_id is None else {**batches, batch_id: digest}
        if not is_known:
            return state.with_batch(
                batch,
                observed,
                batch_id if is_restatable else None,
                batches=batches,
                fingerprints=fingerprints,
            )
        pending = np.maximum(
            state.pending - np.maximum(batch.seen - dict(self.restatable)[batch_id].seen, 0), 0
        )
        segments = tuple((name, batch if name == batch_id else old) for name, old in state.restatable)
        return state.holding(segments, batches=batches, fingerprints=fingerprints, pending=pending)

    def with_batch(
        self, batch: Observations, observed: Rows | None, restated_as: Hashable | None = None, **changes: Any
    ) -> Self:
        segments = self.restatable
        if restated_as is not None or (segments and segments[-1][0] is not None):
            segments = (*self.segments, (restated_as, batch))
        elif segments:
            segments = (*segments[:-1], (None, segments[-1][1].followed_by(batch, self.engine.discount)))
        engine, pending = self.engine.prepare(batch, observed), np.maximum(self.pending - batch.seen, 0)
        return replace(self, engine=engine, pending=pending, restatable=segments, **changes)

    def _observe(
        self, log: Log, position: NumpyArray, context: NumpyArray | None
    ) -> tuple[Observations, Rows | None]:
        engine, statistics = self.engine, log.statistics
        if log.se is not None:
            if self.analysis.noise is None:
                raise unknown_noise()
            # An estimate says as much as the number of rewards whose mean would have its standard error.
            statistics = replace(statistics, count=(self.analysis.noise[position] / log.se) ** 2)
        else:
            log.check(self.rewards)
        wants_rows = (
            engine.needs_rows
            or self.rewards.needs_each_reward
            or (log.has_rewards and len(log) <= engine.most_useful_rows)
        )
        if not len(log):
            return self.analysis.engine.observations, None
        if log.se is not None or not wants_rows:
            return Observations.of(statistics.by_arm(len(self.arms), position)), None
        rows = log.rows
        arm, reward, count = self.rewards.rounded_rows(
            rows.arm, rows.reward, rows.count, self.streams.decisions
        )
        return engine.observe(Rows(position[arm], reward, count, context), log.describer(Rows(arm, reward)))

    def adopted(self, segments: Segments, values: Array | None, transform: list[float] | None) -> Segments:
        """Rewards that were kept for a model with these values and this transform, as this one keeps them."""
        return tuple((name, self._adopt(own, values, transform)) for name, own in segments)

    def _adopt(self, old: Observations, values: Array | None, transform: list[float] | None) -> Observations:
        engine = self.engine
        statistics = old.statistics
        detail = old.detail
        where = "those that the bandit holds"
        rewards = engine.rewards if self.settings.binarize else self.rewards
        if not old.seen.any():
            return self.analysis.engine.observations
        rows = detail.rows if isinstance(detail, KeptRows) else None
        rows = replace(rows, context=None) if rows and self.settings.features is None else rows
        given = rows if transform is None else None
        if values is not None and given is not None:
            given = replace(given, reward=np.take(values, given.reward.astype(int)))
        elif values is not None and statistics.category_counts is not None and self.settings.features is None:
            category, arm = np.nonzero(statistics.category_counts)
            given = Rows(
                arm, np.take(values, category), np.asarray(statistics.category_counts)[category, arm]
            )
        has_contexts = self.settings.features is None or rows is None or rows.context is not None
        if given is not None and has_contexts:
            rewards.check_rows(given.reward, lambda _: f"in {where}")
            new = engine.observe(given, lambda _: f"in {where}")[0]
            is_same_kind = (statistics.category_counts is None) == (rewards.categories is None) and _same(
                values, rewards.values
            )
            return Observations(old.seen, statistics if is_same_kind else new.statistics, new.detail)
        variance = statistics.m2 / np.maximum(statistics.count, 1e-300)
        if not np.all(rewards.support.can_give(statistics.mean, variance) | (statistics.count < 1e-200)):
            raise ModelError(
                f"The model needs rewards that are {rewards.description}, and the bandit's are not."
            )
        if rewards.categories is None:
            statistics = replace(statistics, category_counts=None)
        is_enough = rewards.categories is None or (
            statistics.category_counts is not None and _same(values, rewards.values)
        )
        if engine.needs_rows:
            width = self.analysis.n_features
            wanted = engine.detail_of(
                Rows(np.zeros(0, int), np.zeros(0), None, None if width is None else np.zeros((0, width)))
            )
            detail = detail if rows is None or not has_contexts else engine.detail_of(rows)
            is_enough &= (
                has_contexts and type(detail) is type(wanted) and _same(transform, self.analysis.transform)
            )
        if not is_enough:
            raise ModelError(
                "The model needs the rewards themselves, and the bandit has kept only what its own model "
                "needed. Make a new bandit, and give it the log with update_many."
            )
        return Observations(old.seen, statistics, detail if engine.needs_rows else None)


def require_one_experiment(log: Log) -> None:
    if log.n_experiments > 1:
        raise ValueError(
            f"The log holds {log.n_experiments} experiments, and a bandit is one. Pass that one's rows, or "
            "learn a prior from them all with pb.fit_prior."
        )


def _same(one: Array | list[float] | None, other: Array | list[float] | None) -> bool:
    """Lists are transforms, of which format 1 has only the first few probes."""
    if one is None or other is None:
        return one is other
    return (
        np.allclose(one[: len(other)], other[: len(one)], 1e-6)
        if isinstance(one, list)
        else np.array_equal(one, other)
    )


def _agreed(own: Features | None, fitted: Features | None) -> Features | None:
    if own is None or fitted is None:
        return own or fitted
    if own.size != fitted.size or (own.names and fitted.names and own.names != fitted.names):
        raise ValueError(f"The prior was fitted to the features {fitted.public}, not {own.public}.")
    return Features(own.size, own.names or fitted.names)
