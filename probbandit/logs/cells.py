"""From a table's cells to labels and numbers."""

import functools
import warnings
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.logs.contexts import Kind
from probbandit.logs.durations import in_days
from probbandit.logs.labels import Labels
from probbandit.logs.layout import FEATURE, WHOLE, Layout
from probbandit.logs.numbers import Notation
from probbandit.logs.tables import Column, Table


@dataclass(frozen=True)
class Checked:
    """Rows in which every label is there, and every number is a float that its role allows."""

    labels: dict[str, Labels]
    """With the categories."""
    numbers: dict[str, NumpyArray]
    rows: range | NumpyArray
    layout: Layout
    path: str | None
    dropped: Counter[Hashable] = field(default_factory=Counter)
    """How many rows of each arm were left out for an empty cell."""
    n_totals: int = 0
    is_in_order: bool = True
    """False if they were added up with no regard to time."""

    @classmethod
    def summed(
        cls, labels: dict[str, Labels], numbers: dict[str, NumpyArray], layout: Layout, path: str | None
    ) -> Self:
        """Rows that each stand for many of a source's."""
        layout = replace(
            layout,
            columns={role: role for role in [*layout.features, *labels, *numbers]},
            repeats="sum",
            needs_propensity=False,
        )
        return cls(labels, numbers, np.full(len(labels["arm"].codes), -1), layout, path, is_in_order=False)

    def take(self, rows: NumpyArray) -> Self:
        labels = {key: own.take(rows) for key, own in self.labels.items()}
        return replace(
            self,
            labels=labels,
            numbers={role: own[rows] for role, own in self.numbers.items()},
            rows=np.asarray(self.rows)[rows],
        )


class Reader:
    """Reads cells as labels and numbers. What a source's first tables settle holds for the rest."""

    def __init__(self) -> None:
        self._notations: dict[str, Notation] = {}
        self._holds_text: dict[str, bool | None] = {}
        self._warned: set[str | None] = set()

    def __call__(self, table: Table) -> Checked:
        """The rules on gaps, totals and limits are still to be applied."""
        layout = table.layout
        for role in layout.features:
            if layout.kinds[role] is Kind.ANY and self._holds_text.get(role) is None:
                self._holds_text[role] = self._notation(table, role).holds_text(table.cells[role])
        if texts := [role for role, holds_text in self._holds_text.items() if holds_text]:
            layout = replace(layout, kinds={**layout.kinds, **dict.fromkeys(texts, Kind.CATEGORY)})

        def read(role: str, column: Column) -> NumpyArray:
            if layout.kinds.get(role) is Kind.DURATION:
                return in_days(np.asarray(column))
            return self._notation(table, role).read(column, functools.partial(table.describe, role))

        labels = {key: Labels.of(table.cells[key], table.path is not None) for key in layout.keys}
        for role in layout.categories:
            labels[role] = Labels.of_category(
                table.cells[role], role.removeprefix(FEATURE), functools.partial(read, role)
            )
        if table.guessed_encoding and table.path not in self._warned and _warn_of_guess(table, labels):
            self._warned.add(table.path)
        numbers = {role: read(role, table.cells[role]) for role in layout.numbers}
        return Checked(labels, numbers, table.rows, layout, table.path)

    def _notation(self, table: Table, role: str) -> Notation:
        if (known := self._notations.get(role)) is None or known.path != table.path:
            self._notations[role] = Notation(
                table.path,
                table.layout.decimal,
                table.separator == ";",
                role in WHOLE,
                role.startswith(FEATURE),
                known.currency if known else None,
            )
        return self._notations[role]


def _warn_of_guess(table: Table, labels: dict[str, Labels]) -> bool:
    if example := next(
        (label for own in labels.values() for label in own.distinct if not str(label).isascii()), None
    ):
        warnings.warn(
            f"{table.path} is not UTF-8, and was read as {str(table.guessed_encoding).title()}. If the "
            f'label {example!r} looks wrong, name the encoding, as in read_log(..., encoding="cp1250").',
            stacklevel=2,
        )
    return bool(example)
