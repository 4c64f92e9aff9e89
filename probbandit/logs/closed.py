"""The part of a log whose rewards are final, where conversions may come late."""

from dataclasses import replace

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.families import Statistics
from probbandit.logs.log import Decided, Log, with_rows
from probbandit.logs.stretches import PERIOD
from probbandit.logs.window import Window


def open_rows(log: Log, window: Window) -> NumpyArray:
    return window.is_open(log.rows.reward, _elapsed(log))


def closed_periods(log: Log, window: Window | None) -> tuple[Log, str]:
    """With 0 for conversions that came too late; and what was left out, in words, if anything was.

    To leave out the open rows alone would keep a period's conversions and lose its failures.
    """
    if window is None or not len(log):
        return log, ""
    rows, is_open, elapsed = log.rows, open_rows(log, window), _elapsed(log)
    context, kept, left_out = np.array(rows.context), np.arange(len(is_open)), ""
    if is_open.any():
        cause = (
            f"The window is still open in {log.contexts.place(int(is_open.argmax()))}, so it may yet convert"
        )
        if PERIOD not in log.inputs:
            raise ValueError(
                f"{cause}. Pass only the decisions that are older than the window; or give the log a "
                "'period' column, and the periods that are still open will be left out."
            )
        period = context[:, log.inputs.index(PERIOD)] * log.n_experiments + log.experiment[rows.arm]
        if not len(kept := np.flatnonzero(~np.isin(period, open_periods := np.unique(period[is_open])))):
            raise ValueError(f"{cause}, and every period has such rows. Wait until one has closed.")
        left_out = f"{len(open_periods):,} period{'s' * (len(open_periods) > 1)} whose window is still open"
    reward = window.counted(rows.reward, elapsed)
    if "elapsed" not in log.levels:  # Failures are then alike, and can be counted together.
        context[reward == 0, log.inputs.index("elapsed")] = window.length
    rows = replace(rows, reward=reward, context=context).take(kept)
    statistics = Statistics.of_rows(len(log.labels), rows.arm, rows.reward, count=rows.count)
    decisions = log.decisions.take(kept) if isinstance(log.decisions, Decided) else None
    return replace(with_rows(log, rows), statistics=statistics, decisions=decisions), left_out


def _elapsed(log: Log) -> NumpyArray:
    contexts = log.contexts
    return contexts.numbers("elapsed", contexts.inputs["elapsed"])
