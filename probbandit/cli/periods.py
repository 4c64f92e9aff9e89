"""Finding a log's column of periods, which exports call "date" or "day"."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import replace

from probbandit.cli.output import say
from probbandit.logs import Kind, Log, Wanted
from probbandit.report.timeline import PERIOD_NAMES, with_optional

_WAY_OUT = 'Name a column of days with --period, or pool all the rows with --period "".'


def read_with_periods(read: Callable[..., Log], wanted: Wanted, given: Mapping[str, object]) -> Log:
    """`read` takes what is wanted and any further options of `read_log`; it has the `given` ones already."""
    if "period" not in wanted.inputs or given.get("period"):
        return read(wanted)
    if "period" in given:
        return _pooled(read, wanted)
    others = [name for name in PERIOD_NAMES if name not in wanted.inputs]
    try:
        log = read(with_optional(wanted, others, Kind.CATEGORY), repeats="sum")
    except ValueError as error:
        # This raises any error that is not about those columns.
        if "period" not in read(wanted, repeats="sum").inputs:
            raise ValueError(f"{error} {_WAY_OUT}") from None
        return read(wanted)
    name = next((name for name in ["period", *others] if name in log.inputs), "period")
    if name == "period":
        return read(wanted)
    if any(isinstance(own, datetime.datetime) and (own.minute or own.second) for own in log.levels[name]):
        raise ValueError(f"The column {name!r} has times of day, which are too fine for periods. {_WAY_OUT}")
    log = read(wanted, period=name)
    say(f'using the column {name!r} as the period. To pool all the rows instead, give --period "".')
    return log


def _pooled(read: Callable[..., Log], wanted: Wanted) -> Log:
    inputs = {name: kind for name, kind in wanted.inputs.items() if name != "period"}
    timeless = replace(wanted, inputs=inputs, optional=wanted.optional - {"period"})
    if "period" in (log := read(timeless)).inputs:  # Its rows repeat arms, and are not running totals.
        log = read(timeless, repeats="sum")
    return replace(log, wanted=wanted)  # So that it is not read again for its periods.
