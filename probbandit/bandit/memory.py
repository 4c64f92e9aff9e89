"""A history while it grows."""

import copy

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.carry import design_for, observed_for, statistics_for
from probbandit.bandit.fingerprints import Fingerprints
from probbandit.bandit.history import History
from probbandit.bandit.reading import Reading
from probbandit.engines import Engine, LinearEngine, Regression, SampledEngine, Target
from probbandit.engines.mcmc import Fit
from probbandit.families import Design, Ledger, Rewards, Statistics
from probbandit.logs import Rows


class Memory:
    def __init__(
        self,
        history: History,
        reading: Reading,
        rewards: Rewards,
        half_life: float | None,
        generator: np.random.Generator,
        seed: int,
    ) -> None:
        """The history may have been made for another model. It is an error if this one cannot take it."""
        self._reading = reading
        self.discount = None if half_life is None else 0.5 ** (1 / half_life)
        """The share of the past that each reward leaves."""
        self.ledger = Ledger(statistics_for(rewards, history))
        self.pending, self.retired = history.pending.copy(), history.retired.copy()
        self.n_pending = float(self.pending.sum())
        self.batch_ids = dict.fromkeys(history.batch_ids)
        self.n_rewards = round(history.seen.sum())
        self._forgotten = history.seen - history.statistics.count
        self.fingerprints = Fingerprints(history.fingerprints)
        self.sampled: SampledEngine | None = None
        self.linear: LinearEngine | None = None
        self.engine: Engine | None
        if isinstance(reading.source, Target):
            self.engine = self.sampled = SampledEngine(reading.source, generator, self.discount, seed)
            if history.seen.any():
                self.sampled.restore(
                    observed_for(reading.source, reading, history, self.ledger.totals()), self.n_rewards
                )
        elif isinstance(reading.source, Regression):
            design = design_for(reading.n_features or 0, history)
            self.engine = self.linear = LinearEngine(reading.source, design, self.discount)
        else:
            self.engine = reading.source

    @property
    def seen(self) -> Array:
        return self.ledger.totals().count + self._forgotten

    def decided(self, arms: Array) -> None:
        self.pending += np.bincount(arms, minlength=len(self.pending))
        self.n_pending += len(arms)

    def answered(self, count: Array) -> None:
        """Take each arm's new rewards off its pending decisions."""
        np.maximum(self.pending - count, 0, out=self.pending)
        self.n_pending = float(self.pending.sum())

    def forget(self, n_rewards: float) -> None:
        """Make room for rewards that arrive together. An engine that holds rewards does so itself."""
        if self.discount is not None:
            kept = self.discount**n_rewards
            self._forgotten += (1 - kept) * self.ledger.totals().count
            self.ledger.fade(kept)

    def merge(self, batch: Statistics) -> None:
        """An estimate counts as a whole number of rewards, and as one even if it is worth less."""
        seen = np.where(batch.count > 0, np.maximum(batch.count.round(), 1), 0)
        self.ledger.merge(batch)
        self._forgotten += seen - batch.count
        self.n_rewards += round(seen.sum())

    def sufficient(self) -> Statistics | Design:
        """A copy of what a closed form needs."""
        return copy.deepcopy(self.ledger.totals()) if self.linear is None else self.linear.held()

    def full_fit(self) -> Fit | None:
        """The MCMC draws behind a summary, if it rests on any."""
        return None if self.sampled is None else self.sampled.full_fit()

    def history(self) -> History:
        keeper = self.sampled or self.linear
        observed = None if keeper is None else keeper.held()
        return History(
            copy.deepcopy(self.ledger.totals()),
            self.seen.round(6),
            self.pending.copy(),
            self.retired.copy(),
            list(self.batch_ids),
            Rows.unpacked(*observed) if isinstance(observed, tuple) else observed,
            self._reading.values,
            self._reading.lens,
            self.fingerprints.marks(),
        )
