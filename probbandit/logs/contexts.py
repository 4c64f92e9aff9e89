"""Contexts as users give them: a model's inputs by name, and its features by name or by position."""

import datetime
import itertools
import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
lazy import narwhals as nw

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_FEATURE, MAX_FEATURES, as_float, whole_number
from probbandit.logs.durations import fault_of, in_days, without_intervals
from probbandit.logs.levels import Levels, coded, is_missing, iso_time, ranked

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DAY_OF_1970 = 25_569


class Kind(Enum):
    """How a column is read."""

    NUMBER = auto()
    NUMBER_OR_MISSING = auto()
    ANY = auto()
    """As its cells suggest."""
    CATEGORY = auto()
    DURATION = auto()
    """A length of time, which becomes a number of days."""

    def is_met_by(self, other: Kind | None) -> bool:
        """Levels that are numbers can be turned back into them, so a category serves both."""
        return other is self or (other is Kind.CATEGORY and self is not Kind.DURATION)


@dataclass(frozen=True)
class Wanted:
    """The columns that a model reads, besides the arm."""

    inputs: Mapping[str, Kind] = field(default_factory=dict)
    """With its outcomes, if it has several."""
    features: Mapping[str, Kind] = field(default_factory=dict)
    """If they have names."""
    takes_features: bool = True
    optional: frozenset[str] = frozenset()
    outcomes: tuple[str, ...] = ("reward",)
    """The first is the one that a log holds as its reward."""
    unread: tuple[str, ...] = ()
    """Arguments of the model whose columns its author may expect it to get."""

    def is_met_by(self, other: Self) -> bool:
        """Whether a log that was read for the other has the inputs and the reward."""
        is_read = all(kind.is_met_by(other.inputs.get(name)) for name, kind in self.inputs.items())
        return is_read and self.outcomes[0] == other.outcomes[0]

    def __or__(self, other: Self) -> Wanted:
        for name in self.inputs.keys() & other.inputs.keys():
            if (self.inputs[name] is Kind.DURATION) != (other.inputs[name] is Kind.DURATION):
                raise ValueError(f"One model takes {name!r} as a duration and another does not.")
        inputs = {**self.inputs, **other.inputs}
        inputs |= {name: kind for name, kind in self.inputs.items() if kind is Kind.CATEGORY}
        needed = {name for each in (self, other) for name in each.inputs if name not in each.optional}
        features, takes_features = (
            self.features or other.features,
            self.takes_features or other.takes_features,
        )
        return Wanted(inputs, features, takes_features, frozenset(inputs.keys() - needed), self.outcomes)


