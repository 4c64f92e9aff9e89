"""Reading a log from files or a data frame."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.logs.features import (
    Contexts,
    Features,
    holds_contexts,
    is_column_names,
    read_contexts,
    read_rows,
)
from probbandit.logs.layout import FEATURE, Layout
from probbandit.logs.log import Log, with_rows


def read_log(
    source: Any,
    *,
    arm: str | None = "arm",
    reward: str | None = None,
    experiment: str | None = None,
    context: Any = None,
    propensity: str | None = None,
    trials: str | None = None,
    successes: str | None = None,
    count: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    variance: str | None = None,
    se: str | None = None,
    weight: str | None = None,
    wide: Sequence[str] | None = None,
    repeats: str = "error",
    drop_missing: bool = False,
    fill_missing: float | None = None,
    totals: str = "auto",
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Log:
    """Read logged rewards. Of a large source, only each arm's statistics are brought into memory.

    A row is one `reward`; or `trials` and `successes`; or a `reward` and its `count` or `weight`; or `count`
    and `mean`, with any `sd` or `variance` (with the divisor n - 1); or a `mean` and its `se`. Each of those
    arguments names a column. If none is given, columns with those very names are used.

    Args:
        source: The path, glob or folder of CSV, TSV, Parquet, Feather, JSON or xlsx files, or "-" for
            standard
            input; a pandas, Polars, Arrow, DuckDB, Dask or PySpark frame; or a dict of columns.
        arm: The column of labels, or None if each row is an arm.
        experiment: The column within which arm labels are local; one named "experiment" by default.
        context: The names of the features' columns; or the features themselves, with a row for each row.
        propensity: The column of each arm's chance of being picked; one named "propensity" by default.
        wide: The columns that each hold one arm's rewards.
        repeats: Where aggregated rows repeat an arm: "sum" adds them up, and "last" is for running totals.
        drop_missing: Skip rows with an empty cell, which are otherwise an error.
        fill_missing: The number that an empty reward or count stands for.
        totals: Rows that look like totals and are not plainly so are an error, unless this is "drop" or
            "keep".
        decimal: "." or ",", for a file whose numbers could be read either way.
        encoding: A text file's encoding, if it is not one that is recognised.
        sheet: The sheet to read, if several have a log.

    >>> read_log({"film": ["Alien", "Brazil", "Alien"], "stars": [4, 5, 3]}, arm="film", reward="stars")
    <Log of 3 rewards for 2 arms>
    >>> read_log({"shown": [900, 800], "clicks": [9, 12]}, arm=None, trials="shown", successes="clicks")
    <Log of 1,700 rewards for 2 arms>
    """
    # These import pandas, which a program that only makes decisions should not wait for.
    from probbandit.logs.frames import Frame
    from probbandit.logs.sources import read_source

    if (count or weight) and mean is None:
        reward = "reward" if reward is None else reward
    elif reward == "reward" and (trials or mean):
        reward = None
    if trials or successes:
        trials, successes = trials or "trials", successes or "successes"
    named = {"arm": arm, "reward": reward, "trials": trials, "successes": successes}
    named |= {"count": count, "mean": mean, "sd": sd, "variance": variance, "se": se, "weight": weight}
    if wide is not None:
        if isinstance(wide, str) or not np.iterable(wide) or not len(wide):
            raise TypeError(f"wide must be a list of the arms' columns, not {wide!r}.")
        named |= {"arm": None} | {f"wide {at}": name for at, name in enumerate(dict.fromkeys(wide))}
    columns = {role: name for role, name in named.items() if name is not None}
    source, features, contexts = split_context(source, context)
    whole = not (features is None and contexts is None and propensity is None)
    if whole and columns.keys() - {"arm", "reward"}:
        raise ValueError("A context or a propensity belongs to one decision, so each row must be one reward.")
    if whole:
        names = () if features is None else features.names or ()
        columns = {"reward": "reward", **columns, **{f"{FEATURE}{at}": name for at, name in enumerate(names)}}
    roles = {**columns, "experiment": experiment, "propensity": propensity}
    layout = Layout(
        roles, repeats, drop_missing, fill_missing, totals, decimal, encoding, sheet, bool(propensity)
    )
    if isinstance(source, str | os.PathLike):
        from probbandit.logs.files import Files

        files = Files.of(os.fspath(source))
        log = replace(read_source(files, layout, whole), files=tuple(files.paths))
    else:
        log = read_source(Frame.of(source), layout, whole)
    return replace(log, features=features) if contexts is None else with_context(log, contexts)


def as_log(source: object, context: object = None, features: Features | None = None) -> Log:
    """A source that has no `context` gives those columns that are named as `features`."""
    if isinstance(source, Log):
        if context is None:
            return source
        if (contexts := split_context(None, context)[2]) is None:
            raise ValueError("The log has been read already. Name its features' columns in read_log.")
        return with_context(source, contexts)
    if context is None and features is not None and context_in(source, "context") is None:
        context = features.names
    return read_log(source, context=context)


def context_in(source: Any, name: str) -> Any:
    """The column of that name in a dict or a pandas frame, if each of its cells is a whole context."""
    if not ((isinstance(source, Mapping) or hasattr(source, "iloc")) and name in source):
        return None
    column = source[name]
    if hasattr(column, "columns") or isinstance(column, Mapping) or getattr(column, "ndim", 1) == 2:
        return column
    return list(column) if holds_contexts(column) else None


def split_context(source: Any, context: Any) -> tuple[Any, Features | None, Contexts | None]:
    """The source of all else; and the features that are columns of it, or else the contexts themselves."""
    name = "context" if context is None else context
    if isinstance(name, str) and (column := context_in(source, name)) is not None:
        rest = {key: own for key, own in source.items() if key != name}
        return rest, None, read_contexts(column)
    if context is None:
        return source, None, None
    if is_column_names(context) and len(context):
        return source, Features.of([context] if isinstance(context, str) else context), None
    return source, None, read_rows(context, source)


def with_context(log: Log, contexts: Contexts) -> Log:
    log, values = log.in_order()[0], contexts.values
    if len(values) != len(log):
        raise ValueError(
            f"The log has {len(log):,} rewards, but the context has {len(values):,} rows. To drop rows from "
            "both, make the features columns of the log."
        )
    log = with_rows(log, replace(log.rows, context=values))
    return replace(log, features=Features(values.shape[1], contexts.names, is_fixed=False))
