"""Statistics that grow one reward at a time."""

from probbandit.families.statistics import Statistics, pooled


class Ledger:
    """Holds the arms that are getting rewards as Python floats, which are much faster than array cells."""

    def __init__(self, statistics: Statistics) -> None:
        self._totals = statistics
        self._columns = statistics.as_columns()
        self._open: dict[int, Statistics] = {}

    def add(self, arm: int, reward: float, category: int | None) -> Statistics:
        """Count one reward, and return its arm's statistics."""
        own = self._open.get(arm)
        if own is None:
            held = self._totals
            tallies = None if held.tallies is None else held.tallies[:, arm]
            own = Statistics(held.count.item(arm), held.mean.item(arm), held.squares.item(arm), tallies)
            self._open[arm] = own
        own.count, own.mean, own.squares = pooled(own.count, own.mean, own.squares, 1.0, reward, 0.0)
        if own.tallies is not None:
            own.tallies[category] += 1  # A view of the totals.
        return own

    def merge(self, batch: Statistics) -> None:
        self._replace(self.totals().merged(batch))

    def fade(self, kept: float) -> None:
        self._replace(self.totals().faded(kept))

    def _replace(self, totals: Statistics) -> None:
        self._totals, self._columns = totals, totals.as_columns()

    def columns(self) -> Statistics:
        """Views of `totals`, as columns."""
        self.totals()
        return self._columns

    def totals(self) -> Statistics:
        """All arms' statistics. The arrays are reused, so copy them to keep them."""
        held = self._totals
        for arm, own in self._open.items():
            held.count[arm], held.mean[arm], held.squares[arm] = own.count, own.mean, own.squares
        self._open.clear()
        return held
