"""Contexts as users give them, and matching them with a model's features."""

import datetime
import math
import operator
import reprlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_FEATURE, MAX_FEATURES, as_float, whole_number

_DAY_OF_1970 = 25_569


@dataclass(frozen=True)
class Contexts:
    values: NumpyArray
    """Rows by features, all finite."""
    names: tuple[str, ...] | None
    is_batch: bool = True
    """As opposed to one context on its own."""
    is_listed: bool = False
    """Whether the user chose the order of the names, which a mapping or a frame may have by chance."""

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])


@dataclass(frozen=True)
class Features:
    """The columns of a model's context, in order."""

    size: int
    names: tuple[str, ...] | None = None
    is_fixed: bool = True
    """As opposed to taken from whatever context came first."""

    @classmethod
    def of(cls, given: int | Iterable[str]) -> Self:
        if not isinstance(given, Iterable):
            return cls(whole_number("The number of features", given, least=0, most=MAX_FEATURES))
        if isinstance(given, str | bytes | set | frozenset):
            raise TypeError(f"features must be a count or an ordered list of names, not {given!r}.")
        names = _distinct_names(given)
        return cls(len(names), names)

    @property
    def public(self) -> list[str] | int:
        return self.size if self.names is None else list(self.names)

    @cached_property
    def _by_name(self) -> Callable[[Any], Any] | None:
        return operator.itemgetter(*self.names) if self.names and self.size > 1 else None

    def one_row(self, given: Any) -> NumpyArray | None:
        """A short cut for one context that is just as it should be. Any other gives None."""
        try:
            if type(given) is np.ndarray and given.dtype.kind in "biuf":
                numbers = given.tolist()
            elif type(given) is dict and self._by_name is not None:
                numbers = self._by_name(given)
            elif type(given) is list:
                numbers = given
            else:
                return None
            is_right = len(given) == self.size and math.hypot(*numbers) <= MAX_FEATURE
        except (KeyError, OverflowError, TypeError):
            return None
        return np.asarray(given if type(given) is np.ndarray else numbers, float)[None] if is_right else None

    def suit(self, contexts: Contexts) -> bool:
        is_alike = contexts.names is None or set(contexts.names) == set(self.names or ())
        return is_alike and contexts.n_features == self.size

    def arranged(self, contexts: Contexts) -> NumpyArray:
        """The values with their columns in this order, or an error that says how they differ."""
        given, own = contexts.names, self.names
        if not self.suit(contexts):
            raise ValueError(self._mismatch(contexts))
        if given is None or own is None or given == own:
            return contexts.values
        return contexts.values[:, list(map(given.index, own))]

    def _mismatch(self, contexts: Contexts) -> str:
        if contexts.names is not None and self.names is not None:
            missing = [repr(name) for name in self.names if name not in contexts.names]
            extra = [repr(name) for name in contexts.names if name not in self.names]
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


def size_of(features: Features | None) -> int | None:
    return None if features is None else features.size


def count_features(size: int) -> str:
    return f"{size:,} feature{'s' * (size != 1)}"


