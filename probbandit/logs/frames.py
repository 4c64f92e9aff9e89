"""Data frames as sources."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from probbandit.logs import aggregate
from probbandit.logs.layout import Layout
from probbandit.logs.sources import Source
from probbandit.logs.tables import ROWS_AT_ONCE, Table, checked


def frame_source(source: Any, layout: Layout) -> Source:
    if isinstance(source, Mapping):
        source = pd.DataFrame(dict(source), copy=False)
    if isinstance(source, pd.DataFrame):
        layout, positions = layout.found(list(source.columns), None)
        cells = source.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
        return _Frame(nw.from_native(cells.reset_index(drop=True)), layout, is_large=False)
    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        advice = " For a list of rows, pass pandas.DataFrame(rows)." * isinstance(source, list)
        raise TypeError(
            f"A log is a path, a data frame or a dict of columns, not {type(source).__name__}.{advice}"
        )
    schema = frame.collect_schema()
    layout, _ = layout.found(schema.names(), None)
    types = {layout.columns[role]: schema[str(layout.columns[role])] for role in layout.numbers}
    texts = [name for name, kind in types.items() if not (kind.is_numeric() or kind == nw.Boolean)]
    if not layout.needs_propensity and layout.columns.get("propensity") in texts:
        return frame_source(source, layout.without("propensity"))
    if isinstance(frame, nw.LazyFrame) and texts:
        raise ValueError(f"Column {texts[0]!r} holds {types[texts[0]]} values. Cast it to a type of number.")
    is_large = isinstance(frame, nw.LazyFrame) or (len(frame) > ROWS_AT_ONCE and not texts)
    columns = {role: str(name) for role, name in layout.columns.items()}
    return _Frame(frame.select(**columns), layout, is_large)


@dataclass(frozen=True)
class _Frame:
    frame: Any
    """Under the roles' names."""
    layout: Layout
    is_large: bool
    path = None

    def tables(self) -> Iterator[Table]:
        if isinstance(self.frame, nw.LazyFrame):
            return self._unnumbered(self.frame)
        if self.frame.implementation.is_pandas():
            return checked([Table(self.frame.to_native(), self.layout)])
        starts = range(0, max(len(self.frame), 1), ROWS_AT_ONCE)
        return checked(Table(self._slice(start), self.layout) for start in starts)

    def numbered_tables(self) -> Iterator[Table]:
        return iter(()) if isinstance(self.frame, nw.LazyFrame) else self.tables()

    def reduced(self, *, tally: bool) -> tuple[pd.DataFrame, Layout]:
        frame = aggregate.as_floats(self.frame.lazy(), self.layout)
        try:
            return aggregate.reduce(frame, self.layout, tally=tally)
        except aggregate.Irregular:
            # Checking the rows in memory raises the error that names the cell.
            for _ in self.numbered_tables():
                pass
            list(self._unnumbered(aggregate.irregular_rows(frame, self.layout).head(1)))
            raise

    def _slice(self, start: int) -> pd.DataFrame:
        part = self.frame[start : start + ROWS_AT_ONCE]
        # As objects, labels keep their type when some are null.
        columns = {
            name: pd.Series(column.to_list(), dtype=object) if column.null_count() else column.to_numpy()
            for name, column in part.to_dict().items()
        }
        return pd.DataFrame(columns).set_axis(range(start, start + len(part)))

    def _unnumbered(self, frame: aggregate.Lazy) -> Iterator[Table]:
        cells = aggregate.to_pandas(aggregate.as_floats(frame, self.layout))
        return checked([Table(cells.set_axis(np.full(len(cells), -1)), self.layout)])
