"""The levels of a category. One value is one level from any source, and a missing value is the level None."""

import datetime
import decimal
import enum
import math
import re
import reprlib
import unicodedata
import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_LEVELS
from probbandit.saving import decode_label, encode_label

type Levels = tuple[Hashable, ...]

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR = r"(?:19|20)\d\d"
_DATES = [
    rf"\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?/\d\d?/\d\d|{_YEAR}[-/]\d\d?[-/]\d\d?",
    rf"(?:0?[1-9]|[12]\d|3[01])\.(?:0?[1-9]|1[0-2])\.{_YEAR}|{_YEAR}\.(?:0[1-9]|1[0-2])\.[0-3]\d",
    rf"\d\d?[ -]{_MONTH}[ ,-]+(?:\d\d){{1,2}}|{_MONTH} \d\d?,? {_YEAR}",
]
LOCAL_DATE = re.compile(rf"(?:{'|'.join(_DATES)})(?:[ T]\d\d?:.*)?", re.IGNORECASE)
"""A date in any notation, which a version such as 1.2.10 or 2024.1.2 is not."""
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,29})(\.\d+)?(e-\d\d)?", re.ASCII)
_INTERVAL = re.compile(r"([(\[])(-?(?:inf|\d+\.?\d*)), (-?(?:inf|\d+\.?\d*))([)\]])")
BLANKS = {"", "#n/a", "n/a", "na", "nan", "none", "null", "-", "--", "---", "\u2013", "\u2014"}
"""Text that stands for an empty cell among numbers or durations."""
_WORDS = {"true": True, "false": False} | dict.fromkeys(["", "null", "nan", "n/a", "#n/a", "\\n"])
"""NA is Namibia, and None may be a plan."""


class Ranked(str):
    """Text from an ordered categorical. It is the same level as the plain text, and knows its place."""

    __slots__ = ("rank",)
    rank: int


def ranked(cells: Iterable[Any], order: Iterable[Any], name: str) -> list[Hashable]:
    """The cells as levels, with any text in this order."""
    known = {level_of(each, name): rank for rank, each in enumerate(order)}
    places: dict[Hashable, Hashable] = {level: _with_rank(level, rank) for level, rank in known.items()}
    return [places.get(level := level_of(cell, name), level) for cell in cells]


def _with_rank(level: Hashable, rank: int) -> Hashable:
    if isinstance(level, str):
        (level := Ranked(level)).rank = rank
    return level


def encode_level(level: Hashable) -> Any:
    return {"ranked": [str(level), level.rank]} if isinstance(level, Ranked) else encode_label(level)


def decode_level(data: Any) -> Hashable:
    level: Hashable = (
        _with_rank(*data["ranked"]) if isinstance(data, dict) and "ranked" in data else decode_label(data)
    )
    return level


def iso_time(text: str) -> datetime.datetime | None:
    with suppress(ValueError):
        return (
            datetime.datetime.fromisoformat(text.replace(" UTC", "Z"))
            if re.match(r"\d{4}-\d\d-\d\d", text)
            else None
        )
    return None


def level_of(value: Any, name: str) -> Hashable:
    value = value.value if isinstance(value, enum.Enum) else value
    if isinstance(value, Ranked):
        return value
    if isinstance(value, np.floating):  # A float32 of 0.1 is the 0.1 that it prints as.
        value = float(str(value))
    if isinstance(value, np.generic):
        value = (value.astype(f"{value.dtype.kind}8[us]") if value.dtype.kind in "mM" else value).item()
    if isinstance(value, str):
        return _of_text(unicodedata.normalize("NFC", value).strip(), name)
    if is_missing(value):
        return None
    if isinstance(value, datetime.datetime):
        try:
            time = value.astimezone(datetime.UTC) if value.tzinfo else value
        except OverflowError:
            raise ValueError(f"The category {name!r} has the time {value}, which is out of range.") from None
        return (
            datetime.datetime.combine(time.date(), time.time())
            if time.time() > time.time().min
            else time.date()
        )
    if isinstance(value, float | decimal.Decimal) and math.isfinite(value):
        return float(value) if value % 1 else int(value)
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(seconds=value.total_seconds())
    if isinstance(value, float) or not isinstance(value, Hashable):
        raise ValueError(f"The category {name!r} has {reprlib.repr(value)}, which cannot be a level.")
    return value if isinstance(value, int | datetime.date) else _of_text(str(value), name)


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither equal to itself nor unequal.
        return True
    except ValueError:  # An array.
        return False


