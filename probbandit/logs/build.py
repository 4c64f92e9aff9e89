"""From checked tables to a `Log`."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probbandit.arrays import NumpyArray
from probbandit.families import Statistics
from probbandit.logs.bars import require_bars
from probbandit.logs.cells import Checked
from probbandit.logs.labels import Labels, factorize
from probbandit.logs.layout import FEATURE, Layout, tidy
from probbandit.logs.levels import Levels, check_level_count, recoded
from probbandit.logs.log import Decided, Groups, Log, Rows, describe_row
from probbandit.logs.repeats import SourceRows, variance_of
from probbandit.logs.stretches import Stretched, all_together, cells_of, how_many, of_rewards

MAX_ROWS_HELD = 50_000_000
MAX_FEATURE_VALUES = 500_000_000
_MANY_ROWS = 50_000
_WITNESSES = "low", "high", "fraction"


@dataclass(frozen=True)
class Held(Stretched):
    """The `Detail` of a log that is all in memory."""

    witnesses: Rows | None
    """All the rewards."""
    arm: NumpyArray
    """For each row of the source."""
    reward: NumpyArray | None
    numbers: list[tuple[str | None, range | NumpyArray]]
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


def build_log(tables: Iterable[Checked], path: str | None) -> Log:
    gathered, n_rows = [], 0
    for table in tables:
        gathered.append(table)
        if (n_rows := n_rows + len(table.rows)) > MAX_ROWS_HELD:
            raise too_many_rows()
        if n_rows * len(table.layout.features) > MAX_FEATURE_VALUES:
            raise ValueError(
                f"The log's rows times its features are over the limit of {MAX_FEATURE_VALUES:,}."
            )
    layout = gathered[0].layout
    joined = {key: _joined([table.labels[key] for table in gathered], path) for key in layout.keys}
    arm, labels, experiment, experiments = _arms(joined, n_rows)
    columns = {
        role: _end_to_end([table.numbers[role] for table in gathered]) for role in gathered[-1].layout.numbers
    }
    levels = {}
    for role in layout.features:
        if any(role in table.labels for table in gathered):
            columns[role], levels[role.removeprefix(FEATURE)] = _joined_category(gathered, role)
    places = Held(None, arm, columns.get("reward"), [(table.path, table.rows) for table in gathered])
    arms = [labels.distinct[at] for at in labels.codes.tolist()]
    kept = SourceRows(layout, arm, columns, arms, levels.get("period"), places.describe).counted_once()
    arm, columns = kept.arm, kept.columns
    stretches = _stretches(layout, len(experiment), arm, columns)
    rows, statistics, se = _rewards(layout, len(experiment), arm, columns, stretches)
    detail, groups = replace(places, witnesses=rows, stretches=stretches), None
    if rows is None and layout.features:
        groups = Groups.of(
            Rows(arm, columns["mean"], columns["count"], _context(layout, columns)), variance_of(columns)
        )
    decisions = Decided(columns.get("propensity"), detail.describe) if layout.shape == "rewards" else None
    log = Log(arms, experiment, experiments, statistics, layout.shape, detail, se, path, None, decisions)
    if path is not None:
        _warn_of_look_alikes(log)
    dropped = sum((table.dropped for table in gathered), Counter())
    n_totals, names = (
        sum(table.n_totals for table in gathered),
        tuple(role.removeprefix(FEATURE) for role in layout.features),
    )
    if len(arm) > len(arms) and all(table.is_in_order for table in gathered):
        log = replace(log, source_rows=_as_groups(arm, columns))
    log = replace(log, dropped=dict(dropped), n_totals=n_totals, inputs=names, levels=levels, groups=groups)
    if layout.has_periods:
        require_bars(log)
    return log


def _as_groups(arm: NumpyArray, columns: dict[str, NumpyArray]) -> Groups | None:
    """If each row says all about some rewards of its arm."""
    if "trials" in columns:
        count, rate = columns["trials"], columns["successes"] / np.maximum(columns["trials"], 1)
        return Groups(Rows(arm, rate, count), count * rate * (1 - rate))
    if {"count", "mean"} <= columns.keys():
        count = columns["count"]
        mean, variance = np.nan_to_num([columns["mean"], variance_of(columns)])
        return Groups(Rows(arm, mean, count), np.maximum(count - 1, 0) * variance)
    return None


def reduced(table: Checked, tally: bool) -> Checked:
    """Single rewards become statistics by stretch, and a few that stand for the rest. Others add up."""
    arm, labels, experiment, experiments = _arms(table.labels, len(table.rows))
    numbers, n_arms = {role: table.numbers[role] for role in table.layout.measures}, len(experiment)
    layout, categories, n_stretches = table.layout, {}, 0
    if layout.shape == "rewards" and not (tally or layout.features):
        n_stretches = how_many(n_arms, arm, reward := numbers["reward"])
        cell, own = cells_of(n_arms, arm, n_stretches or 1), np.tile(np.arange(n_arms), n_stretches or 1)
        held = Statistics.of_rows(len(own), cell, reward)
        numbers = {
            "count": np.asarray(held.count),
            "mean": np.asarray(held.mean),
            "variance": np.divide(held.m2, np.maximum(held.count - 1, 1)),
        }
        numbers |= {role: np.full(len(own), np.nan) for role in _WITNESSES} | {"rest": np.zeros(len(own))}
        if (held.count * held.mean**2 > 1e8 * held.m2).any():  # The digits for which such a mean has no room.
            numbers["rest"] = np.bincount(cell, reward - held.mean[cell], len(own)) / np.maximum(
                held.count, 1
            )
        if len(arm):
            found = reward.argmin(), reward.argmax(), (reward != np.rint(reward)).argmax()
            for role, at in zip(_WITNESSES, found, strict=True):
                numbers[role][cell[at]] = reward[at]
    else:
        numbers = {
            role: table.numbers[role] if role in table.numbers else table.labels[role].codes
            for role in layout.features
        } | numbers
        cells = pd.DataFrame({"arm": arm, **numbers} | ({} if layout.size else {"count": 1.0}))
        cells = cells.groupby(
            ["arm", *layout.features, *{"reward"} & set(numbers)], as_index=False, dropna=False
        ).sum()
        own = cells.pop("arm").to_numpy()
        categories = {
            role: Labels(cells.pop(role).to_numpy(), table.labels[role].distinct)
            for role in layout.categories
        }
        numbers = {str(role): column.to_numpy() for role, column in cells.items()}
    keys = {
        "experiment": Labels(experiment[own], experiments),
        "arm": Labels(labels.codes[own], labels.distinct),
    }
    summed = Checked.summed({key: keys[key] for key in layout.keys} | categories, numbers, layout, table.path)
    return replace(summed, dropped=table.dropped, n_totals=table.n_totals, is_in_order=n_stretches > 0)


def _end_to_end(parts: list[NumpyArray]) -> NumpyArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _joined(parts: list[Labels], path: str | None) -> Labels:
    """Labels that are numbers in one file or cell and text in another are matched by how they print."""
    is_mixed = path is not None and len({type(label) for part in parts for label in part.distinct}) > 1
    if len(parts) == 1 and not is_mixed:
        return parts[0]
    distinct = [label for part in parts for label in part.distinct]
    index, _ = pd.factorize(np.fromiter(map(str, distinct) if is_mixed else distinct, object, len(distinct)))
    starts = np.cumsum([0, *(len(part.distinct) for part in parts)])
    codes = [index[start:][part.codes] for start, part in zip(starts, parts, strict=False)]
    return Labels(_end_to_end(codes), [distinct[at] for at in np.unique(index, return_index=True)[1]])


def _joined_category(tables: list[Checked], role: str) -> tuple[NumpyArray, Levels]:
    """Its first tables may have had only empty cells, which were not known to be a category's."""
    parts = [table.labels.get(role) or Labels(np.zeros(len(table.rows), int), [None]) for table in tables]
    levels = tuple(dict.fromkeys(level for part in parts for level in part.distinct))
    check_level_count(levels, role.removeprefix(FEATURE))
    return _end_to_end([recoded(codes, tuple(own), levels) for codes, own in parts]).astype(float), levels


