"""Each arm's rewards over time: by period, by date, or else in the order of a log's rows."""

import datetime
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit import State
from probbandit.engines import KeptRows
from probbandit.logs import Contexts, Kind, Log, Rows, Wanted, as_log
from probbandit.logs.contexts import as_time
from probbandit.logs.levels import in_order, level_of, recoded

PERIOD_NAMES = "period", "date", "day"
_TIMESTAMP_NAMES = "date", "timestamp", "datetime", "created_at"
_DATE_NUMBERS = 25_569, 73_051
"""1970 and 2100, as a column of numbers holds dates."""
_MOST_STEPS = 45
_ROW_STEPS = 12
_FEWEST_IN_A_ROW_STEP = 20


def read_with_times(source: Any, wanted: Wanted) -> Log:
    """With the model's columns, and with any that say when its rows were, if those can be read."""
    if not (isinstance(source, Log) and "period" in source.inputs):
        with suppress(ValueError):
            log = as_log(source, None, with_optional(wanted, PERIOD_NAMES, Kind.CATEGORY))
            if set(PERIOD_NAMES) & set(log.inputs):
                return log
        with suppress(ValueError):  # Timestamps are too many for a category.
            return as_log(source, None, with_optional(wanted, _TIMESTAMP_NAMES, Kind.NUMBER_OR_MISSING))
    return as_log(source, None, wanted)


def with_optional(wanted: Wanted, names: Iterable[str], kind: Kind) -> Wanted:
    """And any of these columns that a log has."""
    extra = {name: kind for name in names if name not in {*wanted.inputs, *wanted.features}}
    return replace(wanted, inputs={**wanted.inputs, **extra}, optional=wanted.optional.union(extra))


@dataclass(frozen=True)
class Timeline:
    """Its arrays are arms by steps."""

    by: str
    """What the steps are, in words."""
    steps: list[str]
    count: NumpyArray
    total: NumpyArray
    is_open: NumpyArray
    """For each step, whether some of its rows may yet convert."""

    @classmethod
    def of_log(cls, state: State, log: Log) -> Self | None:
        if not len(log):
            return None
        if log.inputs and (dated := cls._dated(state, _on_arms(state, log), log.contexts)):
            return dated
        if log.decisions is None:
            return None
        log = log.in_order()[0]
        rows = _on_arms(state, log)
        n_steps = min(_ROW_STEPS, len(rows.arm) // _FEWEST_IN_A_ROW_STEP)
        is_sorted_by_arm = 0 < np.count_nonzero(np.diff(rows.arm)) < len(log.labels)
        if n_steps < 2 or is_sorted_by_arm:
            return None
        step = np.arange(len(rows.arm)) * n_steps // len(rows.arm)
        names = [f"row {start + 1:,}" for start in step.searchsorted(np.arange(n_steps))]
        return cls._tallied(state, rows, log.contexts, step, names, f"in {n_steps} runs of the log's rows")

    @classmethod
    def of_kept_rows(cls, state: State) -> Self | None:
        """Unless they are no longer the rewards as they came."""
        kept = state.engine.observations.detail
        if not isinstance(kept, KeptRows) or kept.rows.context is None:
            return None
        if kept.is_folded or state.analysis.transform is not None or state.settings.half_life:
            return None
        return cls._dated(state, kept.rows, state.settings.encoding.decoded(kept.rows.context))

    @classmethod
    def _dated(cls, state: State, rows: Rows, contexts: Contexts) -> Self | None:
        for name in dict.fromkeys([*PERIOD_NAMES, *_TIMESTAMP_NAMES]):
            if name in contexts.inputs and (found := _periods(name, contexts)):
                period, levels = found
                size = -(-len(levels) // _MOST_STEPS)
                by = f"by {name}" if size == 1 else f"by {name}, {size} at a time"
                return cls._tallied(state, rows, contexts, period // size, _named(levels[::size], name), by)
        return None

    @classmethod
    def _tallied(
        cls, state: State, rows: Rows, contexts: Contexts, step: NumpyArray, names: list[str], by: str
    ) -> Self:
        """A row whose step is below 0 has no time, and is left out."""
        weight = (step >= 0) * (1.0 if rows.count is None else rows.count)
        step, shape = np.maximum(step, 0), (len(state.arms), len(names))
        reward, is_open = rows.reward, np.zeros(len(step), bool)
        if (window := state.settings.encoding.window) is not None:
            elapsed = contexts.numbers("elapsed", contexts.inputs["elapsed"])
            reward, is_open = window.counted(reward, elapsed), window.is_open(reward, elapsed)
        count, total = (
            np.bincount(rows.arm * len(names) + step, own, shape[0] * shape[1]).reshape(shape)
            for own in (weight, weight * reward)
        )
        return cls(by, names, count, total, np.bincount(step, weight * is_open, len(names)) > 0)


def _on_arms(state: State, log: Log) -> Rows:
    rows = log.context_rows
    return replace(rows, arm=state.arms.positions(log)[rows.arm])


def _periods(name: str, contexts: Contexts) -> tuple[NumpyArray, list[Any]] | None:
    """Each row's place, or -1, among a column's values in order; if those are times and there are several."""
    column = contexts.inputs[name]
    if name in contexts.levels:
        codes, values = column, list(contexts.levels[name])
    else:
        is_dated = (column >= _DATE_NUMBERS[0]) & (column < _DATE_NUMBERS[1])
        if name not in PERIOD_NAMES and not is_dated.any():
            return None
        numbers, codes = np.unique(np.floor(24 * column + 1e-6) / 24, return_inverse=True)
        as_value = as_time if is_dated.any() else float
        values = [level_of(as_value(number), name) if np.isfinite(number) else None for number in numbers]
    if len(values) > _MOST_STEPS:
        values = _coarsened(values)
    levels = [level for level in in_order(values) if level is not None]
    # Text such as "Mon" or "weekend" is in no order of time, unless the user calls it a period.
    if len(levels) < 2 or (name != "period" and any(isinstance(level, str) for level in levels)):
        return None
    return recoded(codes, tuple(values), levels), levels


def _coarsened(values: list[Any]) -> list[Any]:
    """Times as their days or, if those would be too few to chart, as their hours."""
    days = [own.date() if isinstance(own, datetime.datetime) else own for own in values]
    if len(set(days)) > 3:
        return days
    return [
        own.replace(minute=0, second=0, microsecond=0) if isinstance(own, datetime.datetime) else own
        for own in values
    ]


def _named(levels: list[Hashable], name: str) -> list[str]:
    dates = [level for level in levels if isinstance(level, datetime.date)]
    form = "%b" + " %Y" * (len({date.year for date in dates}) > 1)
    form += " %H:%M" * any(isinstance(date, datetime.datetime) for date in dates)

    def named(level: Hashable) -> str:
        if isinstance(level, datetime.date):
            return f"{level.day} {level:{form}}"
        return f"{name} {level:.10g}" if isinstance(level, int | float) else str(level)

    return list(map(named, levels))