@dataclass(frozen=True)
class Contexts:
    values: NumpyArray
    """Rows by features. A missing number is NaN."""
    names: tuple[str, ...] | None
    is_batch: bool = True
    """As opposed to one context on its own."""
    is_listed: bool = False
    """Whether the user chose the order of the names, which a mapping or a frame may have by chance."""
    inputs: Mapping[str, NumpyArray] = field(default_factory=dict)
    levels: Mapping[str, Levels] = field(default_factory=dict)
    """Of the features and inputs whose numbers are codes."""
    describe: Callable[[int], str] | None = None
    """A row of a log, in words."""
    has_features: bool = True
    """False for a log whose columns were not named."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    def require_features(self) -> None:
        if not self.has_features:
            raise ValueError(
                "The model needs a context for each reward, and the log has none. Name its columns with "
                "context=."
            )

    def place(self, row: int) -> str:
        return self.describe(row) if self.describe else f"{f'row {row} of ' * self.is_batch}the context"

    def numbers(self, name: str | int, column: NumpyArray, may_be_missing: bool = False) -> NumpyArray:
        """One of its columns as finite numbers, or an error that names the cell."""
        levels = self.levels.get(str(name))
        numbers = column if levels is None else _as_numbers(np.array(levels, object))[column.astype(int)]
        if (is_wrong := np.isinf(numbers) if may_be_missing else ~np.isfinite(numbers)).any():
            row = int(is_wrong.argmax())
            cell = column.item(row) if levels is None else levels[int(column[row])]
            raise _refusal(name, name in self.inputs, self.place(row), cell)
        return numbers

    def codes(self, name: str, column: NumpyArray) -> tuple[NumpyArray, Levels]:
        """With only the levels that these rows have."""
        if name not in self.levels:
            return coded(column, name)  # type: ignore[arg-type]
        is_used = np.bincount(codes := column.astype(int), minlength=len(self.levels[name])) > 0
        return (is_used.cumsum() - 1)[codes], tuple(itertools.compress(self.levels[name], is_used))


def no_contexts(n_rows: int = 1) -> Contexts:
    return Contexts(np.zeros((n_rows, 0)), None, is_batch=n_rows != 1)


def _refusal(name: str | int, is_input: bool, place: str, cell: object) -> ValueError:
    what = "input" if is_input else "feature"
    if isinstance(cell, np.timedelta64 | datetime.timedelta):
        return ValueError(
            f"The {what} {name!r} in {place} is a duration. Give it as a number, in the model's unit."
        )
    advice = f" To make it a category, give the model the argument n_{name}." * (
        is_input and type(cell) is str
    )
    return ValueError(
        f"The {what} {name!r} in {place} is {reprlib.repr(cell)}, "
        f"but {what}s must be dates or finite numbers, at most {MAX_FEATURE:g} in size.{advice}"
    )


def as_number(value: Any) -> float:
    """NaN for a duration, which NumPy would give as a count of its unit."""
    return np.nan if isinstance(value, np.timedelta64) else as_float(value)


def as_feature(value: Any) -> float:
    """A date or time is a number of days, as in a spreadsheet. One that names no zone is in UTC."""
    value = value.astype("M8[us]").item() if isinstance(value, np.datetime64) else value
    if isinstance(value, str):
        with suppress(ValueError):
            return as_feature(typed) if (typed := iso_time(value)) else float(value)
        return TRUTH.get(value.casefold(), np.nan)
    if not isinstance(value, datetime.date) or value != value:
        return as_number(value)
    time = (
        value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    )
    return (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp() / 86_400 + _DAY_OF_1970


def as_time(days: float) -> datetime.datetime:
    """Undoes `as_feature`, to the millisecond."""
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(
        milliseconds=round((days - _DAY_OF_1970) * 864e5)
    )


def _as_numbers(cells: NumpyArray) -> NumpyArray:
    """NaN where a cell is missing, and inf where it is no number."""
    if cells.dtype.kind in "biuf":
        numbers = cells.astype(float)
    elif cells.dtype.kind == "M":
        numbers = (cells - np.datetime64(0, "D")) / np.timedelta64(1, "D") + _DAY_OF_1970
    else:
        numbers = np.fromiter(map(as_feature, cells), float, len(cells))
        numbers[[at for at in np.flatnonzero(np.isnan(numbers)) if not is_missing(cells[at])]] = np.inf
    return np.where(abs(numbers) > MAX_FEATURE, np.inf, numbers)


def is_category(cells: Sequence[Any], is_numeral: Callable[[str], bool], is_typed: bool) -> bool:
    """Whether some distinct cells are levels, and not numbers with a few slips among them.

    A source that `is_typed` could have held whole numbers and truth values as such, so its text is no
    accident.
    """
    texts = [cell.strip().casefold() for cell in cells if isinstance(cell, str)]
    if is_typed:
        if texts and len(texts) == len(cells) and all(re.fullmatch(r"\d+\+?", text) for text in texts):
            return True
        words, truths = [text for text in texts if not is_numeral(text)], set()
    else:
        truths = TRUTH.keys() & set(texts)
        words = [text for text in texts if not is_numeral(text) and text not in truths]
        if not words and any(re.fullmatch(r"0\d+", text) for text in texts):
            return True
    return len(words) > len(cells) - len(words) - len(truths)


def _is_text(cells: NumpyArray) -> bool:
    distinct = list({cell for cell in cells if isinstance(cell, Hashable) and not is_missing(cell)})
    bands = [str(cell) if type(cell).__name__ in ("Interval", "Period") else cell for cell in distinct]
    return is_category(
        bands, lambda text: text not in TRUTH and math.isfinite(as_feature(text.upper())), is_typed=True
    )


def read_contexts(
    given: Any, wanted: Wanted | None = None, describe: Callable[[int], str] | None = None
) -> Contexts:
    """From an array, a mapping, a data frame or one of its rows, or a list of any of those rows."""
    wanted = wanted or Wanted()
    labels, columns, categorical = _columns(given, None if wanted.takes_features else wanted.inputs)
    if (
        labels is not None and set(labels) == set(range(len(labels))) and labels
    ):  # A frame made from an array.
        columns, labels = [columns[at] for at in np.argsort(labels)], None
    if labels is None and not wanted.takes_features:
        raise ValueError(
            f"The model takes its inputs by name, as in context={dict.fromkeys(wanted.inputs, ...)}."
        )
    names: Sequence[str | int] = range(len(columns)) if labels is None else distinct_names(labels)
    whole_number("The number of features", len(columns) * wanted.takes_features, least=0, most=MAX_FEATURES)
    shapes = {np.shape(column) for column in columns} or {np.shape(given)[:-1] if labels is None else ()}
    if len(shapes) > 1:
        raise ValueError("The context's rows or columns differ in length.")
    if len(shape := shapes.pop()) > 1:
        raise ValueError(
            f"A context is one row of features, or rows by features, not of shape {np.shape(given)}."
        )
    found = Contexts(np.zeros((int(np.prod(shape)), 0)), None, is_batch=bool(shape), describe=describe)
    read, levels, kinds = {}, {}, {**wanted.features, **wanted.inputs}
    for name, column in zip(names, map(np.ravel, columns), strict=True):
        kind = Kind.NUMBER if labels is None else kinds.get(str(name), Kind.ANY)
        is_guessed = kind is Kind.ANY and (
            name in categorical or (column.dtype == object and _is_text(column))
        )
        if kind is Kind.CATEGORY or is_guessed:
            read[name], levels[str(name)] = coded(column, str(name))  # type: ignore[arg-type]
            continue
        if kind is Kind.DURATION:
            read[name] = in_days(column)
            if (is_wrong := ~np.isfinite(read[name])).any():
                cell = _cell(column, row := int(is_wrong.argmax()))
                fault = "missing" if np.isnan(read[name][row]) else f"{cell!r:.60}, which {fault_of(cell)}"
                raise ValueError(f"The input {name!r} in {found.place(row)} is {fault}.")
            continue
        read[name] = _as_numbers(column)
        if (is_wrong := np.isinf(read[name]) | (np.isnan(read[name]) & (kind is Kind.NUMBER))).any():
            row = int(is_wrong.argmax())
            raise _refusal(name, name in wanted.inputs, found.place(row), _cell(column, row))
    inputs = {name: read.pop(name) for name in wanted.inputs if name in read}
    read = read if wanted.takes_features else {}
    values = np.column_stack([found.values, *read.values()])
    return replace(
        found, values=values, names=(labels and tuple(map(str, read))) or None, inputs=inputs, levels=levels
    )


def _cell(column: NumpyArray, row: int) -> Any:
    """NumPy would give a time in nanoseconds as a whole number."""
    return column[row] if column.dtype.kind in "mM" else column.item(row)


def _columns(
    given: Any, only: Container[str] | None
) -> tuple[list[Any] | None, Sequence[NumpyArray], set[str]]:
    """Their labels; their cells, which for one context have no axis; and which have a categorical type."""
    if hasattr(given, "to_frame") and isinstance(given.name, str) and _is_numbered(given):
        given = given.to_frame()  # A column, where a row would have names down its side.
    if hasattr(given, "_asdict"):
        given = given._asdict()
    elif isinstance(given, Sequence) and given and hasattr(given[0], "_asdict"):
        given = [own._asdict() for own in given]
    if hasattr(given, "collect_schema") or hasattr(given, "columns"):
        frame = nw.from_native(given)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        pairs = [(own.name, own) for own in frame.iter_columns()]
    elif hasattr(given, "items"):  # A mapping, or a row of a pandas frame.
        pairs = list(given.items())
    elif isinstance(given, Sequence) and given and hasattr(given[0], "items"):
        keys = [
            {key for key, _ in own.items() if only is None or key in only} if hasattr(own, "items") else None
            for own in given
        ]
        labels = [key for key, _ in given[0].items() if key in (keys[0] or ())]
        for row in (row for row, own in enumerate(keys) if own != keys[0]):
            raise ValueError(f"Row {row} of the context does not have the features of the first, {labels}.")
        pairs = [(label, [own[label] for own in given]) for label in labels] or [("", given)]
    else:
        cells = np.atleast_1d(_as_cells(given))
        return None, [cells[..., at] for at in range(cells.shape[-1])], set()
    kept = [pair for pair in pairs if only is None or pair[0] in only]
    if pairs and not kept and not isinstance(given, Mapping) and not hasattr(given, "to_frame"):
        return [""], [np.zeros(len(pairs[0][1]))], set()  # It still says how many decisions there are.
    read = [_of_column(own, str(label)) for label, own in kept]
    return (
        [label for label, _ in kept],
        [cells for cells, _ in read],
        {str(label) for (label, _), (_, is_so) in zip(kept, read, strict=True) if is_so},
    )


def _of_column(given: Any, name: str) -> tuple[NumpyArray, bool]:
    """Its cells, and whether its type is categorical."""
    if not hasattr(given, "to_frame"):
        return _as_cells(given), False
    column = nw.from_native(given, series_only=True)
    if column.dtype in (nw.Categorical, nw.Enum):
        order = getattr(column.dtype, "categories", ())  # An ordered categorical comes as an Enum.
        return np.fromiter(ranked(column.to_list(), order, name), object, len(column)), True
    if column.implementation.is_pyarrow() and column.dtype == nw.Unknown:
        return without_intervals(column.to_native()).to_pandas().to_numpy(), False
    # As floats, large ids beside a missing one would lose their last digits.
    return _as_cells(
        np.array(column.to_list(), object)
        if column.dtype.is_integer() and column.null_count()
        else column.to_numpy()
    ), False


def _is_numbered(series: Any) -> bool:
    return not hasattr(series, "index") or series.index.dtype.kind in "iuM"


def _unmasked(given: NumpyArray) -> NumpyArray:
    if given.dtype.kind == "m":
        return np.ma.filled(given, np.timedelta64("NaT", "s"))
    return np.ma.filled(given.astype(float), np.nan)


def _as_cells(given: Any) -> NumpyArray:
    try:
        cells = _unmasked(given) if np.ma.isMA(given) else np.asarray(given)
    except ValueError:
        raise ValueError("The context's rows or columns differ in length.") from None
    # NumPy would turn the numbers beside a text or a duration into those too.
    may_be_mixed = cells.dtype.kind == "m" and cells.ndim == 1 and isinstance(given, Sequence)
    return np.array(given, object) if cells.dtype.kind in "SU" or may_be_mixed else cells


def read_rows(given: Any, beside: Any, wanted: Wanted | None = None) -> Contexts:
    """Contexts for the rows of another table, so that a flat list is one feature."""
    require_same_order(given, beside)
    if hasattr(given, "to_frame") and holds_contexts(given):
        given = list(given)
    if isinstance(given, np.ndarray | list) and np.isscalar(next(iter(given), None)):
        given = np.reshape(given, (-1, 1))
    return read_contexts(given.to_frame() if hasattr(given, "to_frame") else given, wanted)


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


def distinct_names(labels: Iterable[Hashable]) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        raise ValueError(f"The feature {Counter(names).most_common(1)[0][0]!r} is named twice.")
    return names


def is_column_names(context: object) -> bool:
    """Whether a `context=` names columns of a log, rather than holding the features themselves."""
    if hasattr(context, "items") or hasattr(context, "columns") or not isinstance(context, Iterable):
        return False
    return all(isinstance(name, str) for name in context)