def _arms(labels: dict[str, Labels], n_rows: int) -> tuple[NumpyArray, Labels, NumpyArray, list[Hashable]]:
    """Each row's arm, each arm's label, each arm's experiment, and the experiments' labels."""
    arm, distinct = labels.get("arm") or Labels(np.arange(n_rows), list(range(n_rows)))
    if "experiment" not in labels or not n_rows:
        return arm, Labels(np.arange(len(distinct)), distinct), np.zeros(len(distinct), int), [None]
    arm, pairs = factorize(labels["experiment"].codes * len(distinct) + arm)
    return arm, Labels(pairs % len(distinct), distinct), pairs // len(distinct), labels["experiment"].distinct


def _warn_of_look_alikes(log: Log) -> None:
    for kind, labels, groups in [
        ("experiments", log.experiments, [0] * log.n_experiments),
        ("arms", log.labels, log.experiment.tolist()),
    ]:
        seen: dict[tuple[int, str], str] = {}
        for label, group in zip(labels, groups, strict=True):
            if not isinstance(label, str):
                continue
            plain = tidy(unicodedata.normalize("NFKC", label)).rstrip(".")
            if (other := seen.setdefault((group, plain), label)) != label:
                warnings.warn(
                    f"{log.path} has the labels {other!r} and {label!r}, which are read as different {kind}. "
                    "If they are one, spell them alike.",
                    stacklevel=5,
                )
                return


