"""Reading any source: whole if it is small, and otherwise as statistics that its own engine computes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from probbandit.logs.build import build_log, number_arms
from probbandit.logs.layout import Layout
from probbandit.logs.log import Log, Rows, describe_row
from probbandit.logs.tables import Table, checked


class Source(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def path(self) -> str | None: ...

    @property
    def is_large(self) -> bool: ...

    def tables(self) -> Iterator[Table]:
        """Every row, checked. There is at least one table."""

    def reduced(self, *, tally: bool) -> tuple[pd.DataFrame, Layout]:
        """As `aggregate.reduce`, with an error that names the cell if a row is irregular."""

    def numbered_tables(self) -> Iterator[Table]:
        """As `tables`, or nothing if the rows have no order."""


def read_source(opened: Callable[[Layout], Source], wanted: Layout, *, whole: bool) -> Log:
    source = complete = opened(wanted)
    layout = source.layout
    one_row_an_arm = layout.shape != "rewards" and layout.repeats == "error"
    whole |= not source.is_large or one_row_an_arm or layout.shape == "estimates"
    if whole or "arm" not in layout.columns:
        return _read_whole(source)
    if "propensity" in layout.columns:
        source = opened(wanted.without("propensity"))
    log, cells = _reduced(source, tally=False)
    if layout.shape != "rewards":
        return log
    extremes = cells[["low", "high", "fraction"]].to_numpy(float, na_value=np.nan)
    row, _ = present = np.nonzero(~np.isnan(extremes))
    witnesses = Rows(number_arms(cells)[0][row], extremes[present])
    detail = _Unfetched(witnesses, source)
    return replace(log, shape="rewards", detail=detail, decisions=partial(_read_whole, complete))


def _read_whole(source: Source) -> Log:
    return build_log(source.tables(), source.path)


def _reduced(source: Source, tally: bool) -> tuple[Log, pd.DataFrame]:
    cells, layout = source.reduced(tally=tally)
    # Engines return groups in any order, and a seeded result should not depend on that.
    cells = cells.sort_values([key for key in (*layout.keys, "reward") if key in layout.columns])
    (table,) = checked([Table(cells.set_axis(np.full(len(cells), -1)), layout, source.path)])
    return build_log([table], source.path), table.cells


@dataclass(frozen=True)
class _Unfetched:
    """The `Detail` of single rewards that stay in their source until a model needs them."""

    witnesses: Rows
    source: Source

    def rows(self, log: Log) -> Rows:
        again = _reduced(self.source, tally=True)[0]
        now, before = again.statistics, log.statistics
        same = (again.labels, again.experiments) == (log.labels, log.experiments)
        same = same and np.array_equal(now.count, before.count)
        if not same or (abs(now.mean - before.mean) > 1e-9 * abs(self.witnesses.reward).max(initial=0)).any():
            raise ValueError(f"{log.path or 'The table'} has changed since it was read. Read it again.")
        return again.rows

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        experiment = log.experiments[log.experiment[arm]]
        wanted = {"experiment": experiment, "arm": log.labels[arm], "reward": reward}
        for table in self.source.numbered_tables():
            tests = [table.cells[role] == value for role, value in wanted.items() if value is not None]
            if (matches := np.logical_and.reduce(tests)).any():
                return describe_row(table.cells.index[matches.argmax()], table.path)
        return describe_row(-1, log.path)
