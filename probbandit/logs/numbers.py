"""Rewards as people type them."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from probbandit.arrays import Array

_TRUTH = {"true": 1.0, "false": 0.0}


def _style(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping} '\u00a0\u202f]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}


def parse_numbers(
    column: "pd.Series[Any]", decimal: str | None, separator: str, describe: Callable[[int], str]
) -> Array:
    """A column as finite floats. A cell that could be read in two ways is an error."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, copy=True)
    else:
        codes, cells = pd.factorize(column)
        texts = [str(cell).strip().casefold().replace("\u2212", "-") for cell in cells]
        marks = [decimal] if decimal else [".", ","]
        # Where commas separate the fields and no number has one, a point is a decimal point.
        if not decimal and separator != ";" and not any("," in text for text in texts):
            marks = ["."]
        readings = sorted(
            (_read(texts, mark) for mark in marks), key=lambda read: np.isnan(read)[codes].sum()
        )
        numbers = readings[0][codes]
        if len(readings) > 1 and not np.isnan(readings).any() and (readings[0] != readings[1]).any():
            row = int((readings[0] != readings[1])[codes].argmax())
            raise ValueError(
                f"{describe(row)} is {column.iloc[row]!r}, which could be {readings[0][codes[row]]:g} or "
                f'{readings[1][codes[row]]:g}. Pass decimal="." or decimal="," to read_log.'
            )
    if not np.isfinite(numbers).all():
        row = int(np.isfinite(numbers).argmin())
        raise ValueError(
            f"{describe(row)} is {column.iloc[row : row + 1].tolist()[0]!r}, which is not a finite number."
        )
    return numbers


def _read(texts: list[str], decimal: str) -> Array:
    """Each text as a number under one decimal mark, or NaN."""
    plain = str.maketrans(dict.fromkeys(".,' \xa0\u202f") | {decimal: "."})
    is_number = _STYLES[decimal].fullmatch
    return np.array(
        [float(text.translate(plain)) if is_number(text) else _TRUTH.get(text, np.nan) for text in texts]
    )
