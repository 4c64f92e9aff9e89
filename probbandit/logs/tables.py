"""From named columns to a checked `Log`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd

from probbandit.arrays import Array
from probbandit.checks import suggestion
from probbandit.logs.log import Log, describe_row
from probbandit.logs.numbers import parse_numbers

Columns: TypeAlias = Mapping[str, str | None]
"""The column that the user named for each role, or None to take one named after the role if it exists."""


@dataclass
class Table:
    cells: pd.DataFrame
    """One column for each role, indexed by row number in the source."""
    names: dict[str, Any]
    """What the source calls each role's column."""
    path: str | None = None
    separator: str = ","

    def describe_cell(self, role: str, position: int) -> str:
        return f"Column {self.names[role]!r} in {describe_row(self.cells.index[position], self.path)}"


def tidy(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def find_columns(header: Sequence[Any], columns: Columns) -> dict[str, int]:
    """The position of each role's column. Case and stray spaces matter only where they tell two apart."""
    positions = {}
    for role, name in columns.items():
        wanted = role if name is None else name
        matches = [position for position, found in enumerate(header) if found == wanted]
        matches = matches or [
            position for position, found in enumerate(header) if tidy(found) == tidy(wanted)
        ]
        if len(matches) > 1:
            raise ValueError(f"The log has {len(matches)} columns named {wanted!r}. Rename all but one.")
        if matches:
            positions[role] = matches[0]
        elif name is not None:
            raise ValueError(
                f"The log has no column {name!r}; name the right one with {role}=. {suggestion(name, header)}"
            )
    return positions


def read_frame(source: Any, columns: Columns) -> Table:
    if isinstance(source, Mapping):
        source = pd.DataFrame(dict(source))
    if isinstance(source, pd.DataFrame):
        positions = find_columns(list(source.columns), columns)
        cells = source.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
        return Table(
            cells.reset_index(drop=True), {role: source.columns[at] for role, at in positions.items()}
        )
    frame = nw.from_native(source, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise TypeError(f"A log is a path, a data frame or a dict of columns, not {type(source).__name__}.")
    header = frame.collect_schema().names()
    names = {role: header[at] for role, at in find_columns(header, columns).items()}
    needed = frame.lazy().select(**names).collect()
    return Table(pd.DataFrame({role: needed[role].to_numpy() for role in names}), names)


def to_log(table: Table, drop_missing: bool, decimal: str | None) -> Log:
    missing = table.cells.isna()
    if drop_missing:
        table.cells = table.cells[~missing.any(axis=1)]
    elif missing.any(axis=None):
        position, column = np.argwhere(missing.to_numpy())[0]
        raise ValueError(
            f"{table.describe_cell(table.cells.columns[column], position)} is empty or NaN. Fill it in, or "
            "pass drop_missing=True to read_log to skip such rows."
        )
    reward = parse_numbers(
        table.cells["reward"], decimal, table.separator, lambda row: table.describe_cell("reward", row)
    )
    arm, labels = pd.factorize(table.cells["arm"])
    experiment: Array = np.zeros(len(labels), int)
    if "experiment" in table.cells:
        arm, pairs = pd.factorize(pd.factorize(table.cells["experiment"])[0] * len(labels) + arm)
        experiment, label = np.divmod(pairs, max(len(labels), 1))
        labels = labels[label]
    return Log(labels.tolist(), experiment, arm, reward, table.cells.index, table.path)