def as_feature(value: Any) -> float:
    """A date or time is a number of days, as in a spreadsheet. One that names no zone is in UTC."""
    value = value.astype("M8[us]").item() if isinstance(value, np.datetime64) else value
    if not isinstance(value, datetime.date) or value != value:
        return as_float(value)
    time = (
        value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    )
    return (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp() / 86_400 + _DAY_OF_1970


def read_contexts(given: Any) -> Contexts:
    """From an array, a mapping, a data frame or one of its rows, or a list of any of those rows."""
    labels, cells = _labelled(given)
    if cells.ndim > 2:
        raise ValueError(
            f"A context is one row of features, or rows by features, not of shape {cells.shape}."
        )
    is_batch, cells = cells.ndim == 2, np.atleast_2d(cells)
    whole_number("The number of features", cells.shape[1], least=0, most=MAX_FEATURES)
    if labels is not None and set(labels) == set(range(len(labels))):  # A frame made from an array.
        cells, labels = cells[:, np.argsort(labels)], None
    names = None if labels is None else _distinct_names(labels)
    is_numeric = cells.dtype.kind in "biuf"
    values = cells.astype(float) if is_numeric else np.vectorize(as_feature, [float])(cells.astype(object))
    if not (is_usable := abs(values) <= MAX_FEATURE).all():
        row, column = np.argwhere(~is_usable)[0].tolist()
        raise ValueError(
            f"The feature {column if names is None else repr(names[column])} in "
            f"{f'row {row} of ' * is_batch}the context is {reprlib.repr(cells.item(row, column))}, but "
            f"features must be dates or finite numbers, at most {MAX_FEATURE:g} in size."
        )
    return Contexts(values, names, is_batch)


def _labelled(given: Any) -> tuple[list[Any] | None, NumpyArray]:
    if hasattr(given, "to_frame") and isinstance(given.name, str) and _is_numbered(given):
        given = given.to_frame()  # A column, where a row would have names down its side.
    if hasattr(given, "_asdict"):
        given = given._asdict()
    elif isinstance(given, Sequence) and given and hasattr(given[0], "_asdict"):
        given = [own._asdict() for own in given]
    if hasattr(given, "collect_schema") or hasattr(given, "columns"):
        import narwhals as nw

        frame = nw.from_native(given)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        for name, kind in frame.schema.items():
            if kind in (nw.Date, nw.Datetime):
                frame = frame.with_columns(nw.col(name).dt.timestamp("us") / 86_400e6 + _DAY_OF_1970)
            elif kind.is_temporal():
                raise ValueError(f"The feature {name!r} holds {kind} values, but features must be numbers.")
        return list(frame.columns), frame.to_numpy()
    if hasattr(given, "items"):  # A mapping, or a row of a pandas frame.
        pairs = list(given.items())
        return [label for label, _ in pairs], _as_cells([value for _, value in pairs]).T
    if isinstance(given, Sequence) and given and hasattr(given[0], "items"):
        labels = list(given[0].keys())
        for row, own in enumerate(given):
            if not (hasattr(own, "items") and set(own.keys()) == set(labels)):
                raise ValueError(
                    f"Row {row} of the context does not have the features of the first, {labels}."
                )
        return labels, _as_cells([[own[label] for label in labels] for own in given])
    return None, _as_cells(given)


def _is_numbered(series: Any) -> bool:
    return not hasattr(series, "index") or series.index.dtype.kind in "iuM"


def read_rows(given: Any, beside: Any) -> Contexts:
    """Contexts for the rows of another table, so that a flat list is one feature."""
    require_same_order(given, beside)
    if hasattr(given, "to_frame") and holds_contexts(given):
        given = list(given)
    if isinstance(given, np.ndarray | list) and np.isscalar(next(iter(given), None)):
        given = np.reshape(given, (-1, 1))
    return read_contexts(given.to_frame() if hasattr(given, "to_frame") else given)


def holds_contexts(column: Any) -> bool:
    """Whether each cell is a whole context."""
    first = next(iter(column), None) if np.iterable(column) else None
    return np.iterable(first) and not isinstance(first, str)


def require_same_order(one: Any, other: Any) -> None:
    """Rows are paired by position, which is surely wrong if pandas would pair them otherwise."""
    if hasattr(one, "iloc") and hasattr(other, "iloc") and not one.index.equals(other.index):  # noqa: SIM102
        if len(one) == len(other) and one.index.isin(other.index).all():
            raise ValueError(
                "The two tables have the same index in different orders. Put their rows in one order, or "
                "reset both indexes if they are paired already."
            )


def _as_cells(given: Any) -> NumpyArray:
    try:
        cells = np.ma.filled(given.astype(float), np.nan) if np.ma.isMA(given) else np.asarray(given)
    except ValueError:
        raise ValueError("The context's rows or columns differ in length.") from None
    # NumPy would turn the numbers beside a text into text too.
    if cells.dtype.kind in "SU":
        return np.array(given, object)
    return (
        cells.astype("M8[us]").astype(object)
        if cells.dtype.kind == "M"
        else cells.astype(str)
        if cells.dtype.kind == "m"
        else cells
    )


def _distinct_names(labels: Iterable[Hashable]) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    whole_number("The number of features", len(names), least=0, most=MAX_FEATURES)
    if len(set(names)) < len(names):
        raise ValueError(f"The feature {Counter(names).most_common(1)[0][0]!r} is named twice.")
    return names


def is_column_names(context: object) -> bool:
    """Whether a `context=` names columns of a log, rather than holding the features themselves."""
    if hasattr(context, "items") or hasattr(context, "columns") or not isinstance(context, Iterable):
        return False
    return all(isinstance(name, str) for name in context)
