"""Cells in memory, and checking them."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from probbandit.arrays import NumpyArray
from probbandit.logs.arms import clean_label
from probbandit.logs.layout import WHOLE, Layout
from probbandit.logs.log import describe_row
from probbandit.logs.numbers import Notation

ROWS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Table:
    """Some or all of a source's rows."""

    cells: pd.DataFrame
    """One column for each role. The index is the row's number in the source, or -1 if it has none."""
    layout: Layout
    path: str | None = None
    separator: str = ","

    def describe_cell(self, role: str, position: int) -> str:
        number, where = self.cells.index[position], ""
        if number < 0 and role != "arm" and "arm" in self.cells:
            where = f" (arm {self.cell('arm', position)!r})"
        return f"Column {self.layout.columns[role]!r} in {describe_row(number, self.path)}{where}"

    def cell(self, role: str, position: int) -> object:
        return self.cells[role].iloc[[position]].tolist()[0]

    def with_clean_labels(self) -> Self:
        """A file's labels without surrounding spaces, and None where they are empty."""
        if self.path is None:
            return self
        labels = {key: _clean(self.cells[key]) for key in self.layout.keys}
        return replace(self, cells=self.cells.assign(**labels))


def _clean(column: "pd.Series[Any]") -> "pd.Series[Any]":
    codes, labels = pd.factorize(column)
    given = labels.tolist()
    cleaned = list(map(clean_label, given))
    if cleaned == given:
        return column
    return pd.Series([*cleaned, None], dtype=object).take(codes).set_axis(column.index)


def checked(tables: Iterable[Table]) -> Iterator[Table]:
    """One source's tables with every number a float that its role allows, or an error that names the cell."""
    notations: dict[str, Notation] = {}
    for table in tables:
        table, layout = table.with_clean_labels(), table.layout
        for role in layout.numbers:
            notations.setdefault(role, Notation(layout.decimal, table.separator, role in WHOLE))
        numbers = {role: _numbers(table, role, notations[role]) for role in layout.numbers}
        yield _without_gaps(table, numbers)


def _numbers(table: Table, role: str, notation: Notation) -> NumpyArray:
    """NaN where a cell is empty."""
    column = table.cells[role]
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, copy=True, na_value=np.nan)
        if column.dtype.kind != "f":
            return numbers
    else:
        codes, cells = pd.factorize(column)
        texts = list(map(str, cells.tolist()))

        def describe(at: int) -> str:
            return f"{table.describe_cell(role, int((codes == at).argmax()))} is {texts[at]!r}"

        numbers = np.append(notation.read(texts, describe), np.nan)[codes]
    if role not in table.layout.unchecked:
        _refuse(table, role, np.isinf(numbers), "is not a finite number")
    return numbers


def _without_gaps(table: Table, numbers: dict[str, NumpyArray]) -> Table:
    layout = table.layout

    def is_empty(role: str) -> NumpyArray:
        return np.isnan(numbers[role]) if role in numbers else table.cells[role].isna().to_numpy()

    gaps = layout.gaps(numbers.__getitem__, is_empty)
    incomplete = functools.reduce(np.logical_or, gaps.values())
    if incomplete.any():
        if not layout.drop_missing:
            position = int(incomplete.argmax())
            role = next(role for role, gap in gaps.items() if gap[position])
            raise ValueError(
                f"{table.describe_cell(role, position)} is empty or NaN. Fill it in, or pass "
                "drop_missing=True to read_log to skip such rows."
            )
        table = replace(table, cells=table.cells[~incomplete])
        numbers = {role: column[~incomplete] for role, column in numbers.items()}
    if layout.shape == "summaries":
        numbers = {role: np.nan_to_num(column) for role, column in numbers.items()}
    for role, wrong, reason in layout.faults(numbers.__getitem__):
        _refuse(table, role, wrong, reason)
    columns = {str(name): column for name, column in table.cells.items()} | numbers
    return replace(table, cells=pd.DataFrame(columns, table.cells.index, copy=False))


def _refuse(table: Table, role: str, wrong: NumpyArray, reason: str) -> None:
    if wrong.any():
        position = int(wrong.argmax())
        value = table.cell(role, position)
        raise ValueError(f"{table.describe_cell(role, position)} is {value!r}, which {reason}.")
