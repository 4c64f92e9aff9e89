"""The columns of a model's `context`, and turning users' features into them."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_FEATURE, MAX_FEATURES, whole_number
from probbandit.logs.contexts import Contexts, Kind, distinct_names
from probbandit.logs.levels import in_order, warn_of_look_alikes
from probbandit.saving import decode_label, encode_label


@dataclass(frozen=True)
class Features:
    """The columns are the features that are numbers, then the indicators, and then any that are spare."""

    size: int
    """Of the columns."""
    names: tuple[str, ...] | None = None
    """Of the features as the user gives them."""
    is_fixed: bool = True
    """As opposed to taken from whatever context came first."""
    indicators: tuple[tuple[str, Hashable], ...] = ()
    """Each is 1 where a category has a level, or where a number is missing, which is the level None."""
    fills: Mapping[str, float] = field(default_factory=dict)
    """For each number that may be missing, what then stands in for it."""

    @classmethod
    def of(cls, given: int | Iterable[str]) -> Self:
        if isinstance(given, str | bytes | set | frozenset):
            raise TypeError(f"features must be a count or an ordered list of names, not {given!r}.")
        names = distinct_names(given) if isinstance(given, Iterable) else None
        size = given if names is None else len(names)
        return cls(whole_number("The number of features", size, least=0, most=MAX_FEATURES), names)

    @property
    def public(self) -> list[str] | int:
        return self.size if self.names is None else list(self.names)

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.indicators if name not in self.fills))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for name in self.names or () if name not in self.categories)

    @property
    def n_numbers(self) -> int:
        return len(self.numbers) if self.indicators else self.size

    @property
    def labels(self) -> list[str] | range:
        """Of the columns that are in use."""
        indicators = [f"{name}={'missing' if level is None else level}" for name, level in self.indicators]
        return range(self.size) if self.names is None else [*self.numbers, *indicators]

    def kinds(self, are_settled: bool) -> dict[str, Kind]:
        kinds = dict.fromkeys(self.names or (), Kind.NUMBER if are_settled else Kind.ANY)
        return (
            kinds
            | dict.fromkeys(self.fills, Kind.NUMBER_OR_MISSING)
            | dict.fromkeys(self.categories, Kind.CATEGORY)
        )

    # Growing

    def with_categories(self, contexts: Contexts, weights: NumpyArray | None = None) -> Self:
        """For a model that has learnt nothing yet.

        Given the rows' weights, it allows for missing numbers too.
        """
        if self.names is None or contexts.names is None or not self.suit(contexts):
            return self
        columns = dict(zip(contexts.names, contexts.values.T, strict=True))
        fills, indicators = dict(self.fills), list(self.indicators)
        for name in self.numbers:
            if name in contexts.levels:
                warn_of_look_alikes((), in_order(contexts.levels[name]), name)
                indicators += [(name, level) for level in in_order(contexts.levels[name])]
            elif weights is not None and name not in fills and (is_missing := np.isnan(columns[name])).any():
                known = ~is_missing
                fills[name] = (
                    float(np.average(columns[name][known], weights=weights[known])) if known.any() else 0.0
                )
                indicators.append((name, None))
        if len(indicators) == len(self.indicators):
            return self
        grown = replace(self, indicators=tuple(indicators), fills=fills)
        return replace(grown, size=grown._n_used())

    def with_levels(self, contexts: Contexts, is_learning: bool) -> Self:
        """With an indicator for each new level that has a reward. Until then a spare column stands for it."""
        if not (self.categories and contexts.names and self.suit(contexts)):
            return self
        new = []
        for name in self.categories:
            found = contexts.codes(name, contexts.values[:, contexts.names.index(name)])[1]
            own = [level for level in in_order(found) if level not in self._places[name]]
            warn_of_look_alikes(self._places[name] if own else (), own, name)
            new += [(name, level) for level in own]
        grown = replace(self, indicators=(*self.indicators, *new)) if new and is_learning else self
        n_needed = min(grown._n_used() + len(self.categories) * (not is_learning), MAX_FEATURES)
        if not new or n_needed <= self.size:
            return grown
        return replace(grown, size=min(n_needed + len(self.categories) + n_needed // 4, MAX_FEATURES))

    def _n_used(self) -> int:
        if (n_used := len(self.labels)) > MAX_FEATURES:
            name = max(self._places, key=lambda name: len(self._places[name]))
            raise ValueError(
                f"The feature {name!r} has {len(self._places[name]):,} levels, which brings the features to "
                f"{n_used:,}, and the limit is {MAX_FEATURES}. If it is an id, leave it out; otherwise group "
                "its rarer levels."
            )
        return n_used

    @cached_property
    def _places(self) -> dict[str, dict[Hashable, int]]:
        places: dict[str, dict[Hashable, int]] = {}
        for at, (name, level) in enumerate(self.indicators, len(self.numbers)):
            places.setdefault(name, {})[level] = at
        return places

    # Encoding

    @cached_property
    def _by_name(self) -> Callable[[Any], Any]:
        names = self.numbers
        return (
            operator.itemgetter(*names) if len(names) > 1 else lambda given: [given[name] for name in names]
        )

    def one_row(self, given: Any) -> NumpyArray | None:
        """A short cut for one context that is just as it should be. Any other gives None."""
        try:
            if type(given) is dict and self.names:
                numbers, size = self._by_name(given), len(self.names)
                if self.indicators:
                    return self._with_indicators(numbers, given) if len(given) == size else None
            elif self.indicators:
                return None
            elif type(given) is np.ndarray and given.dtype.char == "d" and given.shape == (self.size,):
                return given[None] if self.size and ddot(given, given) <= MAX_FEATURE**2 else None
            elif type(given) is np.ndarray and given.dtype.kind in "biuf":
                numbers = given.tolist()
            elif type(given) is list:
                numbers = given
            else:
                return None
            is_right = len(given) == self.size and math.hypot(*numbers) <= MAX_FEATURE
        except KeyError, OverflowError, TypeError:
            return None
        return np.asarray(given if type(given) is np.ndarray else numbers, float)[None] if is_right else None

    def _with_indicators(self, numbers: Any, given: dict[str, Any]) -> NumpyArray | None:
        if not math.hypot(*numbers) <= MAX_FEATURE:
            return None
        row = np.zeros(self.size)
        row[: len(numbers)] = numbers
        for name in self.categories:
            row[self._places[name][given[name]]] = 1.0
        return row[None]

    def suit(self, contexts: Contexts) -> bool:
        if contexts.names is None:
            return contexts.n_features == self.size and not self.indicators
        return set(contexts.names) == set(self.names or ())

    def arranged(self, contexts: Contexts) -> NumpyArray:
        """Rows by these columns, or an error that says how the contexts differ."""
        contexts.require_features()
        if not self.suit(contexts):
            raise ValueError(self._mismatch(contexts))
        names: Iterable[str | int] = contexts.names or self.names or range(self.size)
        is_as_given = contexts.names in (None, self.names) and not (self.indicators or contexts.levels)
        if is_as_given and np.isfinite(contexts.values).all():
            return contexts.values
        columns, rows = dict(zip(names, contexts.values.T, strict=True)), np.zeros((len(contexts), self.size))
        numbers: Iterable[str | int] = self.numbers if self.names else range(self.size)
        for at, name in enumerate(numbers):
            rows[:, at] = contexts.numbers(name, columns[name], may_be_missing=name in self.fills)
            if name in self.fills:
                rows[:, self._places[str(name)][None]] = is_missing = np.isnan(rows[:, at])
                rows[is_missing, at] = self.fills[str(name)]
        for spare, name in enumerate(self.categories, len(self.labels)):
            codes, levels = contexts.codes(name, columns[name])
            places = np.array([self._places[name].get(level, spare) for level in levels], int)[codes]
            rows[places < self.size, places[places < self.size]] = 1
        return rows

    def _mismatch(self, contexts: Contexts) -> str:
        if self.names is not None and (contexts.names is not None or self.indicators or contexts.inputs):
            missing = [repr(name) for name in self.names if name not in (contexts.names or ())]
            extra = [repr(name) for name in contexts.names or () if name not in self.names]
            faults = [f"lacks {', '.join(missing)}"] * bool(missing)
            faults += [f"has the extra {', '.join(extra)}"] * bool(extra)
            return f"The context {' and '.join(faults)}. The features are {list(self.names)}."
        if contexts.n_features == self.size:
            return (
                "The context has named features, but those that were learnt from had no names, so their "
                "order is not known. Pass an array, or name them with Bandit(..., features=[...])."
            )
        advice = " A batch is rows by features." * (self.size == 1 and not contexts.is_batch)
        given = count_features(contexts.n_features)
        return f"The context has {given}, but the model takes {self.size}.{advice}"

    # Saving

    def to_data(self) -> dict[str, Any]:
        indicators = [[name, encode_label(level)] for name, level in self.indicators]
        return {"size": self.size, "names": self.names, "is_fixed": self.is_fixed} | (
            {"indicators": indicators, "fills": self.fills} if indicators else {}
        )

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        indicators = tuple((name, decode_label(level)) for name, level in data.get("indicators", ()))
        names = data["names"] and tuple(data["names"])
        return cls(data["size"], names, data["is_fixed"], indicators, data.get("fills", {}))


def size_of(features: Features | None) -> int | None:
    return None if features is None else features.size


def count_features(size: int) -> str:
    return f"{size:,} feature{'s' * (size != 1)}"
