"""An experiment's window and periods. Times and their lengths are whole microseconds."""

import datetime
import time
from dataclasses import dataclass
from typing import Self

from probbandit.bandit import State
from probbandit.logs.durations import as_days, is_duration

type Duration = str | datetime.timedelta

DAY = 86_400_000_000
_LONGEST = 3660 * DAY


def now() -> int:
    return time.time_ns() // 1000


def as_time(microseconds: int) -> datetime.datetime:
    return datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(microseconds=microseconds)


@dataclass(frozen=True)
class Clock:
    window: int | None
    period: int | None

    @classmethod
    def of(cls, window: Duration | None, period: Duration | None) -> Self:
        return cls(_length("window", window), _length("period", period))

    def inputs_of(self, origin: State) -> list[str]:
        """Those of its model that each row is to have. Any rewards so far have settled the optional ones."""
        encoding = origin.settings.encoding
        optional = [each for each in encoding.inputs if each.name != "period" or self.period]
        present = encoding.columns if origin.n_rewards else dict.fromkeys([*encoding.columns, *optional])
        return [each.name for each in present if each.source == "row"]

    def fills(self, origin: State) -> frozenset[str]:
        """Those that come from the clock and not from the caller."""
        lengths = {"period": self.period, "elapsed": self.window}
        return frozenset(name for name in self.inputs_of(origin) if lengths.get(name))

    def require_suits(self, origin: State) -> None:
        if (own := origin.settings.encoding.window) is None:
            return
        if not own.is_duration:
            raise ValueError(
                "The model's window is a number, which a clock cannot measure. Give it a duration, such as "
                'window="7D".'
            )
        if self.window is None or self.window < round(own.length * DAY):
            raise ValueError(
                f"The model counts conversions for {datetime.timedelta(own.length)}, so the experiment's "
                "window must be at least as long."
            )


def _length(name: str, given: Duration | None) -> int | None:
    if given is None:
        return None
    if not (is_duration(given) and 0 < (length := round(as_days(given) * DAY)) <= _LONGEST):
        raise ValueError(
            f'{name} must be a duration such as "30min" or "7D", above 0 and at most ten years, or None. '
            f"It is {given!r}."
        )
    return length