def _of_text(text: str, name: str) -> Hashable:
    """With a leading zero it is no number, since 007 is not 7."""
    if number := _NUMBER.fullmatch(text):
        return level_of(float(text), name) if any(number.groups()) else int(text)
    if band := _INTERVAL.fullmatch(text):  # pandas prints its ends as floats if any value is missing.
        return f"{band[1]}{float(band[2]):.15g}, {float(band[3]):.15g}{band[4]}"
    if time := iso_time(text):
        return level_of(time, name)
    if LOCAL_DATE.fullmatch(text):
        raise ValueError(f"The category {name!r} has the date {text!r}. Write dates as in 2027-01-31.")
    return _WORDS.get(text.casefold(), text)


def coded(values: Sequence[Any], name: str) -> tuple[NumpyArray, Levels]:
    """Each value's index among the levels, which are in order of first appearance."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        distinct, codes = np.unique(values, return_inverse=True)
    else:
        index: dict[Hashable, int] = {}
        keys = (value if type(value) is str else level_of(value, name) for value in values)
        codes, distinct = np.array([index.setdefault(key, len(index)) for key in keys], int), list(index)
    check_level_count(distinct, name)
    levels: dict[Hashable, int] = {}
    merged = [levels.setdefault(level_of(value, name), len(levels)) for value in distinct]
    spellings: dict[int, str] = {}
    for value, code, level in zip(distinct, merged, np.array(list(levels), object)[merged], strict=True):
        if (
            isinstance(value, str)
            and type(level) is float
            and spellings.setdefault(code, value.strip()) != value.strip()
        ):
            raise ValueError(
                f"The category {name!r} has both {spellings[code]!r} and {value!r}. If those are one "
                "number, spell them alike; if they are versions, put a letter before each."
            )
    return np.array(merged, int)[codes], tuple(levels)


def warn_of_look_alikes(known: Iterable[Hashable], new: Iterable[Hashable], name: str) -> None:
    seen = {level.casefold(): level for level in known if isinstance(level, str)}
    for level in new:
        if isinstance(level, str) and (other := seen.setdefault(level.casefold(), level)) != level:
            warnings.warn(
                f"The category {name!r} has {other!r} and {level!r}, which are different levels. If they "
                "are one, spell them alike.",
                stacklevel=2,
            )
            return


def check_level_count(levels: Collection[object], name: str) -> None:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"The category {name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. If it is "
            "an id or a time to the second, leave it out or round it."
        )


def in_order(levels: Iterable[Hashable]) -> Levels:
    """Numbers, dates, durations, ranked text, bands, text with its digits read as numbers, and None."""

    def key(level: Any) -> tuple[int, object]:
        if isinstance(level, Ranked):
            return 3, (level.rank, level)
        if isinstance(level, str) and (band := _INTERVAL.fullmatch(level)):
            return 4, (float(band[2]), float(band[3]), level)
        if isinstance(level, str):
            return 5, (re.sub(r"\d+", lambda digits: digits[0].zfill(20), level), level)
        if isinstance(level, datetime.date):
            return 1, level.isoformat()
        return (6, 0) if level is None else (2 * isinstance(level, datetime.timedelta), level)

    levels = list(levels)
    return tuple(sorted({level for level in levels if isinstance(level, Ranked)}.union(levels), key=key))


def recoded(codes: NumpyArray, levels: Levels, among: Sequence[Hashable]) -> NumpyArray:
    """The codes of the same levels among others."""
    index = {level: code for code, level in enumerate(among)}
    return np.array([index.get(level, -1) for level in levels], int)[codes.astype(int)]
