"""The one set of rules that every source's rows go through: totals, gaps and limits."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.logs import totals
from probbandit.logs.cells import Checked, Reader
from probbandit.logs.contexts import Kind
from probbandit.logs.durations import fault_of, is_duration
from probbandit.logs.labels import Labels
from probbandit.logs.layout import FEATURE
from probbandit.logs.tables import Table

_MOST_TYPED = 100_000
"""Single rewards. Among more, only the labels are searched for totals."""


def checked(tables: Iterable[Table]) -> Iterator[Checked]:
    """Or an error that names the cell."""
    read, sums = Reader(), dict[str | None, NumpyArray]()
    for table in tables:
        found = _complete(table, read(table), sums.setdefault(table.path, np.zeros(3)))
        yield _unpivoted(found) if found.layout.wide else found


def _complete(table: Table, found: Checked, earlier: NumpyArray) -> Checked:
    layout, labels, numbers = found.layout, found.labels, found.numbers
    is_empty = {
        key: own.codes == [*own.distinct, None].index(None) if key in layout.categories else own.codes < 0
        for key, own in labels.items()
    }
    is_empty |= {role: np.isnan(own) for role, own in numbers.items()}
    kept = (
        ~functools.reduce(np.logical_and, is_empty.values())
        if table.separator
        else np.ones(len(table.rows), bool)
    )
    for column in table.others * (not kept.all()):
        kept[~kept] = column[~kept].fillna("").astype(str).str.strip() != ""
    for role in layout.fillable:
        numbers[role] = np.where(is_empty[role], layout.fill_missing, numbers[role])  # type: ignore[arg-type]
        is_empty[role] = np.zeros_like(kept)
    others = table.others if layout.has_totals_anywhere or len(kept) <= _MOST_TYPED else []
    texts = [
        *labels.values(),
        *(Labels.of(column, True) for column in others),
    ]
    is_total = totals.find(layout, texts, numbers, kept, table.path, table.rows, earlier)
    kept[is_total] = False

    def first(wrong: NumpyArray) -> int | None:
        return int(wrong.argmax()) if wrong.any() and (wrong := wrong & kept).any() else None

    gaps, dropped = layout.gaps(numbers.__getitem__, is_empty.__getitem__), Counter[Hashable]()
    if layout.drop_missing:
        incomplete = functools.reduce(np.logical_or, gaps.values(), np.False_) & kept
        arms = labels["arm"] if "arm" in labels else Labels(np.full(len(kept), -1), [])
        dropped.update(arms.distinct[code] if code >= 0 else None for code in arms.codes[incomplete].tolist())
        kept &= ~incomplete
    for role, gap in gaps.items():
        fill = "If that means 0, pass fill_missing=0. Otherwise fill" if role in layout.counted else "Fill"
        fill = "If it belongs with the row above, copy that down. Otherwise fill" if role in labels else fill
        if (at := first(gap)) is not None:
            if role == FEATURE + "elapsed":  # Leaving those rows out would leave only conversions.
                raise ValueError(
                    f"{table.describe(role, at)} is empty or NaN. For a row that has not converted, give the "
                    "time from its decision until now."
                )
            raise ValueError(
                f"{table.describe(role, at)} is empty or NaN. {fill} it in, or pass drop_missing=True to "
                "read_log to skip such rows."
            )
    if layout.shape in ("summaries", "means"):
        numbers |= {role: np.where(np.isnan(numbers[role]), 0, numbers[role]) for role in layout.measures}
    with np.errstate(invalid="ignore"):
        for role, wrong, reason in layout.faults(numbers.__getitem__):
            if wrong.any() and (at := first(np.isinf(numbers[role]))) is not None:
                reason = _why_unreadable(table.cell(role, at), layout.kinds.get(role))
            elif (at := first(wrong)) is None:
                continue
            raise ValueError(f"{table.describe(role, at)} is {table.cell(role, at)!r}, which {reason}.")
    return (
        found
        if kept.all()
        else replace(found.take(np.flatnonzero(kept)), dropped=dropped, n_totals=len(is_total))
    )


def _why_unreadable(cell: object, kind: Kind | None) -> str:
    if kind is Kind.DURATION:
        return fault_of(cell)
    if kind is not None and is_duration(cell):
        return "is a duration. Give it as a number, in the model's unit"
    return "is not a finite number" + " or a date" * (kind is not None)


def _unpivoted(table: Checked) -> Checked:
    """A row for each cell that is not empty."""
    layout, cells = table.layout, np.column_stack([table.numbers[role] for role in table.layout.wide])
    row, arm = np.nonzero(~np.isnan(cells))
    long = table.take(row)
    arms = Labels(arm, [layout.columns[role] for role in layout.wide]).take(np.arange(len(arm)))
    layout = replace(layout, columns={role: role for role in [*layout.keys, "arm", "reward"]})
    return replace(
        long, labels={**long.labels, "arm": arms}, numbers={"reward": cells[row, arm]}, layout=layout
    )
