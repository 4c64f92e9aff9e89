"""Thompson sampling one decision at a time, with the draws made ahead in blocks."""

import numpy as np

from probbandit.arrays import Array, as_columns, for_arm
from probbandit.engines.exact import ExactEngine
from probbandit.families import Conjugacy, Ledger, Statistics
from probbandit.structure import AffineWorth
from probbandit.variates import SingleVariates

_MOST_ROWS = 64
_MOST_CELLS = 32_768
_MOST_CHANGED = 32
_PATIENCE = 2
"""Single draws for a changed arm, before its column is redrawn."""


class _Arm:
    """One arm of an engine in Python floats."""

    __slots__ = ("due", "index", "intercept", "posterior", "prior", "slope")

    def __init__(self, engine: ExactEngine, index: int, sign: float) -> None:
        own = for_arm(engine, index)
        assert isinstance(own.worth, AffineWorth)
        self.index, self.slope, self.intercept = index, sign * own.worth.slope, sign * own.worth.intercept
        self.prior: Conjugacy = own.prior
        self.posterior: Conjugacy = own.prior
        self.due = 0
        """The row at which its column is redrawn."""


class Lookahead:
    """Picks the arm with the largest posterior draw, for a fraction of the cost of calling NumPy each time.

    A reward changes one arm, so the draws made ahead for the others stay valid. The changed arm is
    drawn singly while its rewards keep coming, and then gets its column of the block back. Each row is
    used once, and no decision looks at later rows, so decisions are exactly independent given the data.
    """

    def __init__(
        self,
        engine: ExactEngine,
        ledger: Ledger,
        generator: np.random.Generator,
        minimize: bool,
        retired: Array,
    ) -> None:
        self._engine, self._columns, self._ledger = engine, as_columns(engine), ledger
        self._sign, self._retired = -1.0 if minimize else 1.0, np.flatnonzero(retired)
        self._is_retired = set(self._retired.tolist())
        self._single = SingleVariates(generator)
        self._separable = isinstance(engine.worth, AffineWorth)
        self._arms: dict[int, _Arm] = {}
        self._changed: list[_Arm] = []
        # An axis of categories does not broadcast along a column, so such arms stay on single draws.
        self._patience = _PATIENCE if ledger.totals().category_counts is None else _MOST_ROWS
        n_arms = len(ledger.totals().count)
        self._row = self._n_rows = min(_MOST_ROWS, -(-_MOST_CELLS // n_arms))
        # NumPy orders complex numbers by real part and then imaginary, so a random one breaks ties.
        self._block = np.empty((self._n_rows, n_arms), complex)
        self._rows = list(self._block)
        self._draws = self._block.real

    def best_arm(self) -> int:
        row = self._row
        if row == self._n_rows:
            self._refill()
            row = 0
        self._row = row + 1
        due = None
        for arm in self._changed:
            if row >= arm.due and due is None:
                due = arm
            else:
                self._draws[row, arm.index] = arm.intercept + arm.slope * arm.posterior.draw_mean(
                    self._single
                )
        if due is not None:
            self._redraw_column(due, row)
        return self._rows[row].argmax()  # type: ignore[return-value]

    def arm_changed(self, index: int, statistics: Statistics) -> None:
        """Take note that one arm now has these statistics."""
        arm = self._arms.get(index)
        if arm not in self._changed:
            if index in self._is_retired and self._separable:
                return
            if not self._separable or self._row == self._n_rows or len(self._changed) == _MOST_CHANGED:
                self.discard()
                return
            arm = self._arms[index] = arm or _Arm(self._engine, index, self._sign)
            self._changed.append(arm)
        arm.posterior = arm.prior.updated(statistics)
        arm.due = self._row + self._patience

    def discard(self) -> None:
        self._row = self._n_rows

    def forget_variates(self) -> None:
        """Drop all that was drawn from the generator ahead of time."""
        self._single = SingleVariates(self._single.generator)
        self.discard()

    def _redraw_column(self, arm: _Arm, row: int) -> None:
        column = arm.posterior.draw_mean(self._single.resized((self._n_rows - row,)))
        is_mean = arm.slope == 1 and arm.intercept == 0
        self._draws[row:, arm.index] = column if is_mean else arm.intercept + arm.slope * column
        self._changed.remove(arm)

    def _refill(self) -> None:
        posterior = self._columns.posterior(self._ledger.columns())
        self._draws[:] = posterior.draw(self._single.resized(self._block.shape[::-1])).T
        if self._sign < 0:
            self._draws *= -1
        self._draws[:, self._retired] = -np.inf
        self._block.imag = self._single.generator.random(self._block.shape)
        self._changed.clear()
