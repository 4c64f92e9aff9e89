"""Reading a log from files or a data frame."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probbandit.logs.contexts import (
    Contexts,
    Kind,
    Wanted,
    holds_contexts,
    is_column_names,
    read_contexts,
    read_rows,
)
from probbandit.logs.features import Features
from probbandit.logs.layout import FEATURE, NAMED_INPUTS, Layout, RepeatedArm
from probbandit.logs.log import Log, with_rows
lazy from probbandit.logs.files import Files
lazy from probbandit.logs.frames import Frame
lazy from probbandit.logs.sources import read_source

MEASURES = "reward", "trials", "successes", "count", "mean", "sd", "variance", "se", "weight"


def read_log(
    source: Any,
    *,
    arm: str | None = "arm",
    reward: str | None = None,
    experiment: str | None = None,
    context: Any = None,
    propensity: str | None = None,
    period: str | None = None,
    elapsed: str | None = None,
    inputs: Mapping[str, str] | None = None,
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
    """Read logged rewards from files or a data frame.

    Say what a row of the source is by naming its columns. If you name none of these, columns with these very
    names are used, except for `weight`.

    - One reward has a `reward`.
    - Many rewards of 0 or 1 have `trials` and `successes`.
    - A repeated or weighted reward has a `reward`, and its `count` or `weight`.
    - A summary has a `count` and a `mean`, with any `sd` or `variance`.
    - An estimate has a `mean` and its `se`.

    Of a large source, only each arm's statistics are brought into memory.

    Parameters
    ----------
    source
        The path, glob or folder of CSV, TSV, Parquet, Feather, JSON or xlsx files, or "-" for standard input;
        a pandas, Polars, Arrow, DuckDB, Dask or PySpark frame; or a dict of columns.
    arm
        The column of the arms' labels, or None if each row is an arm.
    reward
        The column of rewards.
    experiment
        The column that says which experiment a row is from. Arms' labels are local to their experiment. By
        default it is any column named "experiment".
    context
        The names of the features' columns, or the features themselves with a row for each row. A model's
        inputs need not be named, since it reads their columns from the source when it meets the log.
    propensity
        The column of the chance with which each row's arm was picked. By default it is any column named
        "propensity".
    period
        The column of each row's date, hour or batch, which the log keeps. It is a model's input `period`, and
        aggregated rows may repeat an arm in different periods.
    elapsed
        The column that is a model's input `elapsed`, the time that a decision has waited for its conversion.
    inputs
        The columns of a model's other inputs, where their names differ, as in `{"country": "Geo"}`.
    trials
        The column of how many rewards of 0 or 1 a row stands for.
    successes
        The column of how many of those trials were 1.
    count
        The column of how many rewards a row stands for.
    mean
        The column of those rewards' mean, or of an estimate.
    sd
        The column of their standard deviation, with the divisor n - 1.
    variance
        The column of their variance, with the divisor n - 1.
    se
        The column of an estimate's standard error.
    weight
        The column of how much a reward counts for, which may be more or less than one.
    wide
        The columns that each hold one arm's rewards. An empty cell in them is no reward.
    repeats
        What to do where aggregated rows repeat an arm, which is by default an "error". "sum" adds them up,
        and "last" is for running totals.
    drop_missing
        Skip rows with an empty cell, which are otherwise an error.
    fill_missing
        The number that an empty reward or count stands for.
    totals
        Whether to "drop" or "keep" rows that look like totals. Under "auto", those that plainly are totals
        are left out, and doubtful ones are an error.
    decimal
        "." or ",", for a file whose numbers could be read either way.
    encoding
        A text file's encoding, if it is not one that is recognised.
    sheet
        The sheet to read, if several have a log.

    Examples
    --------
    >>> import probbandit as pb
    >>> pb.read_log({"film": ["Alien", "Brazil", "Alien"], "stars": [4, 5, 3]}, arm="film", reward="stars")
    <Log of 3 rewards for 2 arms>
    >>> pb.read_log({"shown": [900, 800], "clicks": [9, 12]}, arm=None, trials="shown", successes="clicks")
    <Log of 1,700 rewards for 2 arms>
    """
    options = {name: value for name, value in locals().items() if name not in ("source", "context")}
    return read_for(Wanted(), source, context, **options)


def read_for(
    wanted: Wanted,
    source: Any,
    context: Any = None,
    *,
    arm: str | None = "arm",
    experiment: str | None = None,
    propensity: str | None = None,
    inputs: Mapping[str, str] | None = None,
    wide: Sequence[str] | None = None,
    **options: Any,
) -> Log:
    """As `read_log`, with the columns that a model reads."""
    named = {role: options.pop(role, None) for role in MEASURES}
    if (named["count"] or named["weight"]) and named["mean"] is None:
        named["reward"] = named["reward"] or wanted.outcomes[0]
    elif named["reward"] == "reward" and (named["trials"] or named["mean"]):
        named["reward"] = None
    if named["trials"] or named["successes"]:
        named |= {role: named[role] or role for role in ("trials", "successes")}
    if wide is not None:
        if isinstance(wide, str) or not np.iterable(wide) or not len(wide):
            raise TypeError(f"wide must be a list of the arms' columns, not {wide!r}.")
        arm, named = None, named | {f"wide {at}": name for at, name in enumerate(dict.fromkeys(wide))}
    columns = {role: name for role, name in {"arm": arm, **named}.items() if name is not None}
    if propensity is not None:
        if columns.keys() - {"arm", "reward"}:
            raise ValueError("A propensity belongs to one decision, so each row must be one reward.")
        columns.setdefault("reward", wanted.outcomes[0])
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs must be a dict from a model's inputs to their columns, not {inputs!r}.")
    own = {name: column for name in NAMED_INPUTS if (column := options.pop(name, None)) is not None}
    layout = Layout(
        {**columns, "experiment": experiment, "propensity": propensity},
        **options,
        inputs={**(inputs or {}), **own},
        needs_propensity=bool(propensity),
    )
    if isinstance(source, str | os.PathLike):
        source = Files.of(os.fspath(source))
    return _read(source, context, layout, wanted)


def _read(given: Any, context: Any, plain: Layout, wanted: Wanted) -> Log:
    """A column named "period" is read unasked only if the rows make no sense without it."""
    try:
        log = _read_columns(given, context, plain, wanted)
    except RepeatedArm:
        if "period" in plain.inputs or "period" in wanted.inputs:
            raise
    else:
        return replace(log, read_again=partial(_read, given, context, plain))
    return _read(given, context, replace(plain, inputs={**plain.inputs, "period": None}), wanted)


def _read_columns(given: Any, context: Any, plain: Layout, wanted: Wanted) -> Log:
    source, names, contexts = _split_context(given, context, wanted)
    if "period" in wanted.optional and "period" not in names:
        plain = replace(plain, inputs={"period": None, **plain.inputs})
    if "period" in plain.inputs:
        wanted = replace(wanted, inputs={"period": Kind.CATEGORY, **wanted.inputs})
    kinds = {name: kind for name, kind in wanted.inputs.items() if not (contexts and name in contexts.inputs)}
    features = tuple(name for name in names if name not in wanted.inputs and wanted.takes_features)
    layout = _with_columns(
        plain, kinds | {name: wanted.features.get(name, Kind.ANY) for name in features}, wanted
    )
    settled = {*names, *wanted.optional, *{"period"} & plain.inputs.keys()}
    unnamed = [name for name in [*kinds, *plain.inputs] if name not in settled]
    if plain.repeats == "last" and unnamed:
        raise ValueError(
            f'repeats="last" keeps the latest running total, and it is not clear whether each {unnamed[0]} '
            "has its own. If it does, name the model's inputs with context=. If the totals run across it, "
            "take their differences first."
        )
    whole = bool(features or layout.needs_propensity) or contexts is not None
    log = read_source(source if isinstance(source, Files) else Frame.of(source), layout, whole)
    if features:
        log = replace(log, inputs=log.inputs[: -len(features)], features=Features.of(features))
    log = replace(log, wanted=wanted, files=tuple(source.paths) if isinstance(source, Files) else ())
    return log if contexts is None else with_context(log, contexts)


def _with_columns(layout: Layout, kinds: Mapping[str, Kind], wanted: Wanted) -> Layout:
    """A model's arguments win over the default names of columns."""
    columns = {role: name for role, name in layout.columns.items() if name is not None or role not in kinds}
    own = {name: layout.inputs.get(name, None if name in wanted.optional else name) for name in kinds}
    if len(wanted.outcomes) > 1 and columns.get("reward") is not None:
        if "reward" in own:
            own["reward"] = columns["reward"] if columns["reward"] not in wanted.outcomes else "reward"
        columns["reward"] = own.get(wanted.outcomes[0], wanted.outcomes[0])
    return replace(
        layout,
        columns=columns | {FEATURE + name: column for name, column in own.items()},
        kinds={FEATURE + name: kind for name, kind in kinds.items()},
        outcome=wanted.outcomes[0],
        unread=wanted.unread,
    )


