"""Spreadsheets."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from probbandit.checks import suggestion
from probbandit.logs.layout import Layout
from probbandit.logs.tables import Table
from probbandit.logs.text import ROWS_ABOVE_HEADER, best_header, text_table


@dataclass(frozen=True)
class Sheet:
    path: str
    name: str
    above: int
    layout: Layout
    positions: dict[str, int]

    @classmethod
    def of(cls, path: str, layout: Layout) -> "Sheet":
        """The sheet that is named, or the only one with the wanted columns."""
        tops = {name: rows for name, rows in _sheets(path, layout.sheet, ROWS_ABOVE_HEADER).items() if rows}
        if not tops:
            raise ValueError(f"{path} is empty.")
        above = {name: best_header(rows, layout) for name, rows in tops.items()}
        fitting = [name for name, rows in tops.items() if layout.likeness(rows[above[name]])[1]]
        if len(fitting) > 1:
            raise ValueError(
                f"{path} has a log on each of the sheets {', '.join(map(repr, fitting))}. "
                "Choose one with sheet=."
            )
        name = (fitting or list(tops))[0]
        return cls(path, name, above[name], *layout.found(tops[name][above[name]], path))

    def tables(self) -> Iterator[Table]:
        rows = pd.DataFrame(_sheets(self.path, self.name)[self.name], dtype=object)
        rows.index += 1
        yield text_table(rows.iloc[self.above + 1 :], self.layout, self.positions, self.path)


def _sheets(path: str, wanted: str | None, n_rows: int | None = None) -> dict[str, list[list[str]]]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise ValueError(f"{path} has no sheet {wanted!r}. {suggestion(wanted, book.sheet_names)}")
            sheets = {}
            for name in book.sheet_names if wanted is None else [wanted]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False, nrows=n_rows)
                sheets[name] = [list(map(_as_typed, row)) for row in rows]
            return sheets
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error


def _as_typed(cell: object) -> str:
    """A sheet holds every number as a float, the label 7 included."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
