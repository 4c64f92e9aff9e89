"""Looking at a bandit, which never changes its decisions."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from probbandit import posterior
from probbandit.bandit.base import Base
from probbandit.bandit.binding import suited
from probbandit.bandit.blueprint import Streams
from probbandit.bandit.describe import explain
from probbandit.bandit.running import Running
from probbandit.bandit.snapshot import Snapshot
from probbandit.checks import MAX_DRAWN_VALUES, open_probability, positive_numbers, whole_number
from probbandit.logs import Contexts, as_log

if TYPE_CHECKING:
    import pandas as pd
    import xarray
    from matplotlib.axes import Axes


class Reporting(Base):
    def draws(self, n: int, *, context: Any = None) -> NDArray[np.float64]:
        """Posterior draws of each arm's worth, as an array of `n` by arms."""
        with self._lock:
            running, row = self._situated(context)
            n = whole_number("n", n, least=0, most=MAX_DRAWN_VALUES // len(running.arms))
            current, seed = running.posterior("draws", row, n), running.streams.draws.integers(2**63)
        return np.asarray(posterior.draws(current, len(running.arms), n, np.random.default_rng(seed)))

    def summary(
        self, *, context: Any = None, control: Hashable | None = None, interval: float = 0.9
    ) -> "pd.DataFrame":
        """Each arm's rewards `n`; the posterior `mean`, `sd`, `lower` and `upper` bounds of its worth; its
        chance of being the best, `prob_best`; and the `expected_loss` a round from committing to it.

        With a `control`, also the `lift` in worth over that arm, that as a share of the control's mean
        (`relative_lift`), its bounds `lift_lower` and `lift_upper`, and `prob_beats_control`.
        """
        import pandas as pd

        open_probability("interval", interval)
        with self._lock:
            running, row = self._situated(context)
            memory, index = running.memory, None if control is None else running.arms.index(control)
            current, counts = (
                running.posterior("summary", row),
                {"n": np.ceil(memory.seen - 1e-6).astype(int)},
            )
            if memory.discount is not None:
                counts["effective_n"] = memory.ledger.totals().count.copy()
        columns = posterior.Summary(current, ~memory.retired, self.minimize).columns(interval, index)
        retired = {"retired": memory.retired} if memory.retired.any() else {}
        return pd.DataFrame({**counts, **columns, **retired}, running.arms.as_index())

    def should_stop(self, max_loss: float, *, context: Any = None) -> bool:
        """Whether committing to the best arm now has an `expected_loss` of at most `max_loss` a round."""
        max_loss = positive_numbers("max_loss", max_loss, ndim=0, or_zero=True)
        with self._lock:
            running, row = self._situated(context)
            current, active = running.posterior("should_stop", row), ~running.memory.retired
            fit = running.memory.full_fit()
            if running.rests_on_contradicted_prior() or (fit is not None and not fit.health[0].chains_agree):
                return False
        summary = posterior.Summary(current, active, self.minimize)
        return bool(np.isfinite(summary.sd[active]).all() and summary.best_arm.loss[active].min() <= max_loss)

    def explain(self) -> str:
        """The engine and the reason for it, the prior or the sampler's health, and the policy."""
        with self._lock:
            running, health = self._running, None
            if (fit := running.memory.full_fit()) is not None:
                health = fit.health[0]
        no_model = "Without a model, the policy works from each arm's count, mean and variance."
        selection = running.reading.selection
        return explain(self.snapshot(), selection.reason if selection else no_model, health, running.reading)

    def plot(self, ax: "Axes | None" = None, *, context: Any = None) -> "Axes":
        """Each arm's posterior mean and 90% interval."""
        from probbandit import plots

        return plots.posteriors(self.summary(context=context), ax=ax)

    def to_arviz(self, log: Any = None, *, context: Any = None) -> "xarray.DataTree":
        """Posterior and prior draws of the model's sites and of each arm's `worth`, for ArviZ.

        Args:
            log: The rewards that the bandit has learnt from. It adds the observed data, their pointwise
                log likelihood and the posterior predictive.
            context: As for `read_log`.
        """
        from probbandit.bandit.export import export

        log = None if log is None else as_log(log, context, self.expected_features())
        with self._lock:
            running, memory = self._running, self._running.memory
            running.require_model("to_arviz")
            statistics, fit, seen = memory.sufficient(), memory.full_fit(), memory.seen
        return export(running.settings, running.reading, running.arms, statistics, fit, seen, log)

    def working_copy(self, contexts: Contexts | None, seed: int | None) -> Running:
        """For `evaluate`: working parts that share nothing with these, and suit the contexts if they can."""
        with self._lock:
            blueprint = replace(self._running.blueprint(), streams=Streams.seeded(seed))
            running = Running(blueprint, self._running.reading)
        return running if contexts is None else suited(running, contexts)

    def snapshot(self, contexts: Contexts | None = None) -> Snapshot:
        """A copy of the present state, from which `simulate` starts each run."""
        with self._lock:
            running = self._running
            if contexts is not None and running.features is not None:
                running = suited(running, contexts)
            memory = running.memory
            keeper = memory.sampled or memory.linear
            return Snapshot(
                self.policy,
                memory.engine if keeper is None else keeper.copy(),
                copy.deepcopy(memory.ledger.totals()),
                running.rewards,
                float(memory.n_rewards),
                running.active,
                memory.discount,
                bool(self.minimize),
                running.features,
            )
