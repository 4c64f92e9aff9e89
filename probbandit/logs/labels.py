"""A column of labels or of a category's levels, as codes."""

import functools
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from probbandit.arrays import NumpyArray
from probbandit.logs.arms import clean_label
from probbandit.logs.contexts import as_time
from probbandit.logs.levels import LOCAL_DATE, check_level_count, coded, iso_time, ranked
from probbandit.logs.numbers import Notation, is_numeral
from probbandit.logs.tables import Column

_FIRST_ROWS = 16_384


class Labels(NamedTuple):
    """In order of first appearance, and each row's index among them, which is -1 if it has none."""

    codes: NumpyArray
    distinct: list[Hashable]

    @classmethod
    def of(cls, column: Column, is_file: bool) -> Self:
        codes, found = factorize(column)
        given = np.asarray(found).tolist() if isinstance(found.dtype, pd.ArrowDtype) else found.tolist()
        if found.dtype.kind in "biuM":
            return cls(codes, given)
        labels = list(map(clean_label, given)) if is_file else given
        if labels == given:
            return cls(codes, given)
        merged, distinct = pd.factorize(pd.Series([*labels, None], dtype=object))
        return cls(merged[codes], distinct.tolist())

    @classmethod
    def of_category(
        cls, column: Column, name: str, read: Callable[[Column], NumpyArray] | None = None
    ) -> Self:
        """An empty cell is the level None."""
        try:
            codes, found = factorize(column)
        except TypeError, pa.ArrowNotImplementedError:
            raise ValueError(f"The category {name!r} has cells that are not single values.") from None
        check_level_count(found, name)
        cells = (
            list(np.asarray(found)) if str(found.dtype).startswith(("float32", "float[")) else found.tolist()
        )
        texts = [cell.strip() if isinstance(cell, str) else "" for cell in cells]
        is_date = np.array([bool(LOCAL_DATE.fullmatch(text)) for text in texts], bool)
        # Numbers with a decimal comma, a percent sign or a currency are read as they are in any column.
        is_local = is_date | (
            all(map(is_numeral, map(str.casefold, filter(None, texts))))
            and any(re.search(r"[^-+\d.: TZ]", text) for text in texts)
            and not any(map(iso_time, texts))
        )
        if is_local.any():
            read = read or functools.partial(
                Notation(None, None, False, False, True).read, describe=lambda _: f"A cell of {name!r}"
            )
            numbers = read(column.where(np.append(is_local, False)[codes]))[
                np.unique(codes, return_index=True)[1][-len(cells) :]
            ]
            for at in np.flatnonzero(np.isfinite(numbers)):
                cells[at] = as_time(numbers[at]) if is_date[at] else numbers[at]
        if getattr(column.dtype, "ordered", False):
            cells = ranked(cells, column.cat.categories, name)
        merged, levels = coded(cells + [None] * bool((codes < 0).any()), name)
        return cls(merged[codes], list(levels))

    def take(self, rows: NumpyArray) -> Labels:
        codes, used = pd.factorize(self.codes[rows])
        return Labels(codes, [self.distinct[at] for at in used])


def factorize(column: Any) -> tuple[NumpyArray, Any]:
    """As pandas does it. Small integers that all turn up early are looked up, to spare the hashing."""
    if column.dtype != int:
        return pd.factorize(column)
    numbers = np.asarray(column)
    if len(numbers) > _FIRST_ROWS and (largest := numbers.view(np.uint64).max()) < len(numbers) // 64:
        labels, code = pd.unique(numbers[: max(_FIRST_ROWS, 16 * largest)]), np.full(largest + 1, -1)
        code[labels] = np.arange(len(labels))
        if (codes := code.take(numbers)).min() >= 0:
            return codes, labels
    # Only an array takes the hint, without which pandas makes a hash table with room for every row.
    return pd.factorize(numbers, size_hint=1024)
