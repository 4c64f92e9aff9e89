"""All that a report says, taken from a bandit at one moment."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from probbandit import diagnostics
from probbandit.bandit import Bandit, State, model_tells_arms_apart, report
from probbandit.checks import positive_numbers
from probbandit.families.support import BINARY
from probbandit.logs import Log
from probbandit.report.averages import over_contexts
from probbandit.report.timeline import Timeline, read_with_times
from probbandit.report.wording import Units

INTERVAL = 0.9
_MOST_SHOWN = 10
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Results:
    table: pd.DataFrame
    """A row for each arm, by position: its `label`, whether it is `retired`, and the columns of `summary`.
    Averages over contexts have only `n`, `mean` and `weight`; and with no contexts to average, only `n`."""
    state: State
    """For its settings and its counts."""
    control: int | None
    context: Any
    max_loss: float | None
    timeline: Timeline | None
    n_logged: int | None
    is_trusted: bool
    findings: list[str]
    """The bandit's warnings, and then what `check` found."""
    unchecked: str
    """Why the log was not checked, if it was not."""

    @classmethod
    def of(
        cls,
        bandit: Bandit,
        source: Any,
        control: Hashable | None,
        context: Any,
        max_loss: float | None,
        check: bool,
    ) -> Self:
        if bandit.model is None:
            raise ValueError("A report needs a posterior, and this bandit was made without a model.")
        if max_loss is not None:
            max_loss = float(positive_numbers("max_loss", max_loss, ndim=0, or_zero=True))
        if control is None:
            control = next((arm for arm in bandit.arms if str(arm).casefold() == "control"), None)
        log = None if source is None else read_with_times(source, bandit._state.wanted())
        with bandit._lock:  # A copy would have to be fitted again.
            if context is not None or not bandit._state.settings.encoding.needs_context:
                table = bandit.summary(context=context, control=control, interval=INTERVAL)
            elif (averages := over_contexts(bandit._state.restarted(), log)) is not None:
                table = averages
            else:
                table = pd.DataFrame({"n": bandit._state.engine.observations.seen.astype(int)})
            doubts = report.reasons_for_distrust(bandit._state, ~bandit._state.retired)
            warnings = doubts or _lesser_warnings(bandit._state)
            state = bandit._state.restarted()
        labels = list(map(str, state.arms.labels))
        table = table.reset_index(drop=True).assign(label=labels, retired=state.retired)
        index = None if control is None else state.arms.index(control)
        timeline = None if log is None else Timeline.of_log(state, log)
        findings, unchecked = _checked(state, log, check)
        return cls(
            table,
            state,
            index,
            context,
            max_loss,
            timeline or Timeline.of_kept_rows(state),
            None if log is None else len(log),
            not doubts,
            list(dict.fromkeys(warnings + findings)),
            unchecked,
        )

    @property
    def is_averaged(self) -> bool:
        return "prob_best" not in self.table

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """Those in play before those that are retired, and the likeliest to be the best first."""
        keys = [name for name in ("prob_best", "weight", "mean", "n") if name in self.table]
        rising = [name == "mean" and self.state.settings.minimize for name in keys]
        # Below this, chances differ mostly by their error.
        table = self.table.round({"prob_best": 3})
        return self.table.loc[table.sort_values(["retired", *keys], ascending=[True, *rising]).index]

    @cached_property
    def shown(self) -> pd.DataFrame:
        """The first of those, and the control."""
        most = _MOST_SHOWN + 2 * (len(self.table) <= _MOST_SHOWN + 2)
        return self.ranked[(np.arange(len(self.table)) < most) | (self.ranked.index == self.control)]

    @cached_property
    def has_binary_rewards(self) -> bool:
        held = self.state.engine.observations.statistics
        looks_binary = held.m2.any() and np.allclose(held.m2, held.count * held.mean * (1 - held.mean))
        return self.state.rewards.support is BINARY or bool(looks_binary)

    @cached_property
    def units(self) -> Units:
        """Of expected rewards, with as many digits as are known."""
        shown = self.shown
        if self.is_averaged:
            return Units.resolving(shown.get("mean", []), self._are_rates, digits=3)
        return Units.resolving(shown["upper"] - shown["lower"], self._are_rates)

    @cached_property
    def relative_units(self) -> Units | None:
        """None without a control, or if its expected reward may be so near 0 that shares of it mislead."""
        if self.control is None or self.is_averaged:
            return None
        control = self.table.iloc[self.control]
        if not control["lower"] * control["upper"] > 0 or not control["n"]:
            return None
        return Units.resolving(self.shown["relative_lift_upper"] - self.shown["relative_lift_lower"], True)

    @property
    def negligible_loss(self) -> float:
        """By default a small share of the leader's expected reward, or of the rewards' spread if less."""
        if self.max_loss is not None:
            return self.max_loss
        held = self.state.engine.observations.statistics
        spread = (held.m2.sum() / max(held.count.sum(), 1)) ** 0.5
        return float(_NEGLIGIBLE * min(abs(self.ranked["mean"].iloc[0]), spread))

    @property
    def _are_rates(self) -> bool:
        """A custom model's worth may be something else, such as a rate times a price."""
        if not self.has_binary_rewards or "mean" not in self.table:
            return False
        table, held = self.table, self.state.engine.observations.statistics
        if getattr(self.state.settings.model, "is_ready_made", False) or not held.count.any():
            return bool(table["mean"].between(0, 1).all())
        low, high = table.get("lower", table["mean"]).min(), table.get("upper", table["mean"]).max()
        return bool(0.8 * low <= held.total.sum() / held.count.sum() <= 1.25 * high and high <= 1)


def _lesser_warnings(state: State) -> list[str]:
    """Those that would not keep the bandit from stopping."""
    fit = state.engine.fit()
    health = [] if fit is None else [each for each in fit.diagnostics if not each.is_good]
    found = [report.prior_conflict(state), *(f"MCMC is unhealthy ({own}). {own.advice()}" for own in health)]
    return list(filter(None, found))


def _checked(state: State, log: Log | None, check: bool) -> tuple[list[str], str]:
    """The findings, and the reason if there was no check."""
    settings = state.settings
    if log is None or not check:
        return [], "No log was given." if log is None else "That step was skipped."
    if settings.binarize is not None:
        return [], "The model sees the rewards only after they are rounded to 0 or 1."
    assert settings.model is not None
    features = settings.encoding.arm_features
    try:
        arms = state.arms.labels if model_tells_arms_apart(state) else None
        by_arm = features and pd.DataFrame(features.columns, pd.Index(features.labels, name="arm"))
        return diagnostics.check(settings.model, log, arms=arms, arm_features=by_arm).findings, ""
    except (TypeError, ValueError) as error:
        return [], f"The check could not run. {error}"
