"""How users' columns become the rows of numbers that engines hold.

A row has the model's inputs in the order of their names, and then the columns of its `context`. Several
outcomes count as inputs here, which are known only once the reward has come.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_FEATURE
from probbandit.logs.arm_features import ArmFeatures
from probbandit.logs.contexts import Contexts, Kind, Wanted
from probbandit.logs.features import Features
from probbandit.logs.levels import (
    Levels,
    Ranked,
    check_level_count,
    decode_level,
    encode_level,
    in_order,
    recoded,
    warn_of_look_alikes,
)
from probbandit.logs.log import Rows
from probbandit.logs.window import Window

FIRST_SIZE = 4
"""The number of levels with which a model is called until it has any. Saved signatures rest on it."""


@dataclass(frozen=True)
class Input:
    """An argument of a model."""

    name: str
    source: Literal["row", "arm", "outcome"] = "row"
    dtype: Literal["float", "int", "bool"] = "float"
    counter: str | None = None
    """The argument that takes a category's number of levels."""
    is_optional: bool = False
    use: Literal["deciding", "learning", "exposure"] = "deciding"
    """Worth is proportional to an exposure, which a decision takes to be 1 unless it is given."""
    window: Window | None = None
    """For the time that a row has waited for its reward."""

    @property
    def kind(self) -> Kind:
        if self.counter:
            return Kind.CATEGORY
        if self.window and self.window.is_duration:
            return Kind.DURATION
        return Kind.NUMBER_OR_MISSING if self.source == "outcome" else Kind.NUMBER

    @property
    def is_from_zero(self) -> bool:
        return self.use == "exposure" or self.window is not None


