"""What is kept of rewards. It is plain data that merges, and is all that an engine saves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import jax
import numpy as np

from probbandit.arrays import NumpyArray, grouping_order
from probbandit.families import Categories, Design, Statistics
from probbandit.logs import Rows

_FORGOTTEN = 1e-6


@dataclass(frozen=True)
class KeptRows:
    """Rows with counts, as a chain of additions, so that a reward costs the same however many there are."""

    latest: Rows
    earlier: KeptRows | None = None
    scale: float = 1.0
    """What all their counts are to be multiplied by, so that forgetting need not touch each."""
    n_unsorted: int = 0
    n_sorted: int = 0
    is_folded: bool = False
    """Whether some stand in for others, which holds only for the model that folded them."""
    sufficient_for: str | None = None
    """The likelihood under which alone they say what the rewards did, if they were condensed for it."""

    @property
    def most_rows(self) -> int:
        """About the most that may be distinct, without sorting them."""
        return max(self.n_sorted + self.n_unsorted, len(self.latest.arm))

    def sorted(self) -> KeptRows:
        return replace(self.of(self.rows), n_sorted=len(self.rows.arm))

    def of(self, rows: Rows) -> KeptRows:
        """Other rows that stand for the same rewards."""
        return KeptRows(rows, is_folded=self.is_folded, sufficient_for=self.sufficient_for)

    @cached_property
    def rows(self) -> Rows:
        """The distinct ones in order of arm, less those that are forgotten."""
        link: KeptRows | None = self
        parts, scale = [], 1.0
        while link is not None:
            own, scale, link = link.latest, scale * link.scale, link.earlier
            parts.append(
                (own.arm, own.packed, scale * (np.ones(len(own.arm)) if own.count is None else own.count))
            )
        arm, packed, count = distinct(*map(np.concatenate, zip(*reversed(parts), strict=True)))
        return Rows.unpacked(arm, packed, count).take(count > _FORGOTTEN)

    def merged(self, other: KeptRows) -> KeptRows:
        more = other.latest if other.earlier is None and other.scale == 1 else other.rows
        # Once its rows are sorted, the chain behind them is let go.
        past = self.sorted() if "rows" in vars(self) else self
        n_unsorted, sufficient_for = (
            past.n_unsorted + len(more.arm),
            self.sufficient_for or other.sufficient_for,
        )
        grown = KeptRows(more, past, 1.0, n_unsorted, past.n_sorted, self.is_folded, sufficient_for)
        # Sorting once the rows have doubled keeps the mean cost constant.
        is_long = grown.n_unsorted > max(grown.n_sorted, 64)
        return grown.sorted() if is_long else grown

    def discounted(self, kept: float) -> Self:
        return replace(self, scale=self.scale * kept)

    def __reduce__(self) -> tuple[Callable[[Rows], KeptRows], tuple[Rows]]:
        return partial(KeptRows, is_folded=self.is_folded, sufficient_for=self.sufficient_for), (self.rows,)


def distinct(
    arm: NumpyArray, reward: NumpyArray, count: NumpyArray
) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """The distinct pairs of arm and reward in order, and the total count of each."""
    order, first = equal_rows(arm, reward)
    return (
        arm[order[first]],
        reward[order[first]],
        np.add.reduceat(count[order], first) if len(first) else count,
    )


def equal_rows(arm: NumpyArray, reward: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """An order by arm that brings equal rows together, and where in it each distinct one starts."""
    bits = np.add(reward, 0.0, dtype=float).reshape(len(arm), reward[:1].size).view(np.uint64)
    if reward.ndim > 1:  # Sorting by a hash is several times quicker than by each column.
        mixers = np.random.default_rng(0).integers(1 << 63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
        order = ((bits ^ (bits >> 29)) @ mixers).argsort()
        order = order[grouping_order(arm[order])]
    else:
        order = np.lexsort((reward, arm))
    is_new = np.diff(arm[order], prepend=-1) != 0
    is_new[1:] |= np.diff(bits[order], axis=0).any(axis=1)
    return order, np.flatnonzero(is_new)


def group_numbers(arm: NumpyArray, keys: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """A number for each row, which equal rows share, and a row for each number."""
    order, first = equal_rows(arm, keys)
    group = np.empty(len(order), int)
    group[order] = np.repeat(np.arange(len(first)), np.diff(first, append=len(order)))
    return group, order[first]


def first_of_each(rows: NumpyArray, columns: NumpyArray | slice) -> NumpyArray:
    """Those that differ from every earlier one in these columns."""
    order, first = equal_rows(np.zeros(len(rows), int), rows[:, columns])
    return rows[np.sort(np.minimum.reduceat(order, first))] if len(rows) else rows


type Detail = Statistics | Design | KeptRows


@dataclass(slots=True)
class Observations:
    """Arrays are by arm. In a simulation they are by cell, which is `arm * n_runs + run`."""

    seen: NumpyArray
    """The number of rewards, forgotten or not."""
    statistics: Statistics
    """Less what has been forgotten."""
    detail: Detail | None = None
    """Whatever more the engine needs, with the rewards as its likelihood sees them."""

    @classmethod
    def empty(cls, n_arms: int, categories: Categories | None) -> Self:
        return cls(np.zeros(n_arms), Statistics.empty(n_arms, categories))

    @classmethod
    def of(cls, statistics: Statistics, detail: Detail | None = None) -> Self:
        """An estimate or a weighted reward may be worth less than one, and is seen all the same."""
        return cls(np.maximum(np.rint(statistics.count), statistics.count > 0), statistics, detail)

    @property
    def is_folded(self) -> bool:
        return isinstance(self.detail, KeptRows) and self.detail.is_folded

    def discounted(self, kept: float) -> Self:
        return type(self)(
            self.seen, self.statistics.discounted(kept), self.detail and self.detail.discounted(kept)
        )

    def followed_by(self, later: Self, discount: float | None) -> Self:
        """Each of the later rewards leaves this share of the weight of these."""
        past = self if discount is None else self.discounted(discount ** float(later.seen.sum()))
        detail = past.detail or later.detail
        if past.detail and later.detail:
            detail = past.detail.merged(later.detail)  # type: ignore[arg-type]
        return type(self)(past.seen + later.seen, past.statistics.merged(later.statistics), detail)

    def as_saved(self) -> Self:
        """So that later sums are rounded as they are in a copy that was loaded."""
        if not isinstance(kept := self.detail, KeptRows):
            return self
        return replace(self, detail=kept.of(kept.rows))

    def with_new_arms(self, n_new: int) -> Self:
        def grown(leaf: NumpyArray, axis: int = -1) -> NumpyArray:
            return np.insert(leaf, [leaf.shape[axis]] * n_new, 0, axis)

        detail = self.detail
        if isinstance(detail, Design | Statistics):
            detail = jax.tree.map(lambda leaf: grown(leaf, 0 if isinstance(detail, Design) else -1), detail)
        return type(self)(grown(self.seen), jax.tree.map(grown, self.statistics), detail)

    def repeated(self, n_runs: int) -> Self:
        detail = self.detail
        if isinstance(detail, KeptRows):
            rows = detail.rows.take(np.arange(len(detail.rows.arm)).repeat(n_runs))
            detail = detail.of(replace(rows, arm=rows.arm * n_runs + np.arange(len(rows.arm)) % n_runs))
        else:
            detail = jax.tree.map(
                lambda leaf: leaf.repeat(n_runs, 0 if isinstance(detail, Design) else -1), detail
            )
        seen, statistics = jax.tree.map(lambda leaf: leaf.repeat(n_runs, -1), (self.seen, self.statistics))
        return type(self)(seen, statistics, detail)
