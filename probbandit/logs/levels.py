"""The levels of a category. One value is one level from any source, and a missing value is the level None."""

import datetime
import decimal
import enum
import math
import re
import reprlib
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.checks import MAX_LEVELS

Levels: TypeAlias = tuple[Hashable, ...]

LOCAL_DATE = re.compile(
    r"(?:\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|(?:\d\d?[ -]{0}[ ,-]+(?:\d\d){1,2}|{0} \d\d?,? \d{4}))(?:[ T]\d\d?:.*)?".replace(
        "{0}", "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    ),
    re.IGNORECASE,
)
"""A date in any notation, which a version number such as 1.2.10 is not."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def level_of(value: Any, name: str) -> Hashable:
    value = value.value if isinstance(value, enum.Enum) else value
    if isinstance(value, np.generic):
        value = (value.astype(f"{value.dtype.kind}8[us]") if value.dtype.kind in "mM" else value).item()
    if isinstance(value, str):
        return _of_text(unicodedata.normalize("NFC", value).strip(), name)
    if is_missing(value):
        return None
    if isinstance(value, datetime.datetime):
        time = value.astimezone(datetime.UTC) if value.tzinfo else value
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
    """Text is a number only if that number prints so, since 007 is not 7 and version 1.10 is not 1.1."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(number := kind(text)) == text and np.isfinite(float(number)):
                return level_of(number, name)
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return level_of(datetime.datetime.fromisoformat(text.replace(" UTC", "Z")), name)
    if LOCAL_DATE.fullmatch(text):
        raise ValueError(f"The category {name!r} has the date {text!r}. Write dates as in 2027-01-31.")
    return {"true": True, "false": False}.get(text.casefold(), text or None)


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
    return np.array(merged, int)[codes], tuple(levels)


def check_level_count(levels: Collection[object], name: str) -> None:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"The category {name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. If it is "
            "an id or a time to the second, leave it out or round it."
        )


def in_order(levels: Iterable[Hashable]) -> Levels:
    """Numbers, dates, durations, text with its digits read as numbers, and then the missing level."""

    def key(level: Any) -> tuple[int, object]:
        if isinstance(level, str):
            return 3, (re.sub(r"\d+", lambda digits: digits[0].zfill(20), level), level)
        if isinstance(level, datetime.date):
            return 1, level.isoformat()
        return (4, 0) if level is None else (2 * isinstance(level, datetime.timedelta), level)

    return tuple(sorted(set(levels), key=key))


def recoded(codes: NumpyArray, levels: Levels, among: Sequence[Hashable]) -> NumpyArray:
    """The codes of the same levels among others."""
    index = {level: code for code, level in enumerate(among)}
    return np.array([index.get(level, -1) for level in levels], int)[codes.astype(int)]
