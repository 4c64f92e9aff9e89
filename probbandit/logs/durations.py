"""Lengths of time, from any type or text, as numbers of days."""

import datetime
import re
import reprlib
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from probbandit.arrays import NumpyArray
from probbandit.logs.levels import BLANKS, is_missing

_DAY = datetime.timedelta(days=1)
_AMOUNT = r"\d{1,15}(?:\.\d+)?"
_CLOCK = r"\d{1,5}:[0-5]\d:[0-5]\d(?:\.\d+)?"
_ISO = (
    rf"^(-?)p(?:({_AMOUNT})w)?(?:({_AMOUNT})d)?(?:t(?:({_AMOUNT})h)?(?:({_AMOUNT})m)?(?:({_AMOUNT})s)?)?$",
    r"\10\2w 0\3d 0\4h 0\5m 0\6s",
)
_RESPELLINGS = [
    _ISO,
    (r"^@ |\b0 (?:years?|mons?) ", ""),
    (r"[µμ]s", "us"),
    (r"(hr|min|sec)s\b", r"\1"),
    (r"w(?:eeks?)?", "W"),
    (r"([\d ])d([^a]|$)", r"\1D\2"),
]
_UNIT = r"W|D|days?|h|hr|hours?|m|min|minutes?|s|sec|seconds?|[mun]s|(?:milli|micro|nano)seconds?"
_SAFE = rf"^-?(?:(?:{_AMOUNT} ?(?:{_UNIT}),? ?)+|(?:\d{{1,5}} ?(?:days?|D),? \+?)?{_CLOCK})$"
"""pandas parses these. It also takes "P1M" for a minute and "1,5 h" for 15 hours, so it gets no others."""
_MAYBE_MONTHS = r"^[^THh]*\d ?M"
_MONTHS = rf"{_MAYBE_MONTHS}\b|^-?P[^T]*[YM]|(?i:\d ?(?:y|yrs?|years?|mo|mons?|months?)\b)"


def as_days(value: Any) -> float:
    """A timedelta, or text such as "7D", "1 day 02:00:00" or "PT3H". Anything else is a ValueError.

    >>> as_days("36h"), as_days(datetime.timedelta(hours=6))
    (1.5, 0.25)
    """
    if np.isfinite(days := in_days(np.fromiter([value], object, 1)).item()):
        return float(days)
    raise ValueError(f"{reprlib.repr(value)} {fault_of(value)}.")


def is_duration(value: Any) -> bool:
    """Whether `as_days` takes it."""
    return bool(np.isfinite(in_days(np.fromiter([value], object, 1))).item())


def fault_of(cell: Any) -> str:
    """Why it is no duration, and what to do, as the rest of a sentence."""
    text = str(cell).strip()
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?( generic time units)?", text):
        return (
            'is a number with no unit. Give durations, such as "36h" or a timedelta, or make the model\'s '
            "window a number in the column's unit"
        )
    if re.search(_MONTHS, text) or bool(getattr(cell, "months", 0)):
        return "counts months or years, which have no fixed length. Give it in days"
    if re.search(r"(?<![\d:])\d+:\d\d(\.\d+)?$", text) and not re.match(r"\d+[-/.]\d", text):
        return "could be hours and minutes, or minutes and seconds. Write all three, as in 03:15:00"
    if isinstance(cell, datetime.date | np.datetime64) or re.match(r"\d{4}-\d\d-\d\d", text):
        return "is a date, not a duration. Subtract the time of the decision from it"
    return 'is not a duration. Give a timedelta, or text such as "36h", "1 day 12:00:00" or "PT36H"'


def in_days(cells: NumpyArray) -> NumpyArray:
    """NaN where a cell is missing, and inf where it is no duration."""
    if cells.dtype.kind == "m" and not has_no_length(cells):
        return np.asarray(cells / np.timedelta64(1, "D"))
    is_text = np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))
    days = np.empty(len(cells))
    days[~is_text] = list(map(_of_object, cells[~is_text]))
    if is_text.any():
        days[is_text] = _of_texts(cells[is_text])
    return days


def has_no_length(value: Any) -> bool:
    """Whether it is NumPy's timedelta in months, years or no unit, for which pandas would make one up."""
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "m"
    return is_numpy and np.datetime_data(value.dtype)[0] in ("Y", "M", "generic")


def _of_object(cell: Any) -> float:
    if is_missing(cell):
        return np.nan
    if isinstance(cell, datetime.timedelta):
        return cell / _DAY
    if isinstance(cell, np.timedelta64) and not has_no_length(cell):
        return float(cell / np.timedelta64(1, "D"))
    if isinstance(cell, datetime.time):  # What a spreadsheet or DuckDB makes of the text 03:00:00.
        return (datetime.datetime.combine(datetime.date.min, cell, None) - datetime.datetime.min) / _DAY
    # pandas holds an SQL interval as an offset.
    parts = cell.kwds if type(cell).__name__ == "DateOffset" else {}
    if parts.keys() == {"months", "days", "nanoseconds"} and not parts["months"]:
        return float(cell.n * (parts["days"] + parts["nanoseconds"] / 86_400e9))
    return np.inf


def _of_texts(cells: NumpyArray) -> NumpyArray:
    coded = pa.array(cells, pa.string()).dictionary_encode()
    typed = pc.utf8_trim_whitespace(pc.replace_substring_regex(coded.dictionary, r"\pZ{2,}|[^\PZ ]", " "))
    texts = pc.utf8_lower(typed)
    is_blank = pc.is_in(texts, pa.array([*BLANKS, "nat"])).to_numpy(False)
    for pattern, spelling in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, spelling)
    is_safe = pc.match_substring_regex(texts, _SAFE).to_numpy(False)
    is_safe &= ~pc.match_substring_regex(typed, rf"{_MAYBE_MONTHS}\b|^\D*$").to_numpy(False)
    days = np.full(len(texts), np.nan)
    days[is_safe] = pd.to_timedelta(texts.filter(is_safe).to_numpy(False), errors="coerce") / _DAY
    return np.where(np.isnan(days) & ~is_blank, np.inf, days)[coded.indices.to_numpy()]


def without_intervals(array: pa.Array) -> pa.Array:
    """SQL's intervals as durations, unless any counts months. Other arrays are left as they are."""
    if array.type != pa.month_day_nano_interval() or not len(array):
        return array
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    parts = np.frombuffer(array.buffers()[1], "i4,i4,i8", len(array), 16 * array.offset)
    is_null = array.is_null().to_numpy(False)
    if parts["f0"][~is_null].any():
        return array
    return pa.array(parts["f1"] * np.int64(86_400e6) + parts["f2"] // 1000, pa.duration("us"), mask=is_null)
