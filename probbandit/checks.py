"""Limits, and the checks on arguments that several parts share."""

import difflib
import importlib.util
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_ARMS = 1_000_000
MAX_DRAWN_VALUES = 100_000_000
MAX_REWARD = 1e100  # Sums of squares stay finite.
MAX_FEATURES = 500
MAX_FEATURE = 1e30
MAX_LEVELS = 10_000
MAX_LINEAR_VALUES = 50_000_000


class ModelError(ValueError):
    """A model breaks the contract, or cannot serve the job that it was given.

    It is a `ValueError`, and is also raised when no engine can serve the model. Its message names the cause.
    """


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise ImportError(
            f"This needs {missing[0]}, from probbandit's extra {extra}. In a clone of probbandit, run: "
            f'pip install ".[{extra}]"'
        )


def whole_number(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """The value as an int, or an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise ValueError(f"{name} is {number:,}, and the limit is {most:,}.")
    return number


def check_regression_size(n_arms: int, n_features: int, n_weights: int = 0) -> None:
    if n_arms * max(n_features + 1, n_weights) ** 2 > MAX_LINEAR_VALUES:
        raise ModelError(
            f"Arms times the square of the weights of each must be at most {MAX_LINEAR_VALUES:,}, and there "
            f"are {n_arms:,} arms and {n_features:,} features."
        )


def as_float(value: Any) -> float:
    """NaN for anything but a number, text included."""
    try:
        return math.nan if isinstance(value, str) else value.__float__()
    except AttributeError, TypeError, ValueError, OverflowError:
        return math.nan


def probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}.")
    return float(value)


def open_probability(name: str, value: float) -> float:
    if not 0 < as_float(value) < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}.")
    return float(value)


def positive_numbers(
    name: str, given: object, *, ndim: int | None = None, or_zero: bool = False
) -> NDArray[np.float64]:
    """A new array of floats, or an error that names the argument."""
    value = np.array(given, float)
    if ndim not in (None, value.ndim):
        raise ValueError(f"{name} must be {'a list of numbers' if ndim else 'one number'}, not {given!r}.")
    if not (np.isfinite(value) & (value >= 0 if or_zero else value > 0)).all():
        rule = "0 or more" if or_zero else "positive"
        raise ValueError(f"{name} must be {rule} and finite, not {given!r}.")
    return value


def suggestion(unknown: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    options = list(known)
    # Fuzzy matching is slow, and an error should come quickly however many names there are.
    by_text = {str(option).casefold(): option for option in options[:10_000]}
    if nearest := difflib.get_close_matches(str(unknown).casefold(), by_text, n=1):
        return f"Did you mean {by_text[nearest[0]]!r}?"
    more = f" and {len(options) - 10:,} more" if len(options) > 10 else ""
    return f"Choose from {', '.join(map(repr, options[:10]))}{more}."
