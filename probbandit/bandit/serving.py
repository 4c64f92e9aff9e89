"""A bandit's decisions."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from probbandit.bandit.base import Base
from probbandit.bandit.decisions import with_floor
from probbandit.checks import MAX_DRAWN_VALUES, whole_number

if TYPE_CHECKING:
    import pandas as pd

MAX_DECIDED_VALUES = 10_000_000_000


class Decision(NamedTuple):
    arm: Any
    propensity: float
    """The probability with which the arm was picked."""


class Serving(Base):
    """`context` is for a model that takes one. `exclude` is labels to leave out of one request."""

    def choose(self, *, context: Any = None, exclude: Iterable[Hashable] | None = None) -> Any:
        """The label of the arm to pull next."""
        self._lock.acquire()  # Here and in `update`, a with statement would add a twentieth to the cost.
        try:
            running = self._running
            if exclude is None and context is None and running.lookahead is not None:
                return running.arms.labels[running.lookahead.best_arm()]
            running, row = self._situated(context)
            return running.arms.labels[running.decisions.one(running.available(exclude), row)]
        finally:
            self._lock.release()

    def choose_many(
        self, n: int | None = None, *, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> list[Any]:
        """The labels for `n` decisions, each with its own draw; or one for each of a batch of contexts."""
        with self._lock:
            running, rows = self._situated(context, batch=True)
            if rows is not None and (n is None or len(rows) != 1):
                if n not in (None, len(rows)):
                    raise ValueError(f"n is {n!r}, but there are {len(rows):,} contexts.")
                n = len(rows)
            n = whole_number(
                "n", n, least=0, most=min(MAX_DRAWN_VALUES, MAX_DECIDED_VALUES // len(running.arms))
            )
            chosen = running.decisions.many(running.available(exclude), n, rows)
        return running.arms.take(chosen)

    def rank(self, k: int, *, context: Any = None, exclude: Iterable[Hashable] | None = None) -> list[Any]:
        """A slate of `k` distinct labels, best first by the scores of one decision."""
        with self._lock:
            running, row = self._situated(context)
            available = running.available(exclude)
            n_arms = len(running.arms) if available is None else int(available.sum())
            if (k := whole_number("k", k, least=0)) > n_arms:
                raise ValueError(f"k is {k:,}, but there are only {n_arms:,} arms to rank.")
            return running.arms.take(running.decisions.slate(available, k, row))

    def weights(
        self, *, floor: float = 0.0, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> "pd.Series[float]":
        """Traffic shares: each arm's chance of being chosen next, with none on offer below `floor`."""
        import pandas as pd

        with self._lock:
            running, row = self._situated(context)
            available = running.available(exclude)
            shares = with_floor(running.decisions.weights(available, row), available, floor)
        return pd.Series(shares, running.arms.as_index(), float, "weight", copy=True)

    def decide(
        self, *, floor: float = 0.0, context: Any = None, exclude: Iterable[Hashable] | None = None
    ) -> Decision:
        """An arm picked at random by its `weights`, and that weight, to be logged."""
        with self._lock:
            running, row = self._situated(context)
            available = running.available(exclude)
            shares = with_floor(running.decisions.weights(available, row), available, floor)
            arm = running.decisions.by_weights(shares)
        return Decision(running.arms.labels[arm], shares.item(arm))
