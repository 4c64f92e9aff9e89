"""The one set of rules that every source's cells go through: labels, numbers, totals, gaps and limits."""

import functools
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from probbandit.arrays import NumpyArray
from probbandit.logs import totals
from probbandit.logs.arms import clean_label
from probbandit.logs.contexts import Kind, as_time
from probbandit.logs.durations import fault_of, in_days, is_duration, without_intervals
from probbandit.logs.layout import FEATURE, WHOLE, Layout, tidy
from probbandit.logs.levels import LOCAL_DATE, check_level_count, coded, iso_time, ranked
from probbandit.logs.log import describe_row
from probbandit.logs.numbers import Notation, is_numeral

Column: TypeAlias = "pd.Series[Any]"
Batch: TypeAlias = Mapping[int, Column]

ROWS_AT_ONCE = 1 << 20
_FIRST_ROWS = 16_384
_MOST_TYPED = 100_000
"""Single rewards. Among more, only the labels are searched for totals."""


@dataclass(frozen=True)
class Grid:
    """A source whose header has been read."""

    header: Sequence[Any]
    batches: Callable[[list[int]], Iterator[Batch]]
    """From positions in the header to at least those columns."""
    texts: Sequence[int]
    """The columns that may hold text."""
    first_row: int | None
    """Its number, or None if the rows have no order."""
    separator: str | None = None
    """If people may have typed it, with blank rows."""
    guessed_encoding: str | None = None

    def tables(
        self, layout: Layout, path: str | None = None, partition: Mapping[str, str | None] | None = None
    ) -> Iterator["Table"]:
        """There is at least one. `partition` has further columns, of one value each."""
        own, n_own, first = set(map(tidy, self.header)), len(self.header), self.first_row
        extra = {name: value for name, value in (partition or {}).items() if tidy(name) not in own}
        layout, positions = layout.found([*self.header, *extra], path)
        others = [at for at in self.texts if at not in positions.values()] * bool(
            self.separator or layout.has_totals_anywhere or (layout.features and self.first_row == 0)
        )
        wanted = sorted({*positions.values(), *others} & set(range(n_own))) or [0]
        batches = self.batches(wanted)
        batch: Batch | None = next(batches, None) or {at: pd.Series([], dtype=object) for at in wanted}
        while batch is not None:
            size = len(batch[wanted[0]])
            values = {
                at: pd.Series(pd.Categorical([value]).repeat(size))
                for at, value in enumerate(extra.values(), n_own)
                if at in positions.values()
            }
            cells = {role: batch[at] if at < n_own else values[at] for role, at in positions.items()}
            rows = np.full(size, -1) if first is None else range(first, first := first + size)
            yield Table(
                cells, [batch[at] for at in others], rows, layout, path, self.separator, self.guessed_encoding
            )
            batch = next(batches, None)


