"""Data frames as sources. A lazy one can add its rows up in its own engine, so that only a few come back."""

import functools
import operator
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from probbandit.logs import totals
from probbandit.logs.build import MAX_ROWS_HELD, too_many_rows
from probbandit.logs.cells import Checked
from probbandit.logs.contexts import Kind
from probbandit.logs.durations import has_no_length
from probbandit.logs.labels import Labels
from probbandit.logs.layout import FEATURE, Layout, tidy
from probbandit.logs.rules import checked
from probbandit.logs.tables import ROWS_AT_ONCE, Grid, Table, as_column, from_arrow

type Lazy = nw.LazyFrame[Any]

_LEAST_KEPT = 1e-5
"""A sum of squares that is a smaller share than this of its raw form has lost too many digits."""


@dataclass(frozen=True)
class Frame:
    frame: Any
    path = None

    @classmethod
    def of(cls, source: Any) -> Frame:
        source = source.to_frame() if isinstance(source, pd.Series) else source
        if isinstance(source, Mapping):
            source = pd.DataFrame({name: _as_given(cells) for name, cells in source.items()}, copy=False)
        if isinstance(source, pd.DataFrame):
            return cls(source)
        if not isinstance(frame := nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame):
            advice = " For a list of rows, pass pandas.DataFrame(rows)." * isinstance(source, list)
            raise TypeError(
                f"A log is a path, a data frame or a dict of columns, not {type(source).__name__}.{advice}"
            )
        return cls(frame)

    def tables(self, layout: Layout) -> Iterator[Table]:
        frame = self.frame
        if isinstance(frame, pd.DataFrame):
            if frame.columns.nlevels > 1:  # As `agg` names them.
                frame = frame.set_axis([name[-1] or name[0] for name in frame.columns], axis=1)
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            # A table with a row for each arm may have their names down its side.
            is_by_arm = layout.columns.get("arm") == "arm" and not {
                "arm",
                tidy(layout.columns.get("reward", "reward")),
            } & set(map(tidy, frame.columns))
            if is_by_arm and frame.index.names == [None] and frame.index.dtype.kind not in "iuM":
                frame, levels = frame.rename_axis("arm"), ["arm"]
            frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
            texts = [at for at, kind in enumerate(frame.dtypes) if kind.kind in "OU"]
            return Grid(
                list(frame.columns), lambda wanted: iter([{at: frame.iloc[:, at] for at in wanted}]), texts, 0
            ).tables(layout)
        is_lazy = isinstance(frame, nw.LazyFrame)

        def batches(names: list[str]) -> Iterator[Any]:
            cells = _collected(frame.select(names)) if is_lazy else frame.select(names).to_arrow()
            return (cells.slice(start, ROWS_AT_ONCE) for start in range(0, len(cells), ROWS_AT_ONCE))

        return from_arrow(_collected(frame.lazy().head(0)).schema, batches, None if is_lazy else 0).tables(
            layout
        )

    def reduced(self, layout: Layout, tally: bool) -> Checked | None:
        """As `build.reduced`, by a lazy or large frame's own engine. None if its rows must be looked at."""
        is_lazy = isinstance(self.frame, nw.LazyFrame)
        if not (is_lazy or len(self.frame) > ROWS_AT_ONCE):
            return None
        layout = layout.without("propensity").found(self.frame.collect_schema().names(), None)[0]
        if (frame := _by_role(self.frame.lazy(), layout)) is None:
            return None
        has_gap = _any(list(layout.gaps(nw.col, lambda role: nw.col(role).is_null()).values()))
        is_faulty = _any([has_gap, *(wrong for _, wrong, _ in layout.faults(nw.col))])
        dropped = Counter[Hashable]()
        if layout.drop_missing:
            counts = _collected(frame.filter(has_gap).group_by("arm").agg(n=nw.len())).to_pydict()
            frame = frame.filter(~has_gap)
            dropped = Counter(dict(zip(counts["arm"], counts["n"], strict=True)))
        flagged = frame.with_columns(faulty=is_faulty.cast(nw.Int32))
        if layout.shape == "rewards" and not (tally or layout.features):
            cells = _moments(flagged, keys := layout.keys)
        else:
            sums = {role: nw.col(role).sum() for role in layout.measures if role != "reward"}
            keys = [*layout.keys, *layout.features, *{"reward"} & set(layout.numbers)]
            cells = _grouped(flagged, keys, **sums or {"count": nw.len()})
        if cells.pop("faulty").any():  # The rules in memory raise the error that names the cell.
            if not is_lazy:
                return None
            row: Any = _in_memory(frame.filter(is_faulty).head(1))
            next(checked([Table(dict(row.items()), [], np.array([-1]), layout)]))
        # Engines return groups in any order, and a seeded result should not depend on that.
        cells = cells.sort_values(keys)
        labels = {key: Labels.of(cells.pop(key), False) for key in layout.keys}
        if layout.totals != "keep" and any(
            totals.is_marked(label) for own in labels.values() for label in own.distinct
        ):
            return None
        labels |= {
            role: Labels.of_category(cells.pop(role), role.removeprefix(FEATURE))
            for role in layout.categories
        }
        table = Checked.summed(
            labels,
            {str(role): own.to_numpy(float, na_value=np.nan) for role, own in cells.items()},
            layout,
            None,
        )
        if layout.has_totals_anywhere:
            totals.find(
                table.layout,
                list(labels.values()),
                table.numbers,
                np.ones(len(cells), bool),
                None,
                table.rows,
                np.zeros(3),
            )
        return replace(table, dropped=dropped)


