"""Numbers and dates as people type them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probbandit.arrays import NumpyArray
from probbandit.logs.contexts import TRUTH, as_feature, as_number, is_category
from probbandit.logs.levels import BLANKS

_CURRENCY = (
    r"[a-z]{0,3}[$\u00a2-\u00a5\u20a0-\u20c0\u0e3f]|kr\.?|zł|kč|\u0440\u0443\u0431\.?|円|元"
    r"|usd|eur|gbp|jpy|cny|chf|cad|aud|nzd|inr|brl|mxn|sek|nok|dkk|pln|czk|rub"
)
_DRESSED = re.compile(
    rf"([(-]?)\s*({_CURRENCY})?\s*([(+-]?)\s*(.*?)\s*(\)?)\s*({_CURRENCY}|%)?\s*([)-]?)", re.DOTALL
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](?:\d\d){1,2}\b")
_WITH_MONTH_NAME = r"\d\d?[ -][a-z]{3,9}[ ,-]+\d\d|[a-z]{3,9} \d\d?,? \d{4}"
_DATE = re.compile(rf"\d{{4}}[-/.]\d\d?[-/.]\d|{_DAY_AND_MONTH.pattern}|{_WITH_MONTH_NAME}")


def _style(decimal: str, grouping: str) -> re.Pattern[str]:
    lakhs = rf"[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}"
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping} '\u2019\u00a0\u202f]\d{{3}})+|{lakhs}|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}


@dataclass
class Notation:
    """How one column of one file writes its numbers. What the first rows settle holds for the rest."""

    path: str | None
    decimal: str | None
    has_semicolons: bool
    is_whole: bool
    takes_dates: bool
    currency: str | None = None
    has_percentages: bool | None = None
    is_day_first: bool | None = None

    def read(self, column: pd.Series, describe: Callable[[int], str]) -> NumpyArray:
        """NaN where a cell is empty, inf where it is unreadable, and an error where it is ambiguous."""
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, copy=self.path is None, na_value=np.nan)
        if isinstance(column.dtype, pd.ArrowDtype) and (plain := self._plain(pa.array(column))) is not None:
            return plain
        codes, found = pd.factorize(column)
        cells = found.tolist()
        texts = {
            at: text
            for at, cell in enumerate(cells)
            if isinstance(cell, str)
            and (text := normalize("NFKC", cell).strip().casefold().replace("\u2212", "-")) not in BLANKS
        }
        places, typed = list(texts), as_feature if self.takes_dates else as_number

        def place(at: int) -> str:
            return f"{describe(int((codes == places[at]).argmax()))} is {cells[places[at]]!r}"

        numbers = np.array([*map(typed, cells), np.nan])
        are_dates = self.takes_dates and places and _DATE.match(texts[places[0]])
        numbers[places] = (self._dates if are_dates else self._amounts)(list(texts.values()), place)
        is_filled = [at in texts or not isinstance(cell, str) for at, cell in enumerate(cells)]
        return np.where(np.isnan(numbers) & [*is_filled, False], np.inf, numbers)[codes]

    def holds_text(self, column: pd.Series) -> bool | None:
        """Whether a column is a category, and not numbers with a few slips among them.

        None if it is empty.
        """
        cells = column.drop_duplicates().dropna().head(1000).tolist()
        cells = [cell for cell in cells if not (isinstance(cell, str) and cell.strip().casefold() in BLANKS)]
        # Parquet's text, and a folder's name, come as a categorical whatever they hold.
        if isinstance(column.dtype, pd.CategoricalDtype) and not (
            self.path and any(isinstance(cell, str) for cell in cells)
        ):
            return True
        is_typed = self.path is None or isinstance(column.dtype, pd.CategoricalDtype)
        return is_category(cells, is_numeral, is_typed) if cells else None

    def _plain(self, texts: Any) -> NumpyArray | None:
        """A short cut for text that is all bare numbers, whose decimal mark is not in doubt."""
        texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        if texts.type not in (pa.string(), pa.large_string()) or self.has_percentages:
            return None
        has_point = b"." in (texts.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if has_point and (
            self.decimal == "," or (self.decimal is None and (self.has_semicolons or self.is_whole))
        ):
            return None
        try:
            numbers = (pc.replace_substring(texts, ",", ".") if self.decimal == "," else texts).cast(
                pa.float64()
            )
        except pa.ArrowInvalid:
            return None
        found = numbers.to_numpy(zero_copy_only=False)
        self.decimal = "." if has_point else self.decimal
        self.has_percentages = False if (abs(found[:1000]) > 0).any() else self.has_percentages
        return found

    def _amounts(self, texts: list[str], describe: Callable[[int], str]) -> NumpyArray:
        """With any currency, percent sign, and brackets for a minus."""
        bare, units = [], []
        for text in texts:
            outer, before, inner, digits, closed, after, last = _DRESSED.fullmatch(text).groups("")  # type: ignore[union-attr]
            sign = {"": "", "+": "", "-": "-", "()": "-"}.get(outer + inner + closed + last)
            bare.append(text if sign is None or (before and after) else sign + digits)
            units.append(before or after)
        numbers = self._numbers(bare, describe)
        for at in np.flatnonzero(abs(numbers) > 0).tolist():
            unit = units[at]
            self.has_percentages = unit == "%" if self.has_percentages is None else self.has_percentages
            if self.has_percentages != (unit == "%"):
                among = "percentages" if self.has_percentages else "other numbers"
                raise ValueError(f"{describe(at)}, among {among}. Write them all one way.")
            self.currency = self.currency or unit.strip("%")
            if unit.strip("%") not in ("", self.currency):
                raise ValueError(
                    f"{describe(at)}, among amounts in {self.currency.upper()}. Convert them to one currency."
                )
        return numbers / 100 if self.has_percentages else numbers

    def _numbers(self, texts: list[str], describe: Callable[[int], str]) -> NumpyArray:
        joined = "".join(texts)
        # Where semicolons do not separate the fields and no number has a comma, a point is a decimal point.
        if not self.decimal and "." in joined and not ("," in joined or self.has_semicolons or self.is_whole):
            self.decimal = "."
        if self.decimal or not ("." in joined or "," in joined):
            return _read(texts, self.decimal or ".")
        by_point, by_comma = _read(texts, "."), _read(texts, ",")
        lead = np.isnan(by_comma).sum() - np.isnan(by_point).sum()
        if lead == 0 and not np.isnan(by_point).any():
            if not self.is_whole or all(text.endswith(".000") for text in texts):
                at = int((by_point != by_comma).argmax())
                raise ValueError(
                    f"{describe(at)}, which could be {by_point[at]:g} or {by_comma[at]:g}. "
                    'Pass decimal="." or decimal="," to read_log.'
                )
            lead = abs(by_point).sum() - abs(by_comma).sum()  # A count has no thousandths.
        self.decimal = "." if lead >= 0 else ","
        return by_point if lead >= 0 else by_comma

    def _dates(self, texts: list[str], describe: Callable[[int], str]) -> NumpyArray:
        pairs = {
            at: (int(found[1]), int(found[2]))
            for at, found in enumerate(map(_DAY_AND_MONTH.match, texts))
            if found
        }
        if self.is_day_first is None:
            self.is_day_first = next(
                (first > 12 for first, second in pairs.values() if max(first, second) > 12), None
            )
        for at, (first, second) in pairs.items():
            if first != second and (
                self.is_day_first is None or (second if self.is_day_first else first) > 12
            ):
                raise ValueError(
                    f"{describe(at)}, and the column does not settle which is the day and which the month. "
                    "Write dates as in 2027-01-31."
                )
        days = np.full(len(texts), np.nan)
        for is_day_first in (False, True):
            own = [
                at
                for at, text in enumerate(texts)
                if _DATE.match(text) and (at in pairs and bool(self.is_day_first)) == is_day_first
            ]
            times = pd.to_datetime(
                [texts[at].upper() for at in own],
                errors="coerce",
                format="mixed",
                dayfirst=is_day_first,
                utc=True,
            )
            days[own] = list(map(as_feature, times))
        return days


def is_numeral(text: str) -> bool:
    digits = _DRESSED.fullmatch(text)[4]  # type: ignore[index]
    return bool(_DATE.match(text)) or any(style.fullmatch(digits) for style in _STYLES.values())


def _read(texts: list[str], decimal: str) -> NumpyArray:
    """Each text as a number under one decimal mark, or NaN."""
    plain = str.maketrans(dict.fromkeys(".,' \u2019\xa0\u202f") | {decimal: "."})
    is_number = _STYLES[decimal].fullmatch
    return np.array(
        [float(text.translate(plain)) if is_number(text) else TRUTH.get(text, np.nan) for text in texts],
        float,
    )
