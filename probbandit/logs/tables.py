"""A source's cells as they came, a batch of rows at a time, with each column's role."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from probbandit.arrays import NumpyArray
from probbandit.logs.durations import without_intervals
from probbandit.logs.layout import Layout, tidy
from probbandit.logs.log import describe_row

type Column = pd.Series
type Batch = Mapping[int, Column]

ROWS_AT_ONCE = 1 << 20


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
    ) -> Iterator[Table]:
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