def from_arrow(
    schema: pa.Schema, batches: Callable[[list[str]], Iterable[Any]], first_row: int | None = 1
) -> Grid:
    names = schema.names

    def converted(wanted: list[int]) -> Iterator[Batch]:
        own, n_rows = [names[at] for at in wanted], 0
        parts: list[pa.Table] = []
        for batch in itertools.chain(batches(own), [None]):  # Small ones are joined, since each has a cost.
            if batch is not None:
                parts.append(pa.table(batch).select(own))
                n_rows += len(batch)
            if parts and (batch is None or 2 * n_rows > ROWS_AT_ONCE):
                joined, parts, n_rows = pa.concat_tables(parts), [], 0
                yield {at: as_column(joined[names[at]]) for at in wanted}

    return Grid(
        names,
        converted,
        [at for at, kind in enumerate(schema.types) if "string" in str(kind) and not kind.num_fields],
        first_row,
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def as_column(array: pa.Array) -> Column:
    """Labels keep their type, even beside nulls."""
    if is_text(array.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    return without_intervals(array).to_pandas(integer_object_nulls=True)


@dataclass(frozen=True)
class Table:
    """Some or all of a source's rows, as they came."""

    cells: dict[str, Column]
    """By role."""
    others: list[Column]
    rows: range | NumpyArray
    """Their numbers in the source, or -1 if they have none."""
    layout: Layout
    path: str | None = None
    separator: str | None = None
    guessed_encoding: str | None = None

    def describe(self, role: str, position: int) -> str:
        number = self.rows[position]
        arm = f" (arm {self.cell('arm', position)!r})" if role != "arm" and "arm" in self.cells else ""
        return f"Column {self.layout.columns[role]!r} in {describe_row(number, self.path)}{arm}"

    def cell(self, role: str, position: int) -> object:
        return self.cells[role].iloc[[position]].tolist()[0]


class Labels(NamedTuple):
    """In order of first appearance, and each row's index among them, which is -1 if it has none."""

    codes: NumpyArray
    distinct: list[Hashable]

    @classmethod
    def of(cls, column: Column, is_file: bool) -> Self:
        codes, found = factorize(column)
        given = np.asarray(found).tolist() if isinstance(found.dtype, pd.ArrowDtype) else found.tolist()
        if found.dtype.kind in "biuM":
            return cls(codes, given)
        labels = list(map(clean_label, given)) if is_file else given
        if labels == given:
            return cls(codes, given)
        merged, distinct = pd.factorize(pd.Series([*labels, None], dtype=object))
        return cls(merged[codes], distinct.tolist())

    @classmethod
    def of_category(
        cls, column: Column, name: str, read: Callable[[Column], NumpyArray] | None = None
    ) -> Self:
        """An empty cell is the level None."""
        try:
            codes, found = factorize(column)
        except (TypeError, pa.ArrowNotImplementedError):
            raise ValueError(f"The category {name!r} has cells that are not single values.") from None
        check_level_count(found, name)
        cells = (
            list(np.asarray(found)) if str(found.dtype).startswith(("float32", "float[")) else found.tolist()
        )
        texts = [cell.strip() if isinstance(cell, str) else "" for cell in cells]
        is_date = np.array([bool(LOCAL_DATE.fullmatch(text)) for text in texts], bool)
        # Numbers with a decimal comma, a percent sign or a currency are read as they are in any column.
        is_local = is_date | (
            all(map(is_numeral, map(str.casefold, filter(None, texts))))
            and any(re.search(r"[^-+\d.: TZ]", text) for text in texts)
            and not any(map(iso_time, texts))
        )
        if is_local.any():
            read = read or functools.partial(
                Notation(None, None, False, False, True).read, describe=lambda _: f"A cell of {name!r}"
            )
            numbers = read(column.where(np.append(is_local, False)[codes]))[
                np.unique(codes, return_index=True)[1][-len(cells) :]
            ]
            for at in np.flatnonzero(np.isfinite(numbers)):
                cells[at] = as_time(numbers[at]) if is_date[at] else numbers[at]
        if getattr(column.dtype, "ordered", False):
            cells = ranked(cells, column.cat.categories, name)
        merged, levels = coded(cells + [None] * bool((codes < 0).any()), name)
        return cls(merged[codes], list(levels))

    def take(self, rows: NumpyArray) -> "Labels":
        codes, used = pd.factorize(self.codes[rows])
        return Labels(codes, [self.distinct[at] for at in used])


def factorize(column: Any) -> tuple[NumpyArray, Any]:
    """As pandas does it. Small integers that all turn up early are looked up, to spare the hashing."""
    if column.dtype != int:
        return pd.factorize(column)
    numbers = np.asarray(column)
    if len(numbers) > _FIRST_ROWS and (largest := numbers.view(np.uint64).max()) < len(numbers) // 64:
        labels, code = pd.unique(numbers[: max(_FIRST_ROWS, 16 * largest)]), np.full(largest + 1, -1)
        code[labels] = np.arange(len(labels))
        if (codes := code.take(numbers)).min() >= 0:
            return codes, labels
    # Only an array takes the hint, without which pandas makes a hash table with room for every row.
    return pd.factorize(numbers, size_hint=1024)


@dataclass(frozen=True)
class Checked:
    """Rows in which every label is there, and every number is a float that its role allows."""

    labels: dict[str, Labels]
    """With the categories."""
    numbers: dict[str, NumpyArray]
    rows: range | NumpyArray
    layout: Layout
    path: str | None
    dropped: Counter[Hashable] = field(default_factory=Counter)
    """How many rows of each arm were left out for an empty cell."""
    n_totals: int = 0

    @classmethod
    def summed(
        cls, labels: dict[str, Labels], numbers: dict[str, NumpyArray], layout: Layout, path: str | None
    ) -> Self:
        """Rows that each stand for many of a source's."""
        layout = replace(
            layout,
            columns={role: role for role in [*layout.features, *labels, *numbers]},
            repeats="sum",
            needs_propensity=False,
        )
        return cls(labels, numbers, np.full(len(labels["arm"].codes), -1), layout, path)

    def take(self, rows: NumpyArray) -> Self:
        labels = {key: own.take(rows) for key, own in self.labels.items()}
        return replace(
            self,
            labels=labels,
            numbers={role: own[rows] for role, own in self.numbers.items()},
            rows=np.asarray(self.rows)[rows],
        )


class Reader:
    """Reads cells as labels and numbers. What a source's first tables settle holds for the rest."""

    def __init__(self) -> None:
        self._notations: dict[str, Notation] = {}
        self._holds_text: dict[str, bool | None] = {}
        self._warned: set[str | None] = set()

    def __call__(self, table: Table) -> Checked:
        """The rules on gaps, totals and limits are still to be applied."""
        layout = table.layout
        for role in layout.features:
            if layout.kinds[role] is Kind.ANY and self._holds_text.get(role) is None:
                self._holds_text[role] = self._notation(table, role).holds_text(table.cells[role])
        if texts := [role for role, holds_text in self._holds_text.items() if holds_text]:
            layout = replace(layout, kinds={**layout.kinds, **dict.fromkeys(texts, Kind.CATEGORY)})

        def read(role: str, column: Column) -> NumpyArray:
            if layout.kinds.get(role) is Kind.DURATION:
                return in_days(np.asarray(column))
            return self._notation(table, role).read(column, functools.partial(table.describe, role))

        labels = {key: Labels.of(table.cells[key], table.path is not None) for key in layout.keys}
        for role in layout.categories:
            labels[role] = Labels.of_category(
                table.cells[role], role.removeprefix(FEATURE), functools.partial(read, role)
            )
        if table.guessed_encoding and table.path not in self._warned and _warn_of_guess(table, labels):
            self._warned.add(table.path)
        numbers = {role: read(role, table.cells[role]) for role in layout.numbers}
        return Checked(labels, numbers, table.rows, layout, table.path)

    def _notation(self, table: Table, role: str) -> Notation:
        if (known := self._notations.get(role)) is None or known.path != table.path:
            self._notations[role] = Notation(
                table.path,
                table.layout.decimal,
                table.separator == ";",
                role in WHOLE,
                role.startswith(FEATURE),
                known.currency if known else None,
            )
        return self._notations[role]


def checked(tables: Iterable[Table]) -> Iterator[Checked]:
    """Or an error that names the cell."""
    read, sums = Reader(), dict[str | None, NumpyArray]()
    for table in tables:
        found = _complete(table, read(table), sums.setdefault(table.path, np.zeros(3)))
        yield _unpivoted(found) if found.layout.wide else found


def _complete(table: Table, found: Checked, earlier: NumpyArray) -> Checked:
    layout, labels, numbers = found.layout, found.labels, found.numbers
    is_empty = {
        key: own.codes == [*own.distinct, None].index(None) if key in layout.categories else own.codes < 0
        for key, own in labels.items()
    }
    is_empty |= {role: np.isnan(own) for role, own in numbers.items()}
    kept = (
        ~functools.reduce(np.logical_and, is_empty.values())
        if table.separator
        else np.ones(len(table.rows), bool)
    )
    for column in table.others * (not kept.all()):
        kept[~kept] = column[~kept].fillna("").astype(str).str.strip() != ""
    for role in layout.fillable:
        numbers[role] = np.where(is_empty[role], layout.fill_missing, numbers[role])  # type: ignore[arg-type]
        is_empty[role] = np.zeros_like(kept)
    others = table.others if layout.has_totals_anywhere or len(kept) <= _MOST_TYPED else []
    texts = [
        *labels.values(),
        *(Labels.of(column, True) for column in others),
    ]
    is_total = totals.find(layout, texts, numbers, kept, table.path, table.rows, earlier)
    kept[is_total] = False

    def first(wrong: NumpyArray) -> int | None:
        return int(wrong.argmax()) if wrong.any() and (wrong := wrong & kept).any() else None

    gaps, dropped = layout.gaps(numbers.__getitem__, is_empty.__getitem__), Counter[Hashable]()
    if layout.drop_missing:
        incomplete = functools.reduce(np.logical_or, gaps.values(), np.False_) & kept
        arms = labels["arm"] if "arm" in labels else Labels(np.full(len(kept), -1), [])
        dropped.update(arms.distinct[code] if code >= 0 else None for code in arms.codes[incomplete].tolist())
        kept &= ~incomplete
    for role, gap in gaps.items():
        fill = "If that means 0, pass fill_missing=0. Otherwise fill" if role in layout.counted else "Fill"
        fill = "If it belongs with the row above, copy that down. Otherwise fill" if role in labels else fill
        if (at := first(gap)) is not None:
            raise ValueError(
                f"{table.describe(role, at)} is empty or NaN. {fill} it in, or pass drop_missing=True to "
                "read_log to skip such rows."
            )
    if layout.shape in ("summaries", "means"):
        numbers |= {role: np.where(np.isnan(numbers[role]), 0, numbers[role]) for role in layout.measures}
    with np.errstate(invalid="ignore"):
        for role, wrong, reason in layout.faults(numbers.__getitem__):
            if wrong.any() and (at := first(np.isinf(numbers[role]))) is not None:
                reason = _why_unreadable(table.cell(role, at), layout.kinds.get(role))
            elif (at := first(wrong)) is None:
                continue
            raise ValueError(f"{table.describe(role, at)} is {table.cell(role, at)!r}, which {reason}.")
    return (
        found
        if kept.all()
        else replace(found.take(np.flatnonzero(kept)), dropped=dropped, n_totals=len(is_total))
    )


def _why_unreadable(cell: object, kind: Kind | None) -> str:
    if kind is Kind.DURATION:
        return fault_of(cell)
    if kind is not None and is_duration(cell):
        return "is a duration. Give it as a number, in the model's unit"
    return "is not a finite number" + " or a date" * (kind is not None)


def _unpivoted(table: Checked) -> Checked:
    """A row for each cell that is not empty."""
    layout, cells = table.layout, np.column_stack([table.numbers[role] for role in table.layout.wide])
    row, arm = np.nonzero(~np.isnan(cells))
    long = table.take(row)
    arms = Labels(arm, [layout.columns[role] for role in layout.wide]).take(np.arange(len(arm)))
    layout = replace(layout, columns={role: role for role in [*layout.keys, "arm", "reward"]})
    return replace(
        long, labels={**long.labels, "arm": arms}, numbers={"reward": cells[row, arm]}, layout=layout
    )


def _warn_of_guess(table: Table, labels: dict[str, Labels]) -> bool:
    if example := next(
        (label for own in labels.values() for label in own.distinct if not str(label).isascii()), None
    ):
        warnings.warn(
            f"{table.path} is not UTF-8, and was read as {str(table.guessed_encoding).title()}. If the "
            f'label {example!r} looks wrong, name the encoding, as in read_log(..., encoding="cp1250").',
            stacklevel=2,
        )
    return bool(example)
