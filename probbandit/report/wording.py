"""Labels and numbers as a reader should see them."""

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

MISSING = "\N{EN DASH}"
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\u200f\u202a-\u202e\u2066-\u2068\ufb1d-\ufefc]")


def quoted(label: Hashable) -> str:
    """A label that runs from right to left is kept from reordering the sentence around it."""
    text = str(label)
    return f"“\u2068{text}\u2069”" if _RIGHT_TO_LEFT.search(text) else f"“{text}”"


def counted(n: float, noun: str) -> str:
    return f"{n:,.0f} {noun}{'' if round(n) == 1 else 's'}"


def chance(probability: float) -> str:
    """It is never shown as certain, and a high one is never rounded up."""
    if not 0.01 <= probability <= 0.99:
        return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else MISSING
    return f"{math.floor(100 * probability) if probability > 0.9 else round(100 * probability)}%"


@dataclass(frozen=True)
class Units:
    is_percent: bool
    decimals: int

    @classmethod
    def resolving(cls, sizes: ArrayLike, is_percent: bool, digits: int = 2) -> Self:
        """With enough decimals for this many digits of the smallest of these sizes."""
        shown = np.abs(np.asarray(sizes, float)) * (100 if is_percent else 1)
        least = shown[np.isfinite(shown) & (shown > 0)].min(initial=10.0**digits)
        return cls(bool(is_percent), max(digits - 1 - math.floor(math.log10(least) + 1e-9), 0))

    def __call__(self, value: float, signed: bool = False, suffix: str = "%") -> str:
        if not math.isfinite(shown := value * (100 if self.is_percent else 1)):
            return MISSING
        form = f",.{self.decimals}f" if self.decimals <= 8 and abs(shown) < 1e12 else ".3g"
        text = format(shown, f"{'+' if signed else ''}z{form}").replace("-", "\N{MINUS SIGN}")
        return text + suffix * self.is_percent

    def difference(self, value: float, signed: bool = True) -> str:
        """Between percentages it is in points."""
        return self(value, signed, "\N{NO-BREAK SPACE}points")

    def between(self, low: float, high: float, signed: bool = False, suffix: str = "%") -> str:
        return f"{self(low, signed, suffix)} to {self(high, signed, suffix)}"
