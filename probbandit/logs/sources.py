"""Reading any source: whole if it is small, and otherwise as each arm's statistics."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from probbandit.logs.build import build_log, reduced
from probbandit.logs.cells import Checked, Reader
from probbandit.logs.contexts import Kind
from probbandit.logs.frames import Frame
from probbandit.logs.layout import FEATURE, Layout
from probbandit.logs.log import Log, Rows, describe_row
from probbandit.logs.rules import checked
lazy from probbandit.logs.files import Files

type Source = Files | Frame
_MOST_KEPT = 500_000
"""Rows. A larger source that can be read again is added up as it goes by."""


def read_source(source: Source, layout: Layout, whole: bool, tally: bool = False) -> Log:
    """With `tally`, a large source gives how often each arm had each reward."""
    if whole or (isinstance(source, Frame) and isinstance(source.frame, pd.DataFrame)):
        return build_log(checked(source.tables(layout)), source.path)
    if isinstance(source, Frame) and (table := source.reduced(layout, tally)):
        log = build_log([table], None)
    else:
        tables, head = checked(source.tables(layout)), list[Checked]()
        while sum(len(own.rows) for own in head) <= _MOST_KEPT and (table := next(tables, None)):
            head.append(table)
        is_large, every = sum(len(own.rows) for own in head) > _MOST_KEPT, itertools.chain(head, tables)
        log = build_log(
            (reduced(own, tally) for own in every) if is_large and head[0].layout.adds_up else every,
            source.path,
        )
    if log.inputs and log.decisions is None:  # Equal rows may have been merged.
        return replace(log, decisions=partial(read_source, source, layout, True))
    if log.shape != "reduced":
        return log
    assert log.detail.witnesses is not None
    detail = _Unfetched(log.detail.witnesses, source, layout)
    return replace(log, shape="rewards", detail=detail, decisions=partial(read_source, source, layout, True))


def read_columns(
    path: str, kinds: Mapping[str, Kind], needed: Collection[str], **options: Any
) -> pd.DataFrame:
    """Those of these columns that a file has, which must include the needed ones. `arm` is read as labels."""
    roles, read, parts = {FEATURE + name: kind for name, kind in kinds.items()}, Reader(), []
    names = {role: name if (name := role.removeprefix(FEATURE)) in needed else None for role in roles}
    layout = Layout({"arm": "arm"} if "arm" in needed else {}, kinds=roles, **options)
    layout = replace(layout, columns={**layout.columns, "reward": None, **names})
    for table in Files.of(path).tables(layout):
        found = read(replace(table, layout=table.layout.without("reward")))
        columns = {
            role: np.array([*own.distinct, None], object)[own.codes] for role, own in found.labels.items()
        }
        for role in roles.keys() & found.numbers.keys():
            numbers = found.numbers[role]
            # A duration keeps its unit, and an error shows an unreadable cell as it was typed.
            is_kept = ~np.isnan(numbers) if roles[role] is Kind.DURATION else np.isinf(numbers)
            columns[role] = np.where(is_kept, table.cells[role].to_numpy(object), numbers)
        parts.append(
            pd.DataFrame({role.removeprefix(FEATURE): own for role, own in columns.items()}, dtype=object)
        )
    return pd.concat(parts).dropna(how="all")


@dataclass(frozen=True)
class _Unfetched:
    """The `Detail` of single rewards that stay in their source until a model needs them."""

    witnesses: Rows
    source: Source
    layout: Layout

    def rows(self, log: Log) -> Rows:
        again = read_source(self.source, self.layout, False, tally=True)
        now, before = again.statistics, log.statistics
        same = (again.labels, again.experiments) == (log.labels, log.experiments)
        same = same and np.array_equal(now.count, before.count)
        tolerance = 1e-9 * abs(self.witnesses.reward).max(initial=0)
        if not same or (np.abs(now.mean - before.mean) > tolerance).any():
            raise ValueError(f"{log.path or 'The table'} has changed since it was read. Read it again.")
        return again.rows

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        wanted = {"experiment": log.experiments[log.experiment[arm]], "arm": log.labels[arm]}
        is_lazy = isinstance(self.source, Frame) and isinstance(self.source.frame, nw.LazyFrame)
        tables: Iterator[Checked] = iter(()) if is_lazy else checked(self.source.tables(self.layout))
        for table in tables:
            tests = [
                np.equal(list(map(str, own.distinct)), str(wanted[key]))[own.codes]
                for key, own in table.labels.items()
                if own.distinct
            ]
            if (
                matches := np.all(tests + [table.numbers["reward"] == reward] * (reward is not None), axis=0)
            ).any():
                return describe_row(table.rows[matches.argmax()], table.path)
        return describe_row(-1, log.path)