def _context(layout: Layout, columns: dict[str, NumpyArray]) -> NumpyArray | None:
    return np.column_stack([columns[role] for role in layout.features]) if layout.features else None


def _stretches(
    layout: Layout, n_arms: int, arm: NumpyArray, columns: dict[str, NumpyArray]
) -> Statistics | None:
    """Of many single rewards. A bandit wants them, and they add up to the arms' statistics."""
    if layout.shape != "rewards" or layout.size or layout.features or len(arm) < _MANY_ROWS:
        return None
    return of_rewards(n_arms, arm, columns["reward"], how_many(n_arms, arm, columns["reward"]) or 1)


def _rewards(
    layout: Layout, n_arms: int, arm: NumpyArray, columns: dict[str, NumpyArray], stretches: Statistics | None
) -> tuple[Rows | None, Statistics, NumpyArray | None]:
    """The rewards if they are known, their statistics, and for estimates the standard errors."""
    if (shape := layout.shape) == "estimates":
        pooled = Statistics.of_rows(n_arms, arm, columns["mean"], count=columns["se"] ** -2)
        se = np.asarray(pooled.count) ** -0.5
        return None, Statistics(np.ones(n_arms), pooled.mean, np.zeros(n_arms)), se
    if "mean" in columns:
        count = columns["count"]
        offset = np.zeros(n_arms)
        offset[arm[count > 0]] = columns["mean"][count > 0]
        mean = columns["mean"] - offset[arm] + columns.get("rest", 0.0)
        pooled = Statistics(count, mean, np.maximum(count - 1, 0) * variance_of(columns)).by_arm(n_arms, arm)
        pooled.mean = pooled.mean + offset
        if shape != "reduced":
            return None, pooled, None
        row, _ = present = np.nonzero(
            ~np.isnan(extremes := np.column_stack([columns[role] for role in _WITNESSES]))
        )
        return Rows(arm[row], extremes[present]), pooled, None
    context = _context(layout, columns)
    if shape == "trials":
        count = np.column_stack([columns["trials"] - columns["successes"], columns["successes"]]).ravel()
        rows = Rows(
            np.repeat(arm, 2),
            np.tile([0.0, 1.0], len(arm)),
            count,
            None if context is None else context.repeat(2, axis=0),
        )
    else:
        rows = Rows(arm, columns["reward"], columns.get(str(layout.size)), context)
    if stretches is not None:
        return rows, all_together(stretches), None
    if rows.count is not None:
        rows = rows.take(rows.count > 0)
    return rows, Statistics.of_rows(n_arms, rows.arm, rows.reward, count=rows.count), None
