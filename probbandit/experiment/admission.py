"""What an experiment takes in. A row that the bandit could not learn from would stop every later refresh."""

import datetime
import json
import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from uuid import UUID

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit import State
from probbandit.bandit.contexts import outcomes_of
from probbandit.checks import MAX_FEATURE, as_float, check_regression_size
from probbandit.experiment.clock import Clock
from probbandit.logs import Contexts, Encoding, Rows, read_contexts
from probbandit.logs.encoding import made_up_numbers
from probbandit.logs.levels import level_of
from probbandit.logs.read import MEASURES

type Context = dict[str, Any]
type Outcomes = dict[str, float]

MAX_TEXT = 256
"""The characters of a key, an event id or a level."""
MAX_CONTEXT = 32_768
MAX_EXAMPLES = 1000
FEATURES = "features"
"""The name under which a context holds features that have no names of their own."""
_COLUMNS = frozenset({"decision_id", "key", "decided_at", "arm", "propensity", "reward", "experiment"})
RESERVED = _COLUMNS.union(MEASURES, ["context"])


def identifier(name: str, given: object) -> str:
    """A key or an event id as it is stored. The number 7 and the text "7" are the same one."""
    if isinstance(given, bool) or not isinstance(given, str | int | np.integer | UUID):
        raise TypeError(f"{name} must be text or a whole number, not {reprlib.repr(given)}.")
    if not (0 < len(text := str(given)) <= MAX_TEXT and text.isprintable()):
        raise ValueError(f"{name} must be 1 to {MAX_TEXT} printable characters, not {reprlib.repr(text)}.")
    return text


