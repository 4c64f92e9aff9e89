"""All that a bandit knows. Each fact has one owner: the engine holds the rewards, and `State` the rest.

A change builds a new state and leaves the old one alone, so that a bandit takes it whole or not at all. Only
a decision and a single reward, which must be quick, change a state in place.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit.adoption import Keeping, adopted
from probbandit.bandit.analysis import ModelAnalysis, analyse
from probbandit.bandit.drift import Timeline, is_timeless
from probbandit.bandit.fingerprints import Digest, Fingerprints, packed
from probbandit.bandit.splits import Splits
from probbandit.checks import ModelError
from probbandit.engines import Engine, Observations
from probbandit.families import Rewards, Statistics
from probbandit.families.base import unknown_noise
from probbandit.fitting.adapting import applied, for_arms, require_like_indicators, takes_text
from probbandit.fitting.prior import encoding_of
from probbandit.logs import Arms, Contexts, Encoding, Features, Log, Rows, Wanted
from probbandit.logs.closed import closed_periods, open_rows
from probbandit.logs.log import Decided
from probbandit.logs.stretches import among_arms, no_stretches, stretches_of
from probbandit.policies import Policy, Uniform
from probbandit.structure import Model
from probbandit.structure.categories import with_room, with_spare_levels
from probbandit.variates import ColumnVariates, NumpyVariates

type Segments = tuple[tuple[Hashable | None, Observations], ...]
"""The rewards in order: each batch that may be restated under its id, and those between them under None."""
type Shortcut = Callable[[State], int | None]
"""Makes a decision that has no context or exclusions, or returns None to leave it to the usual way."""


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
    encoding: Encoding = field(default_factory=Encoding)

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
        if self.binarize is not None and len(self.encoding.outcomes) > 1:
            raise ValueError("binarize rounds one reward, and the model has several outcomes.")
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
    timeline: Timeline = field(default_factory=Timeline)
    """It stays empty unless the state `watches_drift`."""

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
        self.needs_posterior = settings.policy.needs_posterior(settings.encoding.width is not None)
        self.pending_column = self.pending[:, None]
        self.pending_cells: Any = self.pending.data  # The same memory, and twice as quick one cell at a time.
        self.active = ~self.retired if self.retired.any() else None
        self.is_plain = (
            settings.encoding.reward == "reward"
            and settings.encoding.width is None
            and settings.binarize is None
            and not self.restatable
        )
        self.shortcut: Shortcut | None = None
        self.has_sought_shortcut = False
        self.variates = ColumnVariates(generator, len(self.arms))
        self.first_pulls = settings.policy.rewards_needed(len(self.arms)) or None
        """What each arm needs, until all have had it."""
        self.splits = Splits(len(self.arms))
        # The rewards are compared with the prior now and then, and when one leaves this range.
        self.next_check, self.usual_low, self.usual_high = 0, math.inf, -math.inf

    @classmethod
    def create(
        cls, settings: Settings, arms: Arms, streams: Streams, analysis: ModelAnalysis | None = None
    ) -> Self:
        """With no rewards."""
        encoding, n_arms = settings.encoding, len(arms)
        if analysis is None:
            model = settings.model and for_arms(settings.model, arms.labels)
            settings = replace(settings, model=model, policy=settings.policy.for_arms(arms.labels))
            encoding = encoding.with_arm_levels(arms.labels)
            analysis = analyse(model, arms.labels, encoding, settings.engine, settings.seed)
        if encoding.is_plain:  # Only reading the model shows whether it takes a context, and how wide.
            size = analysis.n_features
            features = None if size is None else encoding.features or Features(size, is_fixed=False)
            encoding = replace(encoding, features=features)
        if (encoding.width is not None or not encoding.is_plain) and not (
            settings.policy.needs_posterior(True) or type(settings.policy) is Uniform
        ):
            what = "the model's inputs and outcomes" if encoding.inputs else "the context"
            raise ValueError(
                f"{settings.policy} would ignore {what}. Choose a policy that uses the posterior, or "
                "for a baseline without context pass None as the model."
            )
        discount = settings.half_life and 0.5 ** (1 / settings.half_life)
        engine = analysis.engine.holding(
            analysis.engine.observations, discount=discount, generator=streams.sampler, seed=settings.seed
        )
        return cls(
            replace(settings, encoding=encoding),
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
        fingerprints, timeline = self.gathered()
        kept: dict[str, Any] = {
            "pending": self.pending.copy(),
            "fingerprints": fingerprints,
            "timeline": timeline,
        }
        return replace(
            self, engine=engine, restatable=segments if len(segments) > 1 else (), **kept | changes
        )

    def restarted(self, **changes: Any) -> Self:
        """Without the draws that were made ahead, so that it goes on as a loaded copy does."""
        return self.holding(tuple((name, own.as_saved()) for name, own in self.segments), **changes)

    def for_model(self, settings: Settings, arms: Arms) -> State:
        """With another model or encoding, and perhaps more arms."""
        fresh = State.create(settings, arms, self.streams)
        segments = self.segments
        n_new = len(arms) - len(self.arms)
        if n_new:
            segments = tuple((name, observations.with_new_arms(n_new)) for name, observations in segments)
        facts = {name: np.pad(getattr(self, name), (0, n_new)) for name in ("pending", "retired")}
        adopted = fresh.adopted(segments, self.keeping)
        fingerprints, timeline = self.gathered()
        timeline = timeline.with_new_arms(n_new)
        return fresh.holding(
            adopted, batches=self.batches, fingerprints=fingerprints, timeline=timeline, **facts
        )

    @property
    def watches_drift(self) -> bool:
        return self.settings.model is not None and is_timeless(self.settings.encoding)

    def gathered(self) -> tuple[Fingerprints, Timeline]:
        """Those two, once they have taken in the latest single rewards."""
        marks, timeline = Fingerprints(self.fingerprints.kept, self.fingerprints.tail), self.timeline
        if not self.fingerprints.recent:
            return marks, timeline
        arm, reward = recent = self.fingerprints.recent_rows()
        # Under a window, conversions come in long before the failures of the same time.
        if self.watches_drift and not self.settings.encoding.window:
            timeline = timeline.with_rewards(len(self.arms), arm.astype(int), reward, self.engine.discount)
        return marks.gathered((), recent), timeline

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

    def in_play(self, exclude: Iterable[Hashable] | None) -> NumpyArray:
        return ~self.retired if (mask := self.available(exclude)) is None else mask

    def wanted(self, is_learning: bool = True) -> Wanted:
        return self.settings.encoding.wanted(is_learning, are_features_settled=not self.takes_text)

    @property
    def takes_text(self) -> bool:
        """Whether a feature that has been a number so far may yet turn out to be a category."""
        model = self.settings.model
        return takes_text(model) and not (self.n_rewards or self.n_pending or encoding_of(model).features)

    def encoded(self, contexts: Contexts, is_learning: bool) -> tuple[State, NumpyArray | None]:
        """A state that has the contexts' levels, and their features if it still may; and their rows."""
        state, old = self, self.settings.encoding
        new = old.with_optional(contexts, is_settled=bool(self.n_rewards)) if is_learning else old
        new = self.with_features_in(new, contexts).with_levels(contexts, is_learning)
        if new.width is None:
            return self, None
        rows = new.rows(contexts, is_learning)  # Whatever is wrong with them costs no compilation.
        if new is not old:
            state = self.with_encoding(new)
            rows = state.settings.encoding.rows(contexts, is_learning) if new.levels else rows
        state.engine.check_contexts(rows, new.labels)
        return state, rows

    def with_features_in(self, encoding: Encoding, contexts: Contexts) -> Encoding:
        """With the contexts' features, as far as nothing here rests on others."""
        return encoding.with_features(
            contexts,
            has_order=bool(self.n_rewards or encoding_of(self.settings.model).features),
            is_free=not (self.n_rewards or self.n_pending),
            takes_text=self.takes_text,
        )

    def with_encoding(self, new: Encoding) -> State:
        old, model, labels = self.settings.encoding, self.settings.model, self.arms.labels
        assert model is not None
        if takes_text(model):
            require_like_indicators(model, new)
            new = with_spare_levels(new)
        elif new.levels != old.levels or new.width != old.width:
            self.analysis.require_unchanged()
            new = with_room(lambda encoding: applied(model, encoding, labels), len(labels), old, new)
        settings = replace(self.settings, encoding=new)
        keeps_codes = all(new.levels[name][: len(own)] == own for name, own in old.levels.items())
        if new.width != old.width or any(new.size(name) != old.size(name) for name in new.levels):
            return self.for_model(settings, self.arms)
        if keeps_codes:
            return replace(self, settings=settings)
        if encoding_of(model).levels:  # Its params follow the levels.
            return self.for_model(settings, self.arms)
        recoded = replace(self, settings=settings)
        return recoded.holding(recoded.adopted(self.segments, self.keeping))

    # Rewards

    def rounded(self, reward: float) -> float:
        return (
            reward
            if self.settings.binarize is None
            else float(self.rewards.rounded(reward, NumpyVariates(self.streams.decisions)))
        )

    def require_closed(self, rows: Rows, place: Callable[[int], str]) -> None:
        """A row that may yet convert will come again, and would then count twice."""
        if (is_open := self.settings.encoding.is_open(rows)).any():
            raise ValueError(
                f"There has been no conversion for {place(int(is_open.argmax()))}, and its window is still "
                "open. Such rows will be restated, so send them with update_many(log, batch_id=..., "
                "replace=True), and send that batch again under the same id as it changes."
            )

    def with_reward(self, row: Rows, given: float) -> Self:
        """As a batch of one, which is how a reward takes its place among batches that may be restated."""
        fingerprints = replace(
            self.fingerprints, recent=self.fingerprints.recent + packed(row.arm.item(), given)
        )
        where = f"for arm {self.arms.labels[row.arm.item()]!r}"
        return self.with_batch(*self.engine.observe(row, lambda _: where), fingerprints=fingerprints)

    def with_log(
        self, log: Log, batch_id: Hashable | None = None, is_restatable: bool = False
    ) -> State | None:
        """After a log, all of which it checks first; or None if that batch has been counted."""
        require_one_experiment(log)
        log, encoding = self.analysis.completed(log), self.settings.encoding
        has_contexts = encoding.width is not None or bool(log.inputs)
        state, context = (
            self.encoded(log.contexts, is_learning=True) if has_contexts and len(log) else (self, None)
        )
        position, batches = state.arms.positions(log), state.batches
        if encoding.window and context is not None and not is_restatable:
            state.require_closed(replace(log.rows, context=context), log.contexts.place)
        is_known, is_open = batch_id in batches, batch_id is not None and batch_id in dict(self.restatable)
        needs_rows = state.engine.needs_rows or state.rewards.needs_each_reward
        digest = None if batch_id is None else Digest.of(log, position, context is not None, needs_rows)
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
        batch, observed = state._observe(log, position, context)
        fingerprints, timeline = self.gathered()
        fingerprints = fingerprints.with_batch(
            batch.statistics, position, log.rows if isinstance(log.decisions, Decided) else None
        )
        # An empty file may be yet to be written, so it leaves its id free.
        if not (batch.seen.any() or is_known):
            return state
        batches = batches if batch_id is None else {**batches, batch_id: digest}
        restated_as = batch_id if is_restatable else None
        if state.watches_drift:
            timeline = timeline.with_stretches(
                state._stretches(log, position), self.engine.discount, restated_as
            )
        facts: dict[str, Any] = {"batches": batches, "fingerprints": fingerprints, "timeline": timeline}
        if not is_known:
            return state.with_batch(batch, observed, restated_as, **facts)
        pending = np.maximum(
            state.pending - np.maximum(batch.seen - dict(state.restatable)[batch_id].seen, 0), 0
        )
        segments = tuple((name, batch if name == batch_id else old) for name, old in state.restatable)
        return state.holding(segments, pending=pending, **facts)

    def _stretches(self, log: Log, position: NumpyArray) -> Statistics:
        """By the bandit's arms. A batch has none until all its windows have closed."""
        window = self.settings.encoding.window
        if not len(log) or (window and open_rows(log, window).any()):
            return no_stretches(len(self.arms))
        return among_arms(stretches_of(closed_periods(log, window)[0]), len(self.arms), position)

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
        context = context if context is None or len(context) == len(arm) else np.tile(context, (2, 1))
        return engine.observe(Rows(position[arm], reward, count, context), log.describer(Rows(arm, reward)))

    @property
    def keeping(self) -> Keeping:
        return Keeping(self.engine.rewards.values, self.analysis.transform, self.settings.encoding)

    def adopted(self, segments: Segments, kept: Keeping) -> Segments:
        """Rewards that were kept in that way, as this model keeps them."""
        rewards = self.engine.rewards if self.settings.binarize else self.rewards
        return tuple((name, adopted(own, kept, self.keeping, self.engine, rewards)) for name, own in segments)


def require_whole(segments: Segments) -> None:
    """For whatever gives the rewards to another model."""
    if any(own.is_folded for _, own in segments):
        raise ModelError(
            "The bandit has folded its rewards into fewer rows, which stand for them under its own model "
            "alone. Make a new bandit, and give it the log with update_many."
        )


def require_one_experiment(log: Log) -> None:
    if log.n_experiments > 1:
        raise ValueError(
            f"The log holds {log.n_experiments} experiments, and a bandit is one. Pass that one's rows, or "
            "learn a prior from them all with pb.fit_prior."
        )


def agreed(own: Features | None, model: Model | None) -> Encoding:
    """What a model was fitted to, with these features."""
    fitted = encoding_of(model)
    if own is None or (other := fitted.features) is None:
        return replace(fitted, features=own or fitted.features)
    if own.names != other.names if own.names and other.names else own.size != other.size:
        raise ValueError(f"The prior was fitted to the features {other.public}, not {own.public}.")
    return replace(fitted, features=own if own.indicators else replace(other, names=own.names or other.names))
