"""What makes a simulation a planned test: periods, late conversions, a floor and a rule for stopping."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from probbandit.bandit import State
from probbandit.bandit.propensities import with_floor
from probbandit.checks import MAX_LEVELS, as_float, positive_numbers
from probbandit.logs import Contexts, Encoding
from probbandit.logs.durations import as_days, is_duration
from probbandit.logs.levels import in_order
from probbandit.simulation.delays import Delays

PERIOD, ELAPSED = "period", "elapsed"


@dataclass(frozen=True)
class Plan:
    n_batches: int
    period: float | None
    """The length of a batch, if it was given."""
    is_in_days: bool
    delays: Delays | None
    floor: float
    max_loss: float | None

    @classmethod
    def checked(
        cls, bandit: State, n_batches: int, period: Any, delays: Delays | None, floor: float, max_loss: Any
    ) -> Self:
        with_floor(np.ones(len(bandit.arms)), bandit.active, floor)
        if max_loss is not None:
            max_loss = float(positive_numbers("max_loss", max_loss, ndim=0, or_zero=True))
        is_in_days = is_duration(period)
        length = None if period is None else as_days(period) if is_in_days else as_float(period)
        if isinstance(period, bool) or not (length is None or 0 < length < np.inf):
            raise ValueError(f'period must be the length of a batch, such as "1D" or "6h", not {period!r}.')
        plan = cls(n_batches, length, is_in_days, delays, floor, max_loss)
        if plan.needs_batches:
            plan._require_few_batches()
        return plan

    def _require_few_batches(self) -> None:
        if self.n_batches > MAX_LEVELS:
            raise ValueError(
                f"The test has {self.n_batches:,} batches, and the limit is {MAX_LEVELS:,}. Set batch_size "
                "to the number of decisions between two looks at the results, such as a day's."
            )

    @property
    def needs_batches(self) -> str | None:
        """The argument, if any, that only the loop over batches can serve."""
        given = self.max_loss, self.floor or None, self.period, self.delays
        names = "max_loss", "floor", "period", "A random delay"
        return next((name for name, value in zip(names, given, strict=True) if value is not None), None)

    def contexts(self, encoding: Encoding, has_periods: bool, whose: str) -> Contexts:
        """A row for each batch, or one for all. `has_periods` is for a model that may go without."""
        if not _is_served(encoding):
            raise ValueError(
                f"{whose} takes a context, inputs or several outcomes. With max_loss, floor, periods or a "
                "random delay, a model may take only a period, a window and exposures."
            )
        inputs, levels, n_rows = {}, {}, 1
        is_optional = any(each.name == PERIOD and each.is_optional for each in encoding.inputs)
        if _has_period(encoding) or (has_periods and is_optional):
            self._require_few_batches()
            n_rows = self.n_batches
            # Text comes after every other level, so these follow any periods that the model has seen.
            past = in_order(filter(lambda level: level is not None, encoding.levels.get(PERIOD, ())))
            levels[PERIOD] = tuple(f"{past[-1]} +{at}" if past else at for at in range(n_rows))
            inputs[PERIOD] = np.arange(n_rows)
        if (window := encoding.window) is not None:
            inputs[ELAPSED] = np.full(n_rows, window.length)
        return encoding.before_outcomes(Contexts(np.zeros((n_rows, 0)), None, inputs=inputs, levels=levels))


def _is_served(encoding: Encoding) -> bool:
    """Whether a plan can give a model all that it takes."""
    given = {*encoding.names(use="exposure"), *[PERIOD] * _has_period(encoding)}
    given |= {ELAPSED} if encoding.window else set()
    return encoding.features is None and given.issuperset(each.name for each in encoding.columns)


def needs_time(encoding: Encoding) -> bool:
    """Whether a model that is given no contexts must be played in batches, and can be."""
    return (_has_period(encoding) or encoding.window is not None) and _is_served(encoding)


def _has_period(encoding: Encoding) -> bool:
    return any(each.name == PERIOD and each.counter for each in encoding.columns)
