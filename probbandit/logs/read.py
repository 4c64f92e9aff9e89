"""Reading a log from a file or a data frame."""

import os
from typing import Any

from probbandit.logs.log import Log


def read_log(
    source: Any,
    *,
    arm: str = "arm",
    reward: str = "reward",
    experiment: str | None = None,
    drop_missing: bool = False,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Log:
    """Read a table with one row for each reward.

    Args:
        source: The path of a CSV file, a pandas, Polars or Arrow table, or a dict of columns.
        arm, reward: The columns to read.
        experiment: The column within which arm labels are local; one named "experiment" by default.
        drop_missing: Skip rows with an empty cell in those columns, which are otherwise an error.
        decimal: "." or ",", for a file whose numbers could be read either way.
        encoding: The file's text encoding.

    >>> read_log({"film": ["Alien", "Brazil", "Alien"], "stars": [4, 5, 3]}, arm="film", reward="stars")
    <Log of 3 rewards for 2 arms>
    """
    # These import pandas, which a program that only makes decisions should not wait for.
    from probbandit.logs.files import read_csv
    from probbandit.logs.tables import read_frame, to_log

    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    columns = {"arm": arm, "reward": reward, "experiment": experiment}
    if isinstance(source, str | os.PathLike):
        table = read_csv(os.fspath(source), columns, encoding)
    else:
        table = read_frame(source, columns)
    return to_log(table, drop_missing, decimal)


def as_log(source: Any) -> Log:
    return source if isinstance(source, Log) else read_log(source)
