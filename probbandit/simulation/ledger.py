"""What a bandit has been told at the end of each batch, in some runs. Arrays are arms by runs."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit import State
from probbandit.engines import Engine, KeptRows, Observations
from probbandit.families import Design
from probbandit.families.support import AMOUNTS, REAL
from probbandit.logs import Rows
from probbandit.simulation.delays import Slot, fixed_slots
from probbandit.simulation.plan import ELAPSED, Plan
from probbandit.simulation.rules import Schedule, from_truth
from probbandit.simulation.totals import NORMAL_AMOUNTS, Groups, Totals
from probbandit.simulation.truths import Truth
from probbandit.structure import plain_likelihood, sketch


@dataclass(frozen=True)
class Learner:
    """A bandit, and how it hears of rewards in any run."""

    name: str
    bandit: State
    contexts: NumpyArray | None
    """A row for each batch, or one for all."""
    slots: list[Slot]
    ages: NumpyArray | None
    """If it takes a reward that has yet to arrive for 0: a batch's age at each look until it is final."""
    takes_moments: bool

    @classmethod
    def of(
        cls, name: str, bandit: State, contexts: NumpyArray | None, schedule: Schedule, plan: Plan
    ) -> Self:
        window = bandit.settings.encoding.window if contexts is not None else None
        if plan.delays is None:
            slots = fixed_slots(schedule, len(bandit.arms))
            return cls(name, bandit, contexts, slots, None, _takes_moments(bandit))
        # A batch's decisions are taken to be made in the middle of it.
        ages, edges = (np.arange(plan.n_batches) + 0.5) * (plan.period or 1), np.zeros(0)
        if window is not None:
            if window.is_duration != plan.is_in_days:
                example = '"1D"' if window.is_duration else "a number in the same unit"
                raise ValueError(
                    f"To relate batches to the window of the bandit {name!r}, pass the length of one as "
                    f"period=, such as {example}."
                )
            ages, edges = np.unique(np.minimum(ages, window.length)), np.asarray(window.edges)
        return cls(name, bandit, contexts, plan.delays.slots(ages, edges), ages, _takes_moments(bandit))

    def context(self, batch: NumpyArray, elapsed: NumpyArray | None = None) -> NumpyArray | None:
        """Of rows in these batches. No more time is taken to have elapsed than the window's."""
        if self.contexts is None:
            return None
        rows, encoding = self.contexts.take(batch, axis=0, mode="clip"), self.bandit.settings.encoding
        if elapsed is not None and encoding.window is not None:
            place = encoding.place_of(ELAPSED)
            rows[:, place] = np.minimum(elapsed, rows[:, place])
        return rows


def _takes_moments(bandit: State) -> bool:
    rewards, model = bandit.rewards, bandit.analysis.model
    if rewards.values is not None or rewards.binarize is not None or rewards.support not in (REAL, AMOUNTS):
        return False
    if model is None or not bandit.engine.needs_rows:
        return True
    bound = sketch(model, len(bandit.arms), bandit.analysis.n_features)
    return plain_likelihood(bound) in NORMAL_AMOUNTS


@dataclass
class _OpenBatch:
    waiting: NumpyArray
    """The pulls whose rewards have not arrived."""
    zeros: NumpyArray
    """Those that have not converted so far."""


