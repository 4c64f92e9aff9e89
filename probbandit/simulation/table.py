"""A truth that lists every arm's reward in every context."""

from typing import Any

import numpy as np

from probbandit.arrays import Array
from probbandit.checks import MAX_REWARD, as_float, suggestion
from probbandit.logs.features import read_rows, require_same_order


class RewardTable:
    """Rows from which `simulate` draws at random, as with a labelled data set.

    Args:
        contexts: Rows by features, as an array or a data frame.
        rewards: Rows by arms. A data frame's columns are matched with the arms' labels, and an array's are in
            their order.
        worth: The expected rewards in the same form, if regret is to be measured by those.
    """

    def __init__(self, contexts: Any, rewards: Any, worth: Any = None) -> None:
        self.contexts = read_rows(contexts, rewards)
        require_same_order(rewards, worth)
        self._rewards = _ByArm("rewards", rewards, len(self.contexts.values))
        self._worth = self._rewards if worth is None else _ByArm("worth", worth, len(self.contexts.values))

    def for_arms(self, labels: list[Any]) -> tuple[Array, Array]:
        """Rewards and worth, as rows by these arms."""
        counted, columns = list(range(len(labels))), self._rewards.labels or self._worth.labels
        if (
            columns
            and len(columns) == len(labels)
            and set(columns) != set(labels)
            and counted in (labels, columns)
        ):
            labels = columns  # One side has no names, so they go by position.
        arranged = self._rewards.arranged(labels), self._worth.arranged(labels)
        if columns and columns != labels and None in (self._rewards.labels, self._worth.labels):
            raise ValueError(
                f"Of rewards and worth, one has the columns {columns} and the other has no names, so it is "
                f"not clear if it follows those or the arms, {labels}. Give both as data frames."
            )
        return arranged

    def __repr__(self) -> str:
        n_rows, n_arms = self._rewards.values.shape
        return f"<RewardTable of {n_rows:,} rows, {self.contexts.n_features} features and {n_arms:,} arms>"


class _ByArm:
    def __init__(self, name: str, given: Any, n_rows: int) -> None:
        is_labelled = hasattr(given, "columns") or hasattr(given, "keys")
        self._name, self.labels = name, list(getattr(given, "columns", given)) if is_labelled else None
        cells = (
            np.asarray(given) if self.labels is None else np.transpose([given[own] for own in self.labels])
        )
        if cells.ndim != 2 or len(cells) != n_rows or not n_rows:
            raise ValueError(
                f"{name} must be the {n_rows:,} contexts by the arms, not of shape {cells.shape}."
            )
        self.values = cells.astype(float) if cells.dtype.kind in "biuf" else np.vectorize(as_float)(cells)
        if not (is_usable := abs(self.values) <= MAX_REWARD).all():
            row, column = np.argwhere(~is_usable)[0]
            raise ValueError(
                f"Row {row} of {name} has {cells.item(row, column)!r}, but every arm needs a finite number."
            )

    def arranged(self, labels: list[Any]) -> Array:
        if self.values.shape[1] != len(labels):
            raise ValueError(f"{self._name} has {self.values.shape[1]} columns, for {len(labels)} arms.")
        if self.labels is None:
            return self.values
        position = {label: at for at, label in enumerate(self.labels)}
        for label in labels:
            if label not in position:
                raise ValueError(f"{self._name} has no column {label!r}. {suggestion(label, self.labels)}")
        return self.values[:, [position[label] for label in labels]]
