"""From checked tables to a `Log`."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probbandit.arrays import NumpyArray
from probbandit.families import Statistics
from probbandit.logs.layout import Layout
from probbandit.logs.log import Decided, Log, Rows, describe_row
from probbandit.logs.tables import Table

MAX_ROWS_HELD = 50_000_000
MAX_FEATURE_VALUES = 500_000_000
_FIRST_ROWS = 16_384


@dataclass(frozen=True)
class Held:
    """The `Detail` of a log that is all in memory."""

    witnesses: Rows | None
    """All the rewards."""
    arm: NumpyArray
    """For each row of the source."""
    reward: NumpyArray | None
    numbers: list[tuple[str | None, "pd.Index[int]"]]
    """Each table's path and row numbers."""

    def rows(self, log: Log) -> Rows:
        assert self.witnesses is not None
        return self.witnesses

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        matches = self.arm == arm
        if reward is not None and self.reward is not None:
            matches &= self.reward == reward
        return self.describe(int(matches.argmax()))

    def describe(self, position: int) -> str:
        for path, numbers in self.numbers:
            if position < len(numbers):
                return describe_row(numbers[position], path)
            position -= len(numbers)
        raise IndexError(position)


def too_many_rows() -> ValueError:
    return ValueError(
        f"This would bring more than {MAX_ROWS_HELD:,} rows into memory, which is the limit. A conjugate "
        "model needs only each arm's statistics; for another, sample the log or round its rewards."
    )


def build_log(tables: Iterable[Table], path: str | None) -> Log:
    gathered, n_rows = [], 0
    for table in tables:
        gathered.append(table)
        n_rows += len(table.cells)
        if n_rows > MAX_ROWS_HELD:
            raise too_many_rows()
        if n_rows * len(table.layout.features) > MAX_FEATURE_VALUES:
            raise ValueError(
                f"The log's rows times its features are over the limit of {MAX_FEATURE_VALUES:,}."
            )
    # An empty table would only spoil the types of the others' columns.
    gathered = [table for table in gathered if len(table.cells)] or gathered[:1]
    layout = gathered[0].layout
    cells = pd.concat([table.cells for table in gathered]) if len(gathered) > 1 else gathered[0].cells
    arm, labels, experiment, experiments = number_arms(cells)
    columns = {role: cells[role].to_numpy() for role in layout.numbers}
    places = Held(None, arm, columns.get("reward"), [(table.path, table.cells.index) for table in gathered])
    kept = _without_repeats(layout, arm, columns, places, labels)
    columns = {role: column[kept] for role, column in columns.items()}
    rows, statistics, se = _rewards(layout.shape, len(labels), arm[kept], columns)
    if rows is not None and layout.features:
        rows = replace(rows, context=np.column_stack([columns[role] for role in layout.features]))
    detail = replace(places, witnesses=rows)
    decisions = Decided(columns.get("propensity"), detail.describe) if layout.shape == "rewards" else None
    return Log(labels, experiment, experiments, statistics, layout.shape, detail, se, path, None, decisions)


def number_arms(cells: pd.DataFrame) -> tuple[NumpyArray, list[Hashable], NumpyArray, list[Hashable]]:
    """Each row's arm, the arms' labels, each arm's experiment, and the experiments' labels."""
    arm, labels = _factorize(cells["arm"] if "arm" in cells else pd.Series(range(len(cells))))
    if "experiment" not in cells or not len(cells):
        return arm, labels.tolist(), np.zeros(len(labels), int), [None]
    by_row, experiments = pd.factorize(cells["experiment"])
    arm, pairs = pd.factorize(by_row * len(labels) + arm)
    experiment, label = np.divmod(pairs, len(labels))
    return arm, labels[label].tolist(), experiment, experiments.tolist()


