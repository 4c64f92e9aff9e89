"""Numbers as people type them."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import NumpyArray

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NO_NUMBER = {"", "#n/a", "n/a", "na", "nan", "none", "null"}
_PLAIN = re.compile(r"[0-9e.+-]*", re.ASCII)


def _style(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping} '\u2019\u00a0\u202f]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}


@dataclass
class Notation:
    """How one column writes its numbers. What the first rows settle holds for the rest."""

    decimal: str | None
    separator: str
    whole: bool

    def read(self, cells: list[str], describe: Callable[[int], str]) -> NumpyArray:
        """Distinct texts as floats: NaN if empty, inf if unreadable, and an error if ambiguous."""
        if not _PLAIN.fullmatch("".join(cells)):
            cells = [cell.strip().casefold().replace("\u2212", "-") for cell in cells]
        filled = np.flatnonzero([cell not in _NO_NUMBER for cell in cells])
        texts = cells if len(filled) == len(cells) else [cells[at] for at in filled]
        numbers = np.full(len(cells), np.nan)
        found = self._filled(texts, lambda at: describe(filled[at]))
        numbers[filled] = np.nan_to_num(found, nan=np.inf, posinf=np.inf, neginf=np.inf)
        return numbers

    def _filled(self, texts: list[str], describe: Callable[[int], str]) -> NumpyArray:
        if "%" not in "".join(texts):
            return self._plain(texts, describe)
        numbers = self._plain([text.removesuffix("%").rstrip() for text in texts], describe)
        bare = np.array([not text.endswith("%") for text in texts]) & (abs(numbers) > 0)
        if bare.any():
            raise ValueError(f"{describe(int(bare.argmax()))}, among percentages. Write them all one way.")
        return numbers / 100

    def _plain(self, texts: list[str], describe: Callable[[int], str]) -> NumpyArray:
        if self.decimal:
            return _read(texts, self.decimal)
        joined = "".join(texts)
        if "." not in joined and "," not in joined:
            return _read(texts, ".")
        # Where semicolons do not separate the fields and no number has a comma, a point is a decimal point.
        if self.separator != ";" and "," not in joined and not self.whole:
            self.decimal = "."
            return _read(texts, ".")
        by_point, by_comma = _read(texts, "."), _read(texts, ",")
        lead = np.isnan(by_comma).sum() - np.isnan(by_point).sum()
        if lead == 0 and not np.isnan(by_point).any():
            if not self.whole or all(text.endswith(".000") for text in texts):
                at = int((by_point != by_comma).argmax())
                raise ValueError(
                    f"{describe(at)}, which could be {by_point[at]:g} or {by_comma[at]:g}. "
                    'Pass decimal="." or decimal="," to read_log.'
                )
            lead = by_point.sum() - by_comma.sum()  # A count has no thousandths.
        self.decimal = "." if lead >= 0 else ","
        return by_point if lead >= 0 else by_comma


def _read(texts: list[str], decimal: str) -> NumpyArray:
    """Each text as a number under one decimal mark, or NaN."""
    if decimal == "." and _PLAIN.fullmatch("".join(texts)):
        with suppress(ValueError):
            return np.array(list(map(float, texts)))
    plain = str.maketrans(dict.fromkeys(".,' \u2019\xa0\u202f") | {decimal: "."})
    is_number = _STYLES[decimal].fullmatch
    return np.array(
        [float(text.translate(plain)) if is_number(text) else _TRUTH.get(text, np.nan) for text in texts]
    )
