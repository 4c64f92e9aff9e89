"""Everything that a bandit has been told, as plain data."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Design, Statistics
from probbandit.logs import Rows


@dataclass(frozen=True)
class History:
    statistics: Statistics
    """Less what has been forgotten."""
    seen: Array
    """Each arm's rewards, forgotten or not."""
    pending: Array
    """Each arm's decisions whose rewards have not come back."""
    retired: Array
    batch_ids: list[Hashable] = field(default_factory=list)
    observed: Rows | Statistics | Design | None = None
    """What an engine holds, if it needs more than `statistics`."""
    values: Array | None = None
    lens: list[float] | None = None
    """These two are those of the model that `statistics` and `observed` were made for."""
    fingerprints: Array | None = None

    @classmethod
    def empty(cls, n_arms: int) -> Self:
        return cls(Statistics.empty(n_arms), np.zeros(n_arms), np.zeros(n_arms), np.zeros(n_arms, bool))

    def with_new_arm(self) -> Self:
        def grown(tree: Array) -> Array:
            return jax.tree.map(lambda leaf: np.pad(leaf, [(0, 0)] * (leaf.ndim - 1) + [(0, 1)]), tree)

        names = ["statistics", "seen", "pending", "retired"] + ["observed"] * isinstance(
            self.observed, Statistics
        )
        changes = {name: grown(getattr(self, name)) for name in names}
        if isinstance(self.observed, Design):
            changes["observed"] = Design(np.pad(self.observed.factor, [(0, 1), (0, 0), (0, 0)]))
        return replace(self, **changes)