def _factorize(column: Any) -> tuple[NumpyArray, Any]:
    """As pandas does it. Small integers that all turn up early are looked up, to spare the hashing."""
    if column.dtype != int:
        return pd.factorize(column)
    numbers = column.to_numpy()
    if len(numbers) > _FIRST_ROWS and (largest := numbers.view(np.uint64).max()) < _FIRST_ROWS:
        labels, code = pd.unique(numbers[:_FIRST_ROWS]), np.full(largest + 1, -1)
        code[labels] = np.arange(len(labels))
        if (codes := code.take(numbers)).min() >= 0:
            return codes, labels
    # Only an array takes the hint, without which pandas makes a hash table with room for every row.
    return pd.factorize(numbers, size_hint=1024)


def _without_repeats(
    layout: Layout, arm: NumpyArray, columns: dict[str, NumpyArray], places: Held, labels: list[Hashable]
) -> NumpyArray | slice:
    """The rows that count."""
    if layout.shape == "rewards" or layout.repeats == "sum":
        return slice(None)
    keys = pd.DataFrame({"arm": arm, "reward": columns.get("reward", 0)})
    if layout.repeats == "last":
        if layout.size is None:
            return np.flatnonzero(~keys.duplicated(keep="last"))
        return _latest(keys.groupby(list(keys)).ngroup().to_numpy(), layout.size, columns, places)
    if (repeated := keys.duplicated().to_numpy()).any():
        second = int(repeated.argmax())
        first = int((keys == keys.iloc[second]).all(axis=1).to_numpy().argmax())
        what = f" with the reward {columns['reward'][second]:g}" if "reward" in columns else ""
        raise ValueError(
            f"The arm {labels[arm[second]]!r}{what} is in {places.describe(first)} and again in "
            f'{places.describe(second)}. Pass repeats="sum" if each row has new rewards, as by day, or '
            'repeats="last" if rows are running totals. If they are different experiments, pass experiment=.'
        )
    return slice(None)


def _latest(key: NumpyArray, size: str, columns: dict[str, NumpyArray], places: Held) -> NumpyArray:
    """A running total only grows, so its largest count is its latest however the rows are sorted."""
    count = pd.Series(columns[size])
    by_key = count.groupby(key)
    tied = np.flatnonzero(count == by_key.transform("max"))
    latest = np.zeros(by_key.ngroups, int)
    np.maximum.at(latest, key[tied], tied)
    # Late conversions change a row and not its count. Then only the rows' order can tell which is the latest.
    steps: Any = by_key.diff().fillna(0).groupby(key)
    is_in_order = ((steps.min() >= 0) & (steps.max() > 0)).to_numpy()[key[tied]]
    kept = latest[key[tied]]
    differs = np.any([column[tied] != column[kept] for column in columns.values()], axis=0) & ~is_in_order
    if differs.any():
        one, other = (places.describe(rows[differs.argmax()]) for rows in (tied, kept))
        raise ValueError(
            f"An arm has its largest {size} both in {one} and in {other}, which differ, so it is not clear "
            "which is the latest. Keep the rows of one metric, and the latest of each arm."
        )
    return np.sort(latest)


def _rewards(
    shape: str, n_arms: int, arm: NumpyArray, columns: dict[str, NumpyArray]
) -> tuple[Rows | None, Statistics, NumpyArray | None]:
    """The rewards if they are known, their statistics, and for estimates the standard errors."""
    if shape == "estimates":
        pooled = Statistics.of_rows(n_arms, arm, columns["mean"], count=columns["se"] ** -2)
        se = np.asarray(pooled.count) ** -0.5
        return None, Statistics(np.ones(n_arms), pooled.mean, np.zeros(n_arms)), se
    if shape == "summaries":
        count = columns["count"]
        variance = columns["variance"] if "variance" in columns else columns["sd"] ** 2
        groups = Statistics(count, columns["mean"], np.maximum(count - 1, 0) * variance)
        return None, groups.by_arm(n_arms, arm), None
    if shape == "trials":
        count = np.column_stack([columns["trials"] - columns["successes"], columns["successes"]]).ravel()
        rows = Rows(np.repeat(arm, 2), np.tile([0.0, 1.0], len(arm)), count)
    else:
        rows = Rows(arm, columns["reward"], columns.get("count"))
    if rows.count is not None:
        rows = rows.take(rows.count > 0)
    return rows, Statistics.of_rows(n_arms, rows.arm, rows.reward, count=rows.count), None