def _as_given(cells: Any) -> Any:
    """pandas would give a length to a month, and a unit to a timedelta that has none."""
    is_at_risk = (
        isinstance(cells, list | tuple | np.ndarray)
        and np.iterable(cells)
        and any(map(has_no_length, cells[:1]))
    )
    return pd.Series(list(cells), dtype=object) if is_at_risk else cells


def _by_role(frame: Lazy, layout: Layout) -> Lazy | None:
    """With its numbers as floats. None if some are text, or if its rows cannot simply be added up."""
    schema = frame.collect_schema()
    kinds = [schema[str(layout.columns[role])] for role in layout.numbers]
    if (
        layout.wide
        or {Kind.ANY, Kind.DURATION} & {layout.kinds[role] for role in layout.features}
        or any(
            schema[str(layout.columns[role])] in (nw.List, nw.Array, nw.Struct, nw.Duration)
            for role in layout.categories
        )
        or not layout.adds_up
        or not all(kind.is_numeric() or kind == nw.Boolean for kind in kinds)
    ):
        return None
    texts = [name for name, kind in schema.items() if kind in (nw.String, nw.Categorical, nw.Enum)]
    marks = [
        nw.col(name).cast(nw.String).str.contains(totals.MARKED) for name in texts
    ] * layout.has_totals_anywhere
    if marks and (layout.totals == "drop" or len(_collected(frame.filter(_any(marks)).head(1)))):
        return None
    frame = frame.select(**{role: str(name) for role, name in layout.columns.items()})
    frame = frame.with_columns(nw.col(layout.numbers).cast(nw.Float64).fill_nan(None))
    return (
        frame.with_columns(nw.col(layout.fillable).fill_null(float(layout.fill_missing or 0)))
        if layout.fillable
        else frame
    )


def _any(tests: list[nw.Expr]) -> nw.Expr:
    return functools.reduce(operator.or_, tests)


def _collected(frame: Lazy) -> Any:
    cells = frame.head(MAX_ROWS_HELD + 1).collect(backend="pyarrow").to_native()
    if len(cells) > MAX_ROWS_HELD:
        raise too_many_rows()
    return cells


def _in_memory(frame: Lazy) -> pd.DataFrame:
    cells = _collected(frame)
    return pd.DataFrame({name: as_column(cells[name]) for name in cells.column_names})


def _grouped(frame: Lazy, keys: list[str], **aggregates: nw.Expr) -> pd.DataFrame:
    return _in_memory(frame.group_by(keys).agg(nw.col("faulty").max(), **aggregates))


def _moments(frame: Lazy, keys: list[str]) -> pd.DataFrame:
    """Engines' own variances are not all stable, so this sums deviations from a reference."""
    reward, deviation = nw.col("reward"), nw.col("reward") - nw.col("reference")
    frame = frame.with_columns(fraction=nw.when(reward != reward.floor()).then(reward))
    parts = {
        "low": reward.min(),
        "high": reward.max(),
        "count": nw.len(),
        "fraction": nw.col("fraction").max(),
    }
    parts |= {
        "reference": nw.col("reference").max(),
        "first": nw.col("first").sum(),
        "second": nw.col("second").sum(),
    }

    def about(frame: Lazy) -> pd.DataFrame:
        cells = _grouped(frame.with_columns(first=deviation, second=deviation * deviation), keys, **parts)
        shift, varies = cells["first"] / cells["count"], cells["low"] < cells["high"]
        m2 = (cells["second"] - cells["first"] * shift).where(varies, 0.0)
        return cells.assign(
            mean=(cells["reference"] + shift).clip(cells["low"], cells["high"]),
            variance=m2.clip(lower=0) / (cells["count"] - 1).clip(lower=1),
            rest=0.0,
            imprecise=varies & (m2 < _LEAST_KEPT * cells["second"]),
        )

    first = _in_memory(frame.select("reward").head(1))["reward"].to_numpy(float, na_value=np.nan)
    cells = about(
        frame.with_columns(
            reference=nw.lit(float(np.nan_to_num(first, posinf=0, neginf=0).sum()), nw.Float64)
        )
    )
    cells = (
        about(frame.join(frame.group_by(keys).agg(reference=reward.mean()), on=keys))
        if cells["imprecise"].any() and not cells["faulty"].any()
        else cells
    )
    return cells.drop(columns=["reference", "first", "second", "imprecise"])