def as_log(source: object, context: object = None, wanted: Wanted | None = None) -> Log:
    """With the columns that a model reads. A log that was read without them is read again."""
    wanted = wanted or Wanted()
    if not isinstance(source, Log):
        return read_for(wanted, source, context)
    if context is not None:
        if (contexts := _split_context(None, context, wanted)[2]) is None:
            raise ValueError("The log has been read already. Name its features' columns in read_log.")
        inputs = {name: kind for name, kind in wanted.inputs.items() if name not in contexts.inputs}
        return with_context(
            as_log(source, None, replace(wanted, inputs=inputs, features={}, takes_features=False)), contexts
        )
    categories = {name for name, kind in wanted.features.items() if kind is Kind.CATEGORY}
    is_enough = (source.features or not wanted.features) and categories <= source.levels.keys()
    if source.read_again is None or (is_enough and wanted.is_met_by(source.wanted)):
        return source
    again = source.read_again(wanted)
    if again.dropped != source.dropped:
        warnings.warn(
            f"With the columns that the model takes, the log is without {again.left_out}.", stacklevel=4
        )
    elif len(again) != len(source):
        raise ValueError(
            f"{source.path or 'The table'} has {len(again):,} rewards when it is read with the model's "
            f"columns, and had {len(source):,} without. If it has changed, read it again."
        )
    return again


