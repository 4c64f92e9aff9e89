"""Rows of a total and a count, which look like the bars of a histogram. docs/logs.md states the rules."""

import numpy as np

lazy from probbandit.logs.log import Log, Rows

_CROWD = 10
"""So many do not all have the same reward by chance."""
_MOSTLY = 0.9


def require_bars(log: Log, expects_spread: bool = False) -> None:
    """For a log with periods, or for a model that `expects_spread` within an arm, as of zeros and sales."""
    if log.shape != "histogram":
        return
    rows = log.rows
    count = np.asarray(rows.count)
    if len(count) < 2 or np.median(count) < _CROWD or np.isin(rows.reward, (0, 1)).all():
        return
    if _are_lone(rows) or (expects_spread and _are_unshared(rows)):
        at = int(np.argmax(count * (rows.reward != 0)))
        place = log.describe(rows.arm[at], rows.reward[at])
        raise ValueError(
            f"The rewards look like totals or means, but with a count, {place} says that all "
            f"{count[at]:,.0f} had the reward {rows.reward[at]:g} each. A total does not show how rewards "
            "vary. Give a row for each amount, 0 included, with its count; or give each row's mean and "
            "deviation to the model metric, with count=, mean= and sd=. If all in a row did have that "
            "reward, name the counts with weight= instead."
        )


def _are_lone(rows: Rows) -> bool:
    """Whether each arm has one bar in each context, which is not just at some price of its own."""
    keys = rows.arm if rows.context is None else np.column_stack([rows.arm, rows.context])
    amounts = rows.reward[rows.reward != 0]
    fewest = min(_MOSTLY * len(amounts), 2 * len(np.unique(rows.arm)) + 1)
    return len(np.unique(amounts)) >= max(fewest, 2) and len(np.unique(keys, axis=0)) == len(keys)


def _are_unshared(rows: Rows) -> bool:
    """Real arms have bars at the same rewards, such as 0."""
    is_distinct = len(np.unique(rows.reward)) >= _MOSTLY * len(rows.reward)
    return bool(is_distinct and rows.reward.all() and np.ptp(rows.arm) > 0)
