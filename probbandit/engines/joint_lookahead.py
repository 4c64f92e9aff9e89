"""Thompson sampling's draws made ahead, where an arm's worth is any function of all arms' parameters."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from probbandit.arrays import NumpyArray, for_arm
from probbandit.families import Conjugacy, Statistics
from probbandit.structure.worth import ProgramWorth, undefined_worth
from probbandit.variates import SingleVariates

_MOST_ROWS = 32
_MOST_CELLS = 16_384
_ARMS_PER_SINGLE_DRAW = 64
"""About as many are drawn in bulk in the time that one is drawn alone."""
_LEAST_REFILL = 64
"""The cost of drawing any block, in single draws."""


class Lookahead(Protocol):
    @property
    def best_arm(self) -> Callable[..., int]: ...

    def arm_changed(self, index: int, statistics: Statistics) -> None: ...


class JointLookahead:
    """A reward may change the worth of every arm, but only one arm's parameters. So those are drawn ahead.

    Each decision takes a row of them, draws the changed arms again, and works out the worth in NumPy. Rows
    are used once and never looked at sooner, so decisions are exactly independent given the data.
    """

    def __init__(
        self,
        engine: Any,
        worth: ProgramWorth,
        in_bulk: Lookahead,
        generator: np.random.Generator,
        minimize: bool,
        retired: NumpyArray,
    ) -> None:
        """`in_bulk` draws worth itself ahead, which is quicker while no rewards come."""
        self._engine, self._in_bulk = weakref.proxy(engine), in_bulk
        self._interpreter = worth.interpreter
        self._minimize, self._retired = minimize, np.flatnonzero(retired).tolist()
        self._single = SingleVariates(generator)
        self._priors: dict[int, Conjugacy] = {}
        self._changed: dict[int, Conjugacy] = {}
        self._row = self._n_rows = min(_MOST_ROWS, -(-_MOST_CELLS // engine.n_arms))
        # Once single draws have cost as much as a new block, it is time for one.
        self._refill_cost = _LEAST_REFILL + self._n_rows * engine.n_arms // _ARMS_PER_SINGLE_DRAW
        self._n_single = self._n_unanswered = 0
        blocks = {name: np.empty((self._n_rows, *shape)) for name, shape in worth.shapes}
        self._rows = list(zip(*blocks.values(), strict=True))
        self._by_arm = [(name, np.moveaxis(block, -1, 1)) for name, block in blocks.items()]
        # NumPy orders complex numbers by real part and then imaginary, so a random one breaks ties.
        self._scores = np.empty((self._n_rows, engine.n_arms), complex)
        self._score_rows = list(zip(self._scores, self._scores.real, strict=True))

    def best_arm(self, *occasion: object) -> int:
        self._n_unanswered += 1
        if self._n_unanswered > _MOST_ROWS:
            return self._in_bulk.best_arm(*occasion)
        if self._row == self._n_rows or self._n_single > self._refill_cost:
            self._refill()
        row = self._row
        self._row, self._n_single = row + 1, self._n_single + len(self._changed)
        for arm, posterior in self._changed.items():
            drawn = posterior.draw(self._single)
            for name, block in self._by_arm:
                block[row, arm] = drawn[name]
        with np.errstate(all="ignore"):
            (worth,) = self._interpreter(*self._rows[row])
        scores, real = self._score_rows[row]
        real[...] = -1.0 * worth if self._minimize else worth
        if self._retired:
            real[self._retired] = -np.inf
        best = int(scores.argmax())
        if real[best] != real[best]:  # NaN beats every number.
            raise undefined_worth()
        return best

    def arm_changed(self, index: int, statistics: Statistics) -> None:
        """Take note that one arm now has these statistics."""
        self._in_bulk.arm_changed(index, statistics)
        self._n_unanswered = 0
        if len(self._changed) > self._refill_cost:
            self._row = self._n_rows
        if self._row == self._n_rows:
            return
        if index not in self._priors:
            self._priors[index] = for_arm(self._engine.closed_form.family, index)
        self._changed[index] = self._priors[index].updated(statistics)

    def _refill(self) -> None:
        family = self._engine.posterior(None, self._n_rows).family
        drawn = family.draw(self._single.resized(self._scores.shape[::-1]))
        for name, block in self._by_arm:
            block[...] = drawn[name].T
        self._scores.imag = self._single.generator.random(self._scores.shape)
        self._changed.clear()
        self._row = self._n_single = 0
