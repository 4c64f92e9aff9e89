"""Values that belong to arms, matched by label."""

import math
import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from probbandit.checks import ModelError, suggestion
from probbandit.logs.contexts import Contexts, Kind, Wanted, as_feature, read_contexts
from probbandit.logs.layout import tidy
from probbandit.logs.levels import decode_level, encode_level, is_missing, ranked
from probbandit.saving import decode_label, encode_label
lazy from probbandit.logs.sources import read_columns


def as_frame(given: Any, kinds: Mapping[str, Kind], **options: Any) -> Any:
    """A pandas frame that is indexed by label.

    Of a file it has only those of these columns that are there.
    """
    if isinstance(given, str | os.PathLike):
        try:
            given = read_columns(os.fspath(given), kinds, ["arm"], **options)
        except ValueError as error:  # Its advice is for a log.
            raise ValueError(
                str(error).replace("; name the right one with arm=", " of the arms' labels")
            ) from None
    if isinstance(given, pd.Series | Mapping):
        given = pd.DataFrame(given)
    elif not isinstance(given, pd.DataFrame):
        if not isinstance(frame := nw.from_native(given, pass_through=True), nw.DataFrame | nw.LazyFrame):
            raise TypeError(
                f"arm_features must be a frame that is indexed by label, not {type(given).__name__}."
            )
        given = frame.lazy().collect(backend="pyarrow").to_pandas()
        if "arm" not in map(tidy, given.columns):
            raise ValueError(
                "arm_features has no index, so it needs a column 'arm' of labels. "
                f"{suggestion('arm', given.columns)}"
            )
    # As in a log, case and stray spaces matter only where they tell two columns apart.
    names = {tidy(name): name for name in ["arm", *kinds] if name not in given.columns}
    given = given.rename(columns=lambda name: names.get(tidy(name), name))
    if repeated := [name for name in given.columns[given.columns.duplicated()] if name in ("arm", *kinds)]:
        raise ValueError(f"arm_features has two columns named {repeated[0]!r}. Rename all but one.")
    if "arm" in given.columns:
        return given[given["arm"].notna()].set_index("arm")
    if given.index.name is None and given.index.equals(rows := pd.RangeIndex(len(given))):
        for name, own in given.drop(columns=list(kinds), errors="ignore").select_dtypes("integer").items():
            if own.is_unique and own.isin(rows).mean() > 0.5 and (own != rows).any():
                raise ValueError(
                    f"arm_features has only row numbers for an index, and {name!r} looks like the arms' "
                    f"labels. Pass frame.set_index({name!r}), or frame.rename_axis('arm') if the row "
                    "numbers are the labels."
                )
    return given


@dataclass(frozen=True)
class ArmFeatures:
    """It may have rows for arms that are yet to be added, which are checked only then."""

    labels: list[Hashable]
    columns: Mapping[str, list[Hashable]]
    """Numbers or levels, with None for a missing value."""
    together: list[Hashable] | None = None
    """The only arms that it may be used for, if a prior was fitted to features that depend on each other."""

    @classmethod
    def of(cls, frame: Any, kinds: Mapping[str, Kind]) -> Self:
        if missing := [name for name in kinds if name not in frame.columns]:
            raise ValueError(
                f"arm_features has no column {missing[0]!r}. {suggestion(missing[0], frame.columns)}"
            )
        labels = frame.index.tolist()
        if frame.index.has_duplicates:
            raise ValueError(
                f"arm_features has more than one row for {Counter(labels).most_common(1)[0][0]!r}."
            )
        return cls(labels, {name: _cells(frame[name], name, kind) for name, kind in kinds.items()})

    @cached_property
    def _rows(self) -> dict[Hashable, int]:
        """A file's labels are text, so an arm that is not there is looked for as it prints."""
        rows = {label: row for row, label in enumerate(self.labels)}
        return {str(label): row for label, row in rows.items()} | rows

    def _rows_of(self, labels: Sequence[Hashable]) -> list[int]:
        rows = self._rows
        return [rows[label] if label in rows else rows.get(str(label), -1) for label in labels]

    def of_arms(self, labels: Sequence[Hashable], kinds: Mapping[str, Kind]) -> Contexts:
        """As inputs, with a row for each arm."""
        rows = self._rows_of(labels)
        if self.together is not None and set(rows) != set(self._rows_of(self.together)):
            raise ModelError(
                "The model scales each arm's features by the other arms', so its fitted values suit only "
                "the arms that they were fitted to. Scale them by constants, and fit it again."
            )
        if -1 in rows:
            label = labels[rows.index(-1)]
            raise ValueError(
                f"arm_features has no row for the arm {label!r}. It must be indexed by the arms' labels, or "
                f'have them in a column "arm". {suggestion(label, self.labels)}'
            )
        cells = {name: np.array(self.columns[name], object)[rows] for name in kinds}
        return read_contexts(
            cells, Wanted(kinds, takes_features=False), lambda row: f"arm_features (arm {labels[row]!r})"
        )

    def joined(self, later: Self, settled: Sequence[Hashable]) -> Self:
        """The later rows win, but may not change those of the settled arms."""
        rows, in_use = self._rows_of(later.labels), set(self._rows_of(settled))
        labels = self.labels + [label for label, row in zip(later.labels, rows, strict=True) if row < 0]
        columns = {}
        for name, values in later.columns.items():
            own = columns[name] = list(self.columns.get(name, [None] * len(self.labels)))
            for label, row, value in zip(later.labels, rows, values, strict=True):
                if row < 0:
                    own.append(value)
                elif row not in in_use or name not in self.columns or own[row] == value:
                    own[row] = value
                else:
                    raise ValueError(
                        f"arm_features gives {label!r} the {name} {value!r}, but that arm has {own[row]!r}. "
                        "Leave its row out, or add it under a new label."
                    )
        return replace(self, labels=labels, columns=columns)

    def to_data(self) -> dict[str, Any]:
        columns = {name: [_encode(cell) for cell in own] for name, own in self.columns.items()}
        together = self.together and list(map(encode_label, self.together))
        return {"labels": list(map(encode_label, self.labels)), "columns": columns, "together": together}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        columns = {name: list(map(decode_level, own)) for name, own in data["columns"].items()}
        return cls(
            list(map(decode_label, data["labels"])),
            columns,
            data["together"] and list(map(decode_label, data["together"])),
        )


def _cells(column: Any, name: str, kind: Kind) -> list[Hashable]:
    given = column.tolist()
    if kind is Kind.CATEGORY:
        return ranked(given, column.cat.categories if getattr(column.dtype, "ordered", False) else (), name)
    pairs = zip(given, map(as_feature, given), strict=True)
    return [
        number if math.isfinite(number) else None if is_missing(cell) else str(cell) for cell, number in pairs
    ]


def _encode(cell: Hashable) -> Any:
    return cell if type(cell) is float else encode_level(cell)