class Ledger:
    """Rewards are independent of the past, so each is drawn when it arrives."""

    def __init__(
        self, learner: Learner, truth: Truth, runs: NumpyArray, generator: np.random.Generator
    ) -> None:
        self._learner, self._truth, self._runs, self._generator = learner, truth, runs, generator
        self._totals = Totals(truth.environment, learner.takes_moments)
        self._open: dict[int, _OpenBatch] = {}
        engine = learner.bandit.engine
        self._final = engine.observations.repeated(len(runs))
        self.engine: Engine = engine.holding(
            self._final, n_runs=len(runs), generator=generator, is_quiet=True
        )

    def drop(self, is_done: NumpyArray) -> None:
        """Go on without these runs, if any others are left."""
        if (is_kept := ~is_done).any():
            self._runs, self._final = self._runs[is_kept], _of_runs(self._final, is_kept)
            self.engine = self.engine.holding(self._final, n_runs=len(self._runs))
            for own in self._open.values():
                own.waiting, own.zeros = own.waiting[:, is_kept], own.zeros[:, is_kept]

    def end_batch(self, now: int, pulls: NumpyArray) -> None:
        """Have the engine hold all that is known after these pulls."""
        self._open[now] = _OpenBatch(pulls.copy(), pulls.astype(float))
        discount = self.engine.discount or 1.0
        if self._learner.ages is None:  # A reward begins to fade when it arrives.
            self._final = self._final.followed_by(self._arrivals(now, 1.0), discount ** (1 / len(self._runs)))
            self._open = {batch: own for batch, own in self._open.items() if own.waiting.any()}
            held = self._final
        else:  # A restated row keeps the place of its decision.
            kept = discount ** float(pulls[:, 0].sum())
            self._final = self._final.discounted(kept).followed_by(self._arrivals(now, kept), None)
            over = [batch for batch in self._open if self._is_over(batch, now)]
            self._final = self._final.followed_by(self._zeros(over, now, kept), None)
            self._open = {batch: own for batch, own in self._open.items() if batch not in over}
            held = self._final.followed_by(self._zeros([*self._open], now, kept), None)
        self.engine = self.engine.holding(held)

    def _is_over(self, batch: int, now: int) -> bool:
        if self._learner.bandit.settings.encoding.window is None:
            return not self._open[batch].waiting.any()
        return now - batch == self._learner.slots[-1].lag

    def _arrivals(self, now: int, kept: float) -> Observations:
        """`kept` is the share of its weight that a row keeps for each batch that has followed its own."""
        learner, generator = self._learner, self._generator
        slots = [slot for slot in learner.slots if now - slot.lag in self._open]
        sizes = np.zeros((len(slots), self.engine.n_arms, len(self._runs)), int)
        for slot, size in zip(slots, sizes, strict=True):
            size[:] = generator.binomial(self._open[now - slot.lag].waiting, slot.hazard[:, None])
            self._open[now - slot.lag].waiting -= size
        at, arm, run = np.nonzero(sizes)
        batch = now - np.array([slot.lag for slot in slots], int)[at]
        elapsed = np.reshape([slot.elapsed for slot in slots], sizes.shape[:2])[at, arm]
        groups = Groups(self._truth.place(batch, self._runs[run]), arm, sizes[at, arm, run])
        cell, converted, total = arm * len(self._runs) + run, np.zeros(len(arm)), self._nothing()
        for rows in self._totals.draw(groups, generator):
            learner.bandit.rewards.check_rows(rows.reward, lambda _: from_truth(learner.name))
            rows = Rows(*learner.bandit.rewards.rounded_rows(rows.arm, rows.reward, rows.count, generator))
            if learner.ages is not None:  # Its zeros are held by batch.
                rows = rows.take(rows.reward != 0)
                converted += np.bincount(rows.arm, rows.count, len(arm))
            count = kept ** (now - batch[rows.arm]) * (1 if rows.count is None else rows.count)
            context = learner.context(batch[rows.arm], np.where(rows.reward == 0, np.inf, elapsed[rows.arm]))
            total = total.followed_by(self._observe(Rows(cell[rows.arm], rows.reward, count, context)), None)
        by_slot = np.zeros(sizes.shape)
        by_slot[at, arm, run] = converted
        for slot, own in zip(slots, by_slot, strict=True):
            self._open[now - slot.lag].zeros -= own
        return total

    def _zeros(self, batches: list[int], now: int, kept: float) -> Observations:
        ages = self._learner.ages
        if ages is None or not batches:
            return self._nothing()
        zeros = np.array([self._open[batch].zeros.ravel() for batch in batches])
        at, cell = np.nonzero(zeros)
        batch = np.take(batches, at)
        context = self._learner.context(batch, ages[now - batch])
        rows = Rows(cell, np.zeros(len(cell)), zeros[at, cell] * kept ** (now - batch), context)
        self._learner.bandit.rewards.check_rows(rows.reward, lambda _: from_truth(self._learner.name))
        return self._observe(rows)

    def _observe(self, rows: Rows) -> Observations:
        if not len((rows := rows.take(np.asarray(rows.count) > 0)).arm):
            return self._nothing()
        return self.engine.observe(rows, lambda _: from_truth(self._learner.name))[0]

    def _nothing(self) -> Observations:
        return Observations.empty(self.engine.n_arms * len(self._runs), self.engine.rewards.categories)


def _of_runs(held: Observations, is_kept: NumpyArray) -> Observations:
    is_kept, detail = np.tile(is_kept, len(held.seen) // len(is_kept)), held.detail
    if isinstance(detail, KeptRows):
        rows = detail.rows.take(is_kept[detail.rows.arm])
        detail = detail.of(replace(rows, arm=(is_kept.cumsum() - 1)[rows.arm]))
    else:
        axis = 0 if isinstance(detail, Design) else -1
        detail = jax.tree.map(lambda leaf: leaf.compress(is_kept, axis), detail)
    seen, statistics = jax.tree.map(lambda leaf: leaf[..., is_kept], (held.seen, held.statistics))
    return Observations(seen, statistics, detail)