@dataclass(frozen=True)
class Encoding:
    features: Features | None = None
    inputs: tuple[Input, ...] = ()
    outcomes: tuple[str, ...] = ("reward",)
    """Each comes after those on which it depends."""
    levels: Mapping[str, Levels] = field(default_factory=dict)
    """Of the categories, by code. An optional one that is not here is absent."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The number that the model is given for each category, which may leave spare levels."""
    arm_features: ArmFeatures | None = None
    unread: tuple[str, ...] = field(default=(), compare=False)
    """The arguments that are left at their default of None."""

    @cached_property
    def reward(self) -> str:
        """The outcome that every row has, and that an arm's statistics are of."""
        return next(iter(self.outcomes), "reward")

    @cached_property
    def columns(self) -> tuple[Input, ...]:
        present = (each for each in self.inputs if each.name in self.levels or not each.is_optional)
        return tuple(sorted((each for each in present if each.source != "arm"), key=lambda each: each.name))

    @cached_property
    def width(self) -> int | None:
        """None if a row has nothing but its arm and its reward."""
        if self.features is None:
            return len(self.columns) or None
        return len(self.columns) + self.features.size

    @property
    def is_plain(self) -> bool:
        """Whether the model can be called as it is."""
        return not self.columns and not self.arm_kinds and self.reward == "reward"

    @cached_property
    def window(self) -> Window | None:
        """If rewards may come late, which the input `elapsed` then tells."""
        return next((each.window for each in self.inputs if each.window), None)

    def is_open(self, rows: Rows) -> NumpyArray:
        """Whether each may yet convert."""
        if self.window is None:
            return np.zeros(len(rows.arm), bool)
        return self.window.is_open(rows.reward, self.values_of("elapsed", rows))

    @cached_property
    def needs_context(self) -> bool:
        """For a decision."""
        return self.features is not None or any(each.use == "deciding" for each in self.columns)

    @cached_property
    def labels(self) -> list[object]:
        """Of a row's columns, if they have names."""
        features = self.features.labels if self.features and (self.features.names or self.columns) else []
        return [*(each.name for each in self.columns), *features]

    def names(self, *, source: str = "row", use: str | None = None) -> list[str]:
        own = self.inputs if source == "arm" else self.columns
        return [each.name for each in own if each.source == source and use in (None, each.use)]

    def size(self, name: str) -> int:
        return self.sizes.get(name) or len(self.levels.get(name, ())) or FIRST_SIZE

    @property
    def arm_kinds(self) -> dict[str, Kind]:
        return {each.name: each.kind for each in self.inputs if each.source == "arm"}

    def wanted(self, is_learning: bool = True, are_features_settled: bool = False) -> Wanted:
        read = [
            each for each in self.inputs if each.source != "arm" and (is_learning or each.use != "learning")
        ]
        return Wanted(
            {each.name: each.kind for each in read},
            {} if self.features is None else self.features.kinds(are_features_settled),
            self.features is not None or not self.inputs,
            frozenset(each.name for each in read if each.is_optional),
            self.outcomes,
            self.unread,
        )

    def made_up(self, n_rows: int) -> NumpyArray:
        """The columns of the inputs, from no random generator, since a model's signature uses them."""
        rows, turn = made_up_numbers(n_rows, len(self.columns)), np.arange(n_rows)
        for at, each in enumerate(self.columns):
            if each.counter:
                rows[:, at] = turn % self.size(each.name)
            elif each.dtype != "float" or each.source == "outcome":
                rows[:, at] = 1 - turn % 3 // 2
            elif each.use == "exposure":
                rows[0, at] = 1
        return rows

    @cached_property
    def usual_row(self) -> NumpyArray:
        """Whatever a decision does not need has these values."""
        return self.made_up(1)

    # Growing

    def with_levels(self, contexts: Contexts, is_learning: bool) -> Self:
        """With any new levels in their places."""
        levels = dict(self.levels)
        for each in self.columns:
            if each.counter and each.name in contexts.inputs and (is_learning or each.use == "deciding"):
                known, found = (
                    levels.get(each.name, ()),
                    contexts.codes(each.name, contexts.inputs[each.name])[1],
                )
                new = set(found).difference(known)
                # A level that came as plain text learns its place from the first ordered categorical that has
                # it.
                if new or _ranked(found) - _ranked(known):
                    check_level_count([*known, *new], each.name)
                    warn_of_look_alikes(known, in_order(new), each.name)
                    levels[each.name] = in_order([*known, *found])
        is_same = all(own is self.levels.get(name) for name, own in levels.items())
        features = self.features and self.features.with_levels(contexts, is_learning)
        return (
            self if is_same and features is self.features else replace(self, levels=levels, features=features)
        )

    def with_optional(self, contexts: Contexts, is_settled: bool) -> Self:
        """With the optional categories that the first rewards have. Later ones must do as those did."""
        new = [each.name for each in self.inputs if each.is_optional and each not in self.columns]
        if not (new := [name for name in new if name in contexts.inputs]):
            return self
        if is_settled:
            raise ValueError(
                f"These rewards have a {new[0]}, and the bandit's first ones had none, so they cannot be "
                f"compared. Leave {new[0]!r} out, or make a new bandit and give it to all of them."
            )
        return replace(self, levels={**self.levels, **dict.fromkeys(new, ())})

    def with_arm_levels(self, labels: list[Hashable]) -> Self:
        if self.arm_features is None:
            return self
        found = self.arm_features.of_arms(labels, self.arm_kinds).levels
        return replace(
            self,
            levels={
                **self.levels,
                **{name: in_order([*own, *self.levels.get(name, ())]) for name, own in found.items()},
            },
        )

    def with_features(self, contexts: Contexts, *, has_order: bool, is_free: bool, takes_text: bool) -> Self:
        """With the contexts' features, as far as it may still take them.

        Args:
            has_order: Whether anything rests on the order of the features so far.
            is_free: Whether nothing rests on their number either.
            takes_text: Whether the model is one for which indicators may stand in for a category.
        """
        if (own := self.features) is None:
            return self
        contexts.require_features()
        if own.suit(contexts):
            pass
        elif own.size == contexts.n_features and own.names is None and (contexts.is_listed or not has_order):
            own = replace(own, names=contexts.names)
        elif is_free and not own.is_fixed:
            own = Features(contexts.n_features, contexts.names, is_fixed=False)
        own = own.with_categories(contexts) if takes_text else own
        return self if own is self.features else replace(self, features=own)

    # Encoding

    def one_row(self, given: Any, is_learning: bool) -> NumpyArray | None:
        """A short cut for one context that is just as it should be. Any other gives None."""
        if not self.inputs or self.width is None:
            return None if self.features is None else self.features.one_row(given)
        given = {} if given is None else given
        if is_learning and self.window and self.window.is_duration:
            return None
        if self.features is not None or type(given) is not dict or not self._unexpected.isdisjoint(given):
            return None
        row = self.usual_row.copy()
        try:
            for at, each in enumerate(self.columns):
                if is_learning or each.use == "deciding" or (each.use == "exposure" and each.name in given):
                    value = self._codes[each.name][given[each.name]] if each.counter else given[each.name]
                    if not (abs(value) <= MAX_FEATURE and _allows(each, value)):
                        return None
                    row[0, at] = value
        except KeyError, TypeError, ValueError:
            return None
        return row

    @cached_property
    def _unexpected(self) -> frozenset[str]:
        return frozenset(each.name for each in self.inputs if each not in self.columns)

    @cached_property
    def _codes(self) -> dict[str, dict[Hashable, int]]:
        return {name: {level: code for code, level in enumerate(own)} for name, own in self.levels.items()}

    def rows(self, contexts: Contexts, is_learning: bool) -> NumpyArray:
        """Rows by `width`, for contexts whose levels it has."""
        features = [] if self.features is None else [self.features.arranged(contexts)]
        if features and not self.columns:
            return features[0]
        rows = np.hstack([self.usual_row.repeat(len(contexts), axis=0), *features])
        for at, each in enumerate(self.columns):
            if each.name in contexts.inputs and (is_learning or each.use != "learning"):
                rows[:, at] = self.column(each, contexts)
            elif is_learning or each.use == "deciding":
                raise ValueError(self._lack(each))
        return rows

    def column(self, each: Input, contexts: Contexts) -> NumpyArray:
        given = contexts.inputs[each.name]
        if each.counter:
            return recoded(*contexts.codes(each.name, given), self.levels[each.name])
        numbers = contexts.numbers(each.name, given, may_be_missing=each.source == "outcome")
        if (is_wrong := np.logical_not(_allows(each, numbers)) & ~np.isnan(numbers)).any():
            rule = {"bool": "true or false", "int": "a whole number", "float": "a number"}[each.dtype]
            raise ValueError(
                f"The input {each.name!r} in {contexts.place(row := int(is_wrong.argmax()))} is "
                f"{numbers[row]:g}, but the model uses it as "
                f"{rule}{' from 0 up' * each.is_from_zero}."
            )
        return numbers

    def _lack(self, each: Input) -> str:
        reason = "an arm's worth depends on it" if each.use == "deciding" else "the model needs it to learn"
        reason = "the bandit's first rewards had it" if each.is_optional else reason
        return (
            f"The input {each.name!r} is missing, and {reason}. Pass it as in context={{{each.name!r}: ...}}."
        )

    def before_outcomes(self, contexts: Contexts) -> Contexts:
        """With missing values for its outcomes, and 1 for any exposure that the contexts lack."""
        outcomes = dict.fromkeys(self.names(source="outcome"), np.full(len(contexts), np.nan))
        exposures = dict.fromkeys(self.names(use="exposure"), np.ones(len(contexts)))
        return replace(contexts, inputs={**exposures, **contexts.inputs, **outcomes})

    def place_of(self, name: str) -> int:
        return [each.name for each in self.columns].index(name)

    def values_of(self, outcome: str, rows: Rows) -> NumpyArray:
        if outcome == self.reward:
            return rows.reward
        return np.asarray(rows.context)[:, self.place_of(outcome)]

    def exposure(self, rows: NumpyArray | None) -> NumpyArray | float:
        """The product of each row's exposures."""
        places = [at for at, each in enumerate(self.columns) if each.use == "exposure"]
        return 1.0 if rows is None or not places else np.asarray(rows[:, places].prod(axis=1))

    def decoded(self, rows: NumpyArray) -> Contexts:
        """The inputs of rows that it made."""
        inputs = {each.name: rows[:, at] for at, each in enumerate(self.columns)}
        return Contexts(rows[:, :0], None, inputs=inputs, levels=self.levels)

    def translated(self, rows: NumpyArray | None, old: Encoding) -> NumpyArray | None:
        """Rows that another made, as this one would. None if they lack something."""
        if rows is None or self.width is None or (self.features is not None and old.features is None):
            return None
        contexts = old.decoded(rows)
        if any(each.name not in contexts.inputs for each in self.columns):
            return None
        features = rows[:, len(old.columns) :] if self.features else rows[:, :0]
        rows = np.column_stack([*(self.column(each, contexts) for each in self.columns), features])
        return np.pad(rows, [(0, 0), (0, self.width - rows.shape[1])])

    # Saving

    def to_data(self) -> dict[str, Any]:
        """All but the features. What follows from the model is only a record of what the rows hold."""
        return {
            "inputs": [[each.name, each.source, each.counter, each.is_optional] for each in self.inputs],
            "outcomes": self.outcomes,
            "levels": {name: list(map(encode_level, own)) for name, own in self.levels.items()},
            "sizes": self.sizes,
            "arm_features": self.arm_features and self.arm_features.to_data(),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any] | None, features: Features | None) -> Self:
        if data is None:
            return cls(features)
        return cls(
            features,
            tuple(Input(name, source, "float", *rest) for name, source, *rest in data["inputs"]),
            tuple(data["outcomes"]),
            {name: tuple(map(decode_level, own)) for name, own in data["levels"].items()},
            data["sizes"],
            data["arm_features"] and ArmFeatures.from_data(data["arm_features"]),
        )


def _ranked(levels: Levels) -> set[Hashable]:
    return {level for level in levels if isinstance(level, Ranked)}


def _allows(each: Input, value: Any) -> Any:
    is_whole = each.dtype == "float" or (
        value % 1 == 0 if each.dtype == "int" else (value == 0) | (value == 1)
    )
    return is_whole & (not each.is_from_zero or value >= 0)


def made_up_numbers(n_rows: int, n_columns: int) -> NumpyArray:
    """Between 0 and 1, from no random generator that might change, since a model's signature uses them."""
    cells = np.arange(n_rows)[:, None] * 1.7 + np.arange(n_columns) * 2.4
    return np.asarray(0.5 + 0.4 * np.sin(0.3 + cells))