def context_in(source: Any, name: str) -> Any:
    """The column of that name in a dict or a pandas frame, if each of its cells is a whole context."""
    if not ((isinstance(source, Mapping) or hasattr(source, "iloc")) and name in source):
        return None
    column = source[name]
    if hasattr(column, "columns") or isinstance(column, Mapping) or getattr(column, "ndim", 1) == 2:
        return column
    return list(column) if holds_contexts(column) else None


def _split_context(source: Any, context: Any, wanted: Wanted) -> tuple[Any, Sequence[str], Contexts | None]:
    """The source of all else; and the names of the features in it, or else the contexts themselves."""
    name = "context" if context is None else context
    if (
        isinstance(name, str)
        and name not in wanted.inputs
        and (column := context_in(source, name)) is not None
    ):
        rest = {key: own for key, own in source.items() if key != name}
        return rest, (), read_contexts(column, wanted)
    if context is None:
        return source, tuple(wanted.features), None
    if is_column_names(context) and len(context):
        return source, Features.of([context] if isinstance(context, str) else context).names or (), None
    return source, (), read_rows(context, source, wanted)


def with_context(log: Log, contexts: Contexts) -> Log:
    log = log.in_order()[0]
    if len(contexts) != len(log):
        raise ValueError(
            f"The log has {len(log):,} rewards, but the context has {len(contexts):,} rows. To drop rows "
            "from both, make the features columns of the log."
        )
    own = {} if log.rows.context is None else dict(zip(log.inputs, log.rows.context.T, strict=False))
    inputs = {**own, **contexts.inputs}
    context = np.column_stack([*inputs.values(), contexts.values]) if inputs else contexts.values
    features = Features(contexts.n_features, contexts.names, is_fixed=False)
    log = with_rows(log, replace(log.rows, context=context))
    return replace(log, features=features, inputs=tuple(inputs), levels={**log.levels, **contexts.levels})
