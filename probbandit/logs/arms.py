"""Arm labels, and matching a log's with them."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np
lazy import pandas as pd

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import MAX_ARMS, suggestion, whole_number
from probbandit.logs.log import Log


class Arms:
    """Distinct labels in the order that the user gave them."""

    def __init__(self, arms: int | Iterable[Hashable]) -> None:
        self.named = isinstance(arms, Iterable)
        if not isinstance(arms, Iterable):
            arms = range(whole_number("The number of arms", arms, most=MAX_ARMS))
        if isinstance(arms, str | bytes | set | frozenset):
            kind = type(arms).__name__
            raise TypeError(f"arms must be a count or an ordered list of labels, not a {kind}.")
        given = itertools.islice(arms, MAX_ARMS + 1)
        self.labels = [label.item() if isinstance(label, np.number | np.str_) else label for label in given]
        whole_number("The number of arms", len(self.labels), most=MAX_ARMS)
        self._indices = {label: index for index, label in enumerate(self.labels)}
        if len(self._indices) < len(self.labels):
            repeated = Counter(self.labels).most_common(1)[0][0]
            raise ValueError(f"Arm labels must be distinct, but {repeated!r} is repeated.")
        if any(label != label for label in self.labels):
            raise ValueError("An arm's label cannot be NaN.")
        self._array = np.fromiter(self.labels, object, len(self.labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._indices

    def __str__(self) -> str:
        shown = ", ".join(map(repr, self.labels[:4])) + ", ..." * (len(self) > 4)
        return f"{len(self):,} arm{'s' * (len(self) > 1)} [{shown}]"

    def index(self, label: Hashable) -> int:
        try:
            return self._indices[label]
        except KeyError, TypeError:
            raise ValueError(f"Unknown arm {label!r}. {suggestion(label, self.labels)}") from None

    def take(self, indices: Array) -> list[Hashable]:
        labels: list[Hashable] = self._array[indices].tolist()
        return labels

    def with_arms(self, labels: list[Hashable]) -> Arms:
        grown = Arms([*self.labels, *labels])
        grown.named = self.named or labels != list(range(len(self), len(grown)))
        return grown

    def as_index(self) -> pd.Index:
        # Beside floats or None, pandas would turn whole numbers into floats.
        mixed = len(set(map(type, self.labels))) > 1
        return pd.Index(self.labels, name="arm", tupleize_cols=False, dtype=object if mixed else None)

    def locate(self, log: Log) -> NumpyArray:
        """For each of the log's arms, its index among these, or -1."""
        if log.path is None:
            return np.array([self._indices.get(label, -1) for label in log.labels], int)
        indices = {clean_label(str(label)): index for label, index in self._indices.items()}
        if len(indices) < len(self):
            raise ValueError("Two arms have labels that look the same in a file. Pass a data frame instead.")
        # Beside an empty cell, pandas writes the label 1 as 1.0.
        indices = {f"{label}.0": at for label, at in indices.items() if str(label).isdigit()} | indices
        return np.array([indices.get(str(label), -1) for label in log.labels], int)

    def positions(self, log: Log) -> NumpyArray:
        """As `locate`, where an arm that is not among these is an error."""
        position = self.locate(log)
        if (position < 0).any():
            arm = int(position.argmin())
            advice = suggestion(log.labels[arm], self.labels)
            raise ValueError(f"Unknown arm in {log.describe(arm)}. {advice}")
        return position


def clean_label(label: Hashable) -> Hashable:
    """A file's label without surrounding spaces, or None if it is empty."""
    return unicodedata.normalize("NFC", label).strip() or None if isinstance(label, str) else label
