"""Aggregated rows that repeat an arm, which may each have new rewards or be running totals."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import betaln

from probbandit.arrays import NumpyArray
from probbandit.logs.layout import PERIOD, Layout, RepeatedArm
from probbandit.logs.levels import Levels, in_order, recoded

_FEWEST_STEPS = 4
_FEWEST_RISES = 3
_STEEP = 1.2
"""The growth from one period to the next at which one rise fewer is enough."""
_MOST_FALLS = 0.05
"""As a share of the rises. Real running totals are corrected now and then."""
_LEAST_ODDS = 1000
"""On running totals against new rewards, for two periods. Chance gives them about once in so many logs."""
_ROUNDING = 1e-4


@dataclass(frozen=True)
class SourceRows:
    layout: Layout
    arm: NumpyArray
    columns: dict[str, NumpyArray]
    """By role."""
    labels: list[Hashable]
    periods: Levels | None
    """If the periods are codes."""
    describe: Callable[[int], str]

    def counted_once(self) -> Self:
        """With each reward in one row only, or an error if that is in doubt."""
        layout = self.layout
        if layout.shape in ("rewards", "weighted") or layout.repeats == "sum":
            return self
        if layout.repeats == "last":
            latest = self._take(self._latest())
            return latest._differences() if layout.has_periods else latest
        if PERIOD in self.columns and self._rises_by_period():
            raise ValueError(
                f"The counts in {layout.columns[str(layout.size)]!r} rise from each period to the next, as "
                'running totals do. If that is what they are, pass repeats="last" to read_log. If each row '
                'has new rewards, pass repeats="sum".'
            )
        if not (layout.unread_inputs or (layout.sums_repeats and not self._looks_cumulative())):
            self._refuse_repeats()
        return self

    def _take(self, rows: NumpyArray) -> Self:
        columns = {role: column[rows] for role, column in self.columns.items()}
        return replace(self, arm=self.arm[rows], columns=columns, describe=lambda at: self.describe(rows[at]))

    @property
    def _size(self) -> NumpyArray:
        return self.columns[str(self.layout.size)]

    def _groups(self, across: str | None = None) -> NumpyArray:
        """A number for each row, which those share that agree on the arm, any reward, and the inputs."""
        roles = [
            role for role in ["reward", *self.layout.features] if role in self.columns and role != across
        ]
        keys = pd.DataFrame({"arm": self.arm} | {role: self.columns[role] for role in roles})
        return keys.groupby(list(keys), dropna=False).ngroup().to_numpy()

    @property
    def _time(self) -> NumpyArray:
        """Each row's period, as a number that sorts."""
        period = self.columns[PERIOD]
        return period if self.periods is None else recoded(period, self.periods, in_order(self.periods))

    def _refuse_repeats(self) -> None:
        if not (is_repeat := pd.Series(group := self._groups()).duplicated().to_numpy()).any():
            return
        second = int(is_repeat.argmax())
        first = int((group == group[second]).argmax())
        what = f" with the reward {self.columns['reward'][second]:g}" if "reward" in self.columns else ""
        advice = (
            ', for the same period. Pass repeats="sum" if each row has new rewards, as by device, or'
            if PERIOD in self.columns
            else '. If each row has new rewards, name its date with period=, or pass repeats="sum". Pass'
        )
        raise (RepeatedArm if self.layout.size else ValueError)(
            f"The arm {self.labels[self.arm[second]]!r}{what} is in {self.describe(first)} and again in "
            f'{self.describe(second)}{advice} repeats="last" if rows are running totals. If they are '
            "different experiments, pass experiment=; if they differ in a model's inputs, name those with "
            "context=."
        )

    def _looks_cumulative(self) -> bool:
        """Whether the counts of repeated rows all rise, or all fall, more often than they would by chance."""
        steps = np.sign(pd.Series(self._size).groupby(self._groups()).diff().dropna())
        return bool(abs(steps.sum()) == len(steps) >= _FEWEST_STEPS)

    def _rises_by_period(self) -> bool:
        """Arms share their traffic, so counts alone take many periods to show this, even with many arms."""
        times, series = [self._time], self._groups(across=PERIOD)
        if any(type(level) is str for level in self.periods or ()):  # Such as Monday, which does not sort.
            times.append(self.columns[PERIOD])
        for time in times:
            size = pd.Series(self._size).groupby([series, time]).sum()
            before = size.groupby(level=0).shift()
            rises, steep = ((size > by * before).groupby(level=0).sum() for by in (1, _STEEP))
            is_steep = steep.sum() == rises.sum()
            is_long = rises.to_numpy().max(initial=0) >= _FEWEST_RISES - is_steep
            if is_long and (size < before).sum() <= _MOST_FALLS * rises.sum():
                return True
            if "successes" in self.columns and self._second_holds_first(series, time):
                return True
        return False

    def _second_holds_first(self, series: NumpyArray, time: NumpyArray) -> bool:
        """Of two periods. Running totals share rewards, so their rates agree better than by chance."""
        if len(np.unique(time)) != 2:
            return False
        counts = pd.DataFrame({role: self.columns[role] for role in ("successes", "trials")})
        pairs = counts.groupby([series, time]).sum().unstack().dropna().to_numpy()
        first, second = np.reshape(pairs, (-1, 2, 2)).T
        won, tried = second - first
        if not ((won >= 0) & (won <= tried) & (tried > 0)).all():
            return False
        log_odds = _log_ways(won, tried) + _log_sequence(*second)
        log_odds -= _log_ways(*second) + _log_sequence(*first + second)
        return bool(log_odds.sum() > np.log(_LEAST_ODDS))

    def _latest(self) -> NumpyArray:
        """A running total only grows, so its largest count is its latest however the rows are sorted."""
        key = self._groups()
        if self.layout.size is None:
            return np.flatnonzero(~pd.Series(key).duplicated(keep="last"))
        count = pd.Series(self._size)
        by_key = count.groupby(key)
        tied = np.flatnonzero(count == by_key.transform("max"))
        latest = np.zeros(by_key.ngroups, int)
        np.maximum.at(latest, key[tied], tied)
        # Late conversions change a row and not its count. Then only the rows' order tells the latest.
        steps: Any = by_key.diff().fillna(0).groupby(key)
        is_in_order = ((steps.min() >= 0) & (steps.max() > 0)).to_numpy()[key[tied]]
        kept = latest[key[tied]]
        differs = np.any([own[tied] != own[kept] for own in self.columns.values()], axis=0) & ~is_in_order
        if differs.any():
            one, other = (self.describe(rows[differs.argmax()]) for rows in (tied, kept))
            raise ValueError(
                f"An arm has its largest {self.layout.size} both in {one} and in {other}, which differ, so "
                "it is not clear which is the latest. Keep the rows of one metric, and the latest of each "
                "arm."
            )
        return np.sort(latest)

    def _differences(self) -> Self:
        """Each period's own rewards, from one running total for each."""
        series = self._groups(across=PERIOD)
        rows = self._take(order := np.lexsort([self._time, series]))
        now, is_first = rows.columns, np.diff(series[order], prepend=-1) != 0

        def before(column: NumpyArray) -> NumpyArray:
            return np.where(is_first, 0, np.roll(column, 1))

        count, size = rows._size, rows._size - before(rows._size)
        own, is_wrong = {str(self.layout.size): size}, size < 0
        if "successes" in now:
            own["successes"] = now["successes"] - before(now["successes"])
            is_wrong |= (own["successes"] < 0) | (own["successes"] > size)
        if "mean" in now:
            shift = (now["mean"] - before(now["mean"])) * count / np.maximum(size, 1)
            own["mean"] = before(now["mean"]) + shift
            is_wrong |= (size == 0) & (shift != 0)
            if now.keys() & {"sd", "variance"}:
                total_m2 = np.maximum(count - 1, 0) * variance_of(now)
                m2 = total_m2 - before(total_m2) - shift**2 * size * before(count) / np.maximum(count, 1)
                is_wrong |= m2 < -_ROUNDING * total_m2
                own["variance"] = np.maximum(m2, 0) / np.maximum(size - 1, 1)
        if is_wrong.any():
            at = int(is_wrong.argmax())
            raise ValueError(
                f"No new rewards could take the running total of the arm {self.labels[rows.arm[at]]!r} from "
                f"{rows.describe(at - 1)} to {rows.describe(at)}, so each period's own are not known. Either "
                "earlier rewards changed, or the periods are not dates or numbers in order. For the latest "
                "totals alone, read the log without its periods."
            )
        return replace(rows, columns={role: now[role] for role in now if role != "sd"} | own)


def _log_ways(successes: NumpyArray, trials: NumpyArray) -> NumpyArray:
    return np.asarray(-np.log1p(trials) - betaln(successes + 1, trials - successes + 1))


def _log_sequence(successes: NumpyArray, trials: NumpyArray) -> NumpyArray:
    """The chance of one order of them, under a prior so vague that an arm with no successes shows nothing."""
    return np.asarray(betaln(successes + 1e-6, trials - successes + 1e-6))


def variance_of(columns: dict[str, NumpyArray]) -> NumpyArray:
    return columns["sd"] ** 2 if "sd" in columns else columns.get("variance", 0 * columns["mean"])
