"""Reading a log from files or a data frame."""

import os
from typing import Any

from probbandit.logs.layout import Layout
from probbandit.logs.log import Log
from probbandit.logs.slips import check_for_slips


def read_log(
    source: Any,
    *,
    arm: str | None = "arm",
    reward: str | None = None,
    experiment: str | None = None,
    trials: str | None = None,
    successes: str | None = None,
    count: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    variance: str | None = None,
    se: str | None = None,
    repeats: str = "error",
    drop_missing: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Log:
    """Read logged rewards. Of a large source, only each arm's statistics are brought into memory.

    A row is one `reward`; or `trials` and `successes`; or a `reward` and its `count`; or `count`, `mean`
    and `sd` or `variance` (with the divisor n - 1); or a `mean` and its `se`. Each of those arguments names
    a column. If none is given, columns with those very names are used.

    Args:
        source: The path or glob of CSV, TSV, Parquet, JSON Lines or xlsx files; a pandas, Polars, Arrow,
            DuckDB, Dask or PySpark frame; or a dict of columns.
        arm: The column of labels, or None if each row is an arm.
        experiment: The column within which arm labels are local; one named "experiment" by default.
        repeats: Where aggregated rows repeat an arm: "sum" adds them up, and "last" is for running totals.
        drop_missing: Skip rows with an empty cell, which are otherwise an error.
        decimal: "." or ",", for a file whose numbers could be read either way.
        encoding: A text file's encoding, if it is not one that is recognised.
        sheet: The sheet to read, if several have a log.

    >>> read_log({"film": ["Alien", "Brazil", "Alien"], "stars": [4, 5, 3]}, arm="film", reward="stars")
    <Log of 3 rewards for 2 arms>
    >>> read_log({"shown": [900, 800], "clicks": [9, 12]}, arm=None, trials="shown", successes="clicks")
    <Log of 1,700 rewards for 2 arms>
    """
    # These import pandas or DuckDB, which a program that only makes decisions should not wait for.
    from probbandit.logs.sources import read_source

    if count is not None and mean is None:
        reward = "reward" if reward is None else reward
    elif reward == "reward" and (trials or mean):
        reward = None
    if trials or successes:
        trials, successes = trials or "trials", successes or "successes"
    named = {"arm": arm, "reward": reward, "trials": trials, "successes": successes}
    named |= {"count": count, "mean": mean, "sd": sd, "variance": variance, "se": se}
    columns = {role: name for role, name in named.items() if name is not None}
    layout = Layout({**columns, "experiment": experiment}, repeats, drop_missing, decimal, encoding, sheet)
    if not isinstance(source, str | os.PathLike):
        from probbandit.logs.frames import frame_source

        return read_source(frame_source(source, layout))

    from probbandit.logs.files import Files

    log = read_source(Files.of(os.fspath(source), layout))
    check_for_slips(log, has_arm_column=arm is not None)
    return log


def as_log(source: Any) -> Log:
    return source if isinstance(source, Log) else read_log(source)