@dataclass(frozen=True)
class Admission:
    """It runs no fit and compiles nothing for a new level, so a request can wait for it.

    Args:
        origin: The experiment's bandit before any rows.
        encoding: Of what callers give, with all the levels that the examples have brought.
        n_examples: The stored contexts that it has read, each of which was the first with some level.
        first: The first of those, which says which features are categories.
    """

    origin: State
    clock: Clock
    encoding: Encoding
    n_examples: int = 0
    first: Contexts | None = None

    @classmethod
    def of(cls, origin: State, clock: Clock) -> Self:
        clock.require_suits(origin)
        own, names, filled = origin.settings.encoding, clock.inputs_of(origin), clock.fills(origin)
        if taken := _COLUMNS.intersection([*names, *((own.features and own.features.names) or ())]):
            raise ValueError(f"An experiment's log has its own column {min(taken)!r}, so rename the model's.")
        inputs = tuple(
            each
            for each in own.inputs
            if each.name in names and (each.name not in filled or (each.counter and each.use == "deciding"))
        )
        levels = {each.name: own.levels.get(each.name, ()) for each in inputs if each.counter}
        admission = cls(
            origin, clock, replace(own, inputs=inputs, levels=levels, outcomes=(), arm_features=None)
        )
        if clock.window:
            _ = admission.no_reward
        return admission

    # Contexts

    @cached_property
    def names(self) -> frozenset[str] | None:
        """Those that the model reads from a context; or None if the first context is yet to name them."""
        features, inputs = self.encoding.features, frozenset(self.encoding.names())
        if features is not None and features.names is None:
            return inputs | {FEATURES} if features.is_fixed or self._are_features_settled else None
        return inputs.union((features and features.names) or ())

    @cached_property
    def _are_features_settled(self) -> bool:
        return bool(self.n_examples or self.origin.n_rewards or self.origin.n_pending)

    @cached_property
    def _has_numeric_inputs(self) -> bool:
        """A likelihood may rule some of their values out."""
        return not all(each.counter for each in self.encoding.inputs)

    def admitted(self, given: Any, now: int) -> tuple[Context, bool]:
        """The context as it is stored, with each level spelt one way; and whether it has anything new."""
        if given is None and self.encoding.width is None:
            return {}, False
        context = self._named(given, now)
        if self.encoding.width is None:
            return context, False
        grown, is_first = self, self.encoding.features is not None and not self._are_features_settled
        row = self.encoding.one_row(own := self.for_model(context), True)
        if row is None or is_first:
            contexts = self._read(own)
            grown = replace(self, encoding=self._grown(contexts))
            row = grown.encoding.rows(contexts, True)
            context |= grown._plain_values(contexts, context)
        self.origin.engine.check_contexts(grown._as_origin_has_it(context, {}, row), None)
        if self.clock.window and self._has_numeric_inputs:
            grown.require_allowed(
                [0], [context], [self.no_reward], lambda _: "for this context, if none comes,"
            )
        is_new = is_first or grown.encoding is not self.encoding
        return {name: _storable(name, value) for name, value in context.items()}, is_new

    def knows(self, context: Context, now: int) -> bool:
        """Whether it has every level of a stored context."""
        try:
            return not self.admitted(self.given_in(context), now)[1]
        except ValueError:
            return False

    def _plain_values(self, contexts: Contexts, given: Context) -> Context:
        """Of one context, as the model reads them."""
        if contexts.names is None and contexts.n_features:
            return {FEATURES: contexts.values[0].tolist()}
        cells = dict(zip(contexts.names or (), contexts.values[0].tolist(), strict=True))
        cells |= {name: column.item() for name, column in contexts.inputs.items()}
        for name, levels in contexts.levels.items():
            cells[name] = level = levels[int(cells[name])]
            if type(level) not in (int, float):
                continue
            is_text, own = isinstance(given[name], str), self.origin.settings.encoding.features
            if is_text and type(level) is float and given[name].strip() != str(level):
                raise ValueError(
                    f"The category {name!r} has {given[name]!r}, which reads as the number {level}. If it is "
                    "that number, spell it so; if it is a version, put a letter before it."
                )
            if own is not None and name not in (*contexts.inputs, *own.categories):
                if not is_text:
                    raise ValueError(
                        f"The feature {name!r} is a category, since the experiment's first decision gave it "
                        f"as text, so {level} must be text too. If it is meant to be a number, create the "
                        "experiment again."
                    )
                cells[name] = str(level)
        return cells

    def _named(self, given: Any, now: int) -> Context:
        given = {} if given is None else given
        context = dict(given.items()) if hasattr(given, "items") else {FEATURES: given}
        if FEATURES in context and self.encoding.features is None and not hasattr(given, "items"):
            raise TypeError(f"context must be a dict of names and values, not {reprlib.repr(given)}.")
        for name in context:
            if not isinstance(name, str):
                raise TypeError(f"A context's names must be text, not {reprlib.repr(name)}.")
            if name in self.reserved:
                raise ValueError(
                    f"{name!r} means something else in a log, so a context cannot have that name."
                )
        if self.clock.period and "period" in self.encoding.levels:
            context["period"] = period_of(now, self.clock.period)
        context = self.blanks | context
        if self.encoding.width is None:
            return {name: _storable(name, value) for name, value in context.items()}
        return context

    @cached_property
    def blanks(self) -> Context:
        """An optional category that a caller leaves out has the level None."""
        settled = self.origin.settings.encoding.columns
        return {each.name: None for each in self.encoding.inputs if each not in settled}

    def given_in(self, context: Context) -> Context:
        """A stored one, less what the experiment filled in."""
        return {name: value for name, value in context.items() if name not in self.reserved}

    def kept(self, context: Context, keep: Collection[str]) -> Context:
        """What the model reads of it, and these names."""
        names = self.names
        return {
            name: own
            for name, own in self.given_in(context).items()
            if names is None or name in names or name in keep
        }

    def for_deciding(self, context: Context) -> Any:
        """The part of it on which an arm's worth depends."""
        later = self.encoding.names(use="learning")
        return self.for_model(
            {name: own for name, own in context.items() if name not in later} if later else context
        )

    @cached_property
    def reserved(self) -> frozenset[str]:
        """The log's own columns, and those that a reader of it would take for something else."""
        timed = ["period"] * bool(self.clock.period) + ["elapsed"] * bool(self.clock.window)
        read = [*self.encoding.names(), *((self.encoding.features and self.encoding.features.names) or ())]
        return RESERVED.difference(read).union(timed, self.origin.settings.encoding.outcomes)

    def for_model(self, context: Context) -> Any:
        """The part of it that the model reads."""
        names, features = self.names, self.encoding.features
        if features is not None and features.names is None and FEATURES in context:
            if self.encoding.inputs:
                raise ValueError(
                    "The model has inputs too, so name its features: Bandit(..., features=[...])."
                )
            return context[FEATURES]
        if names is None or context.keys() <= names:
            return context
        return {name: value for name, value in context.items() if name in names}

    def _read(self, own: Any) -> Contexts:
        for name, value in own.items() if isinstance(own, dict) else ():
            _storable(name, value)
        if self.encoding.features is not None and isinstance(own, dict) and not own:
            wanted = self.encoding.features.names or (FEATURES,)
            raise ValueError(f"The model needs a context with {', '.join(map(repr, wanted))}.")
        is_settled = self._are_features_settled or not self.origin.takes_text
        contexts = read_contexts(own, self.encoding.wanted(are_features_settled=is_settled))
        if contexts.is_batch:
            raise ValueError("A decision takes one context, with one value for each name.")
        return contexts

    def _grown(self, contexts: Contexts) -> Encoding:
        encoding = self.encoding
        if not self._are_features_settled:
            encoding = self.origin.with_features_in(encoding, contexts)
        grown = encoding.with_levels(contexts, True)
        if grown.features is not None and grown.features.indicators:
            check_regression_size(len(self.origin.arms), grown.features.size)
        return grown

    def with_examples(self, examples: Iterable[str]) -> Self:
        """With the levels of some stored contexts."""
        for example in examples:
            contexts = self._read(self.for_model(json.loads(example)))
            self = replace(
                self,
                encoding=self._grown(contexts),
                n_examples=self.n_examples + 1,
                first=self.first or contexts,
            )
        return self

    def require_room(self) -> None:
        if self.n_examples >= MAX_EXAMPLES:
            raise ValueError(
                f"The context has a new level, and {MAX_EXAMPLES:,} decisions have brought one already, "
                "which is the limit. If a category is an id or free text, leave it out or group it."
            )

    def taught(self, state: State) -> State:
        """A state that has all of these levels and features, so that no decision has to add them."""
        if self.first is None:
            return state
        levels, features = dict(self.encoding.levels), self.encoding.features
        for name, level in features.indicators if features else ():
            if name in self.first.levels:
                levels[name] = (*levels.get(name, ()), level)
        turn = np.arange(max(map(len, levels.values()), default=1))
        codes = {name: turn % len(own) for name, own in levels.items() if own}
        values = self.first.values.repeat(len(turn), axis=0)
        for at, name in enumerate(self.first.names or ()):
            values[:, at] = codes.pop(name, values[:, at])
        old = state.settings.encoding
        every_level = replace(self.first, values=values, inputs=codes, levels=levels)
        new = state.with_features_in(old, self.first).with_levels(every_level, True)
        return state if new is old else state.with_encoding(new)

    # Rewards

    @cached_property
    def counts_open_rows(self) -> bool:
        """Whether a reward counts while it may change: with no window, or if the model takes `elapsed`."""
        return not self.clock.window or "elapsed" in self.clock.fills(self.origin)

    def outcomes(self, reward: Any) -> Outcomes:
        """One event's, without any that are missing."""
        encoding = self.origin.settings.encoding
        if hasattr(reward, "keys") or len(encoding.outcomes) > 1:
            return {name: own for name, own in outcomes_of(encoding, reward).items() if not math.isnan(own)}
        if not math.isfinite(number := as_float(reward)):
            raise ValueError(f"A reward must be a finite number, not {reprlib.repr(reward)}.")
        return {encoding.reward: number}

    def require_allowed(
        self,
        arms: Sequence[int],
        contexts: Sequence[Context],
        totals: Sequence[Outcomes],
        where: Callable[[int], str],
    ) -> None:
        origin, encoding = self.origin, self.origin.settings.encoding
        reward = np.array([own.get(encoding.reward, np.nan) for own in totals])
        origin.rewards.check_rows(reward, where)
        for at, own in enumerate(totals if len(encoding.outcomes) > 1 else ()):
            if any(abs(number) > MAX_FEATURE for number in own.values()):
                raise ValueError(f"An outcome {where(at)} is beyond the limit of {MAX_FEATURE:g}.")
        if origin.settings.binarize is not None or not totals:
            return
        rows = Rows(np.array(arms), reward)
        if encoding.width is not None:
            rows = replace(
                rows, context=np.vstack(list(map(self._as_origin_has_it, contexts, totals, strict=True)))
            )
        if not origin.engine.observed(rows)[1].all():
            origin.engine.observe(rows, where)

    @cached_property
    def no_reward(self) -> Outcomes:
        """What a decision counts as when its window closes on nothing."""
        encoding = self.origin.settings.encoding
        for zeros in {encoding.reward: 0.0}, dict.fromkeys(encoding.outcomes, 0.0):
            try:
                self.require_allowed([0], [{}], [zeros], lambda _: "of such a decision")
            except ValueError as error:
                refusal = error
            else:
                return zeros
        raise ValueError(
            f"With a window, a decision that gets no reward counts as 0. {refusal} If every reward "
            "will be sent, pass window=None."
        )

    @cached_property
    def _stand_in(self) -> NumpyArray:
        own = self.origin.settings.encoding
        return np.hstack([own.usual_row, made_up_numbers(1, own.features.size if own.features else 0)])

    def _as_origin_has_it(
        self, context: Context, outcomes: Outcomes, row: NumpyArray | None = None
    ) -> NumpyArray:
        """A row for the origin's engine, in which a level that it knows stands for any that it may not."""
        own = self.origin.settings.encoding
        found = self._stand_in.copy()
        for at, each in enumerate(own.columns):
            if each.source == "outcome":
                found[0, at] = outcomes.get(each.name, np.nan) if outcomes else found[0, at]
            elif not each.counter and each.name in context:
                found[0, at] = context[each.name]
        features = self.encoding.features
        if own.features and features and own.features.size == features.size and not features.indicators:
            if (
                row is None
                and context
                and (row := self.encoding.one_row(self.for_model(context), True)) is None
            ):
                row = self.encoding.rows(self._read(self.for_model(context)), True)
            if row is not None:
                found[0, len(own.columns) :] = row[0, len(self.encoding.columns) :]
        return found


def period_of(time: int, length: int) -> str:
    """Its start in UTC."""
    return (datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=time - time % length)).isoformat()


def as_text(context: Mapping[str, Any]) -> str | None:
    text = json.dumps(context, separators=(",", ":"))
    if len(text) > MAX_CONTEXT:
        raise ValueError(
            f"The context takes {len(text):,} characters as JSON, and the limit is {MAX_CONTEXT:,}."
        )
    return text if context else None


def _storable(name: str, value: Any) -> Any:
    """As JSON that reads back as the same number or level."""
    if value is None or type(value) is bool or (type(value) in (int, float) and abs(value) < 2**63):
        return value
    if name == FEATURES and np.ndim(value) == 1:
        return np.asarray(value, float).tolist()
    if isinstance(value, str) and not (len(value) <= MAX_TEXT and value.isprintable()):
        raise ValueError(f"{name!r} in the context must be at most {MAX_TEXT} printable characters.")
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, dict | list) and not isinstance(
        level := level_of(value, name), datetime.timedelta
    ):
        return level.isoformat() if isinstance(level, datetime.date) else level
    raise TypeError(
        f"{name!r} in the context is {reprlib.repr(value)}, which is not text, a number or a date."
    )
