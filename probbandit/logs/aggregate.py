"""Reducing a lazy frame inside its own engine, so that only a few rows an arm come back."""

import functools
import operator
from dataclasses import replace
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd

from probbandit.logs.build import MAX_ROWS_HELD, too_many_rows
from probbandit.logs.layout import Layout

Lazy: TypeAlias = "nw.LazyFrame[Any]"

_LEAST_KEPT = 1e-5
"""A sum of squares that is a smaller share than this of its raw form has lost too many digits."""


class Irregular(Exception):
    """Some row is incomplete or impossible."""


def as_floats(frame: Lazy, layout: Layout) -> Lazy:
    return frame.with_columns(nw.col(layout.numbers).cast(nw.Float64))


def to_pandas(frame: Lazy) -> pd.DataFrame:
    cells: pd.DataFrame = frame.head(MAX_ROWS_HELD + 1).collect(backend="pandas").to_native()
    if len(cells) > MAX_ROWS_HELD:
        raise too_many_rows()
    return cells.reset_index(drop=True)


def irregular_rows(frame: Lazy, layout: Layout) -> Lazy:
    return _complete(frame, layout).filter(_is_irregular(layout))


def reduce(frame: Lazy, layout: Layout, *, tally: bool = False) -> tuple[pd.DataFrame, Layout]:
    """A small table that stands for a frame of floats under the roles' names, and that table's layout.

    Single rewards become summaries with the further columns `low`, `high` and `fraction`; or, with
    `tally`, a histogram.
    """
    frame, keys, roles = _complete(frame, layout), layout.keys, layout.numbers
    if tally or layout.shape == "histogram":
        keys, roles = [*keys, "reward"], ["count"]
    frame = frame.with_columns(irregular=_is_irregular(layout).cast(nw.Int32))
    if tally:
        cells = _grouped(frame, keys, count=nw.len())
    elif layout.shape == "rewards" or (layout.shape == "summaries" and layout.repeats == "sum"):
        cells, roles = _moments(frame, layout), ["count", "mean", "variance"]
    elif layout.repeats == "sum":
        cells = _grouped(frame, keys, **{role: nw.col(role).sum() for role in roles})
    else:
        size = str(layout.size)
        largest = _grouped(frame, keys, **{size: nw.col(size).max()})
        latest = frame.join(frame.group_by(keys).agg(nw.col(size).max()), on=[*keys, size])
        cells = to_pandas(latest) if len(largest) else largest.assign(**dict.fromkeys(roles, 0.0))
    repeats = "last" if layout.repeats == "last" else "sum"
    return cells, replace(layout, columns={role: role for role in [*keys, *roles]}, repeats=repeats)


def _gaps(layout: Layout) -> nw.Expr:
    def is_empty(role: str) -> nw.Expr:
        column = nw.col(role)
        return column.is_null() | column.is_nan() if role in layout.numbers else column.is_null()

    has_gap: nw.Expr = functools.reduce(operator.or_, layout.gaps(nw.col, is_empty).values())
    return has_gap


def _complete(frame: Lazy, layout: Layout) -> Lazy:
    return frame.filter(~_gaps(layout)) if layout.drop_missing else frame


def _filled(role: str) -> nw.Expr:
    """Summaries may leave out what their count makes needless."""
    return nw.col(role).fill_nan(None).fill_null(0.0)


def _is_irregular(layout: Layout) -> nw.Expr:
    column = _filled if layout.shape == "summaries" else nw.col
    return functools.reduce(operator.or_, [wrong for _, wrong, _ in layout.faults(column)], _gaps(layout))


def _grouped(frame: Lazy, keys: list[str], **aggregates: nw.Expr) -> pd.DataFrame:
    cells = to_pandas(frame.group_by(keys).agg(nw.col("irregular").max(), **aggregates))
    if cells.pop("irregular").any():
        raise Irregular
    return cells


def _moments(frame: Lazy, layout: Layout) -> pd.DataFrame:
    """Engines' own variances are not all stable, so this sums deviations from a reference."""
    keys, single = layout.keys, layout.shape == "rewards"
    extra = {"low": nw.col("value").min(), "high": nw.col("value").max()}
    if single:
        value = nw.col("reward")
        frame = frame.with_columns(value=value, fraction=nw.when(value != value.floor()).then(value))
        extra |= {"count": nw.len(), "fraction": nw.col("fraction").max()}
    else:
        variance = _filled("variance") if "variance" in layout.columns else _filled("sd") ** 2
        within = (nw.col("count") - 1).clip(lower_bound=0) * variance
        frame = frame.with_columns(value=_filled("mean"), within=within)
        extra |= {"count": nw.col("count").sum(), "within": nw.col("within").sum()}

    def about(frame: Lazy) -> pd.DataFrame:
        deviation = nw.col("value") - nw.col("reference")
        weighted = deviation if single else deviation * nw.col("count")
        sums = {name: nw.col(name).sum() for name in ("first", "second")}
        terms = frame.with_columns(first=weighted, second=weighted * deviation)
        cells = _grouped(terms, keys, reference=nw.col("reference").max(), **sums, **extra)
        shift = cells["first"] / cells["count"].clip(lower=1)
        varies = cells["low"] < cells["high"]
        m2 = (cells["second"] - cells["first"] * shift).where(varies, 0.0)
        return cells.assign(
            mean=(cells["reference"] + shift).clip(cells["low"], cells["high"]),
            m2=m2.clip(lower=0) + cells.get("within", 0.0),
            imprecise=varies & (m2 < _LEAST_KEPT * cells["second"]),
        )

    first = to_pandas(frame.select("value").head(1))["value"].to_numpy(float, na_value=np.nan)
    reference = float(np.nan_to_num(first, posinf=0, neginf=0).sum())
    cells = about(frame.with_columns(reference=nw.lit(reference, nw.Float64)))
    if cells["imprecise"].any():
        cells = about(frame.join(frame.group_by(keys).agg(reference=nw.col("value").mean()), on=keys))
    return cells.assign(variance=cells["m2"] / (cells["count"] - 1).clip(lower=1))
