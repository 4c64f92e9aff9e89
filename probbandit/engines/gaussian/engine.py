"""When to refit, what to decide with in between, and when to hand over to NUTS."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.display import fitting_bar
from probbandit.engines.base import Engine, StatisticsEngine, Unsuitable
from probbandit.engines.gaussian.cells import Cells
from probbandit.engines.gaussian.check import (
    NEGLIGIBLE,
    REPORTING,
    corrected,
    divergence,
    most_divergence,
)
from probbandit.engines.gaussian.folding import folded
from probbandit.engines.gaussian.hyperparameters import Fit, Fitter, Peak, fewest_nodes, most_nodes
from probbandit.engines.gaussian.mixture import Mixture
from probbandit.engines.gaussian.posterior import (
    GaussianPosterior,
)
from probbandit.engines.gaussian.prepared import Prepared
from probbandit.engines.gaussian.report import Report
from probbandit.engines.mcmc import Fit as SamplerFit
from probbandit.engines.observations import Detail, KeptRows, Observations
from probbandit.engines.posterior import (
    LEAST_RETAINED,
    Posterior,
    RewardMoments,
    describe_model_worth,
)
from probbandit.engines.ranking import Ranking
from probbandit.logs import Rows
from probbandit.structure import BoundModel, NotLatentGaussian
from probbandit.structure.blocks import CrossesBlocks
from probbandit.structure.traced_row import is_gaussian

MOST_ROWS = 500_000
"""Distinct ones. Past this, or `ROWS_A_WEIGHT` for each weight if that is more, they are folded to half."""
ROWS_A_WEIGHT = 50
_FEWEST_BETWEEN_FITS = 16
_MOST_UNLEARNT = 256
"""Rewards a run. More than this between decisions go straight to a refit, unless that takes far longer."""
_MOST_RECENT = 4096
_MOST_DRIFT = 0.25
_FREE_REFITS, _FREE_ROWS = 20, 600_000
_MOST_POOR_RUNS = 0.05
_VALUES_IN_A_SIMULATION = 8_000_000

LiveRow = tuple[int, NumpyArray, float]
"""An arm, a row of [1, context, reward], and its count."""


@dataclass
class _Filter:
    """What decisions come from. It has a mixture, or else NUTS has them."""

    mixture: Mixture | None
    n_fitted: float
    patience: float
    """The rewards a run after which it is refitted."""
    most_drift: float
    """Likewise, in the terms of `Drift`."""
    n_learnt: float = 0
    """It changes in place, so this tells a copy of the engine that it has been left behind."""


@dataclass
class _Kept:
    detail: Any
    recent: list[LiveRow] = field(default_factory=list)
    """Those that the detail lacks."""


class GaussianEngine(StatisticsEngine):
    """Decisions come from a mixture of Gaussians, which each reward moves and their doubling refits."""

    name = "gaussian"
    most_useful_rows = _MOST_UNLEARNT
    can_be_pickled = False

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._model, self._intake = prepared, prepared.model, prepared.intake
        bound, self.needs_rows = self._model.bound, self._intake.needs_rows
        self.form, self.reason = f"{type(bound.reference.reward).__name__} rewards", prepared.describe()
        self.most_runs = max(
            _VALUES_IN_A_SIMULATION // (fewest_nodes(self._model) * self._model.n_values_of_run), 1
        )
        self._most_divergence = most_divergence(self._model)
        self._most_rows = max(MOST_ROWS, ROWS_A_WEIGHT * self._model.blocks.n_weights)
        super().__init__(bound.n_arms, self._intake.rewards)

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        return any(map(is_gaussian, bound.reference.latents.values()))

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        try:
            return cls(Prepared(bound, generator))
        except NotLatentGaussian as refusal:
            raise Unsuitable(cls.name, refusal.reason, refusal.is_limit) from None

    # Its rewards

    def restore(self, observations: Observations) -> None:
        super().restore(observations)
        self.name, self._kept = "gaussian", _Kept(observations.detail)
        self._filter: _Filter | None = None
        self._sampler: Engine | None = None
        self._unlearnt: list[LiveRow | Rows] = []
        self._n_learnt = self._n_new = 0.0
        """Rewards a run since the last fit: those that the mixture has, and all."""
        self._report: tuple[Report | Engine, float] | None = None
        """What reports come from, and the fit's divergence."""
        self._fit: tuple[Fit, NumpyArray] | None = None
        """With its divergence. Decisions and reports share it until the next reward."""
        self._peak: Peak | None = None
        """Of the hyperparameters in the last fit for decisions, which is where the next one starts."""
        self._refits_since = 0.0, 0
        """The rewards when they last doubled, and the refits since."""
        self._of_prior: tuple[NumpyArray, list[RewardMoments]] = np.zeros(2), []

    @property
    def rows(self) -> Rows:
        return self._intake.rows(self._current())

    def _current(self) -> Observations:
        if recent := self._kept.recent:
            arm, rows, _ = map(np.array, zip(*recent, strict=True))
            more = self.detail_of(Rows.unpacked(arm, rows[:, 1:] if rows.shape[1] > 2 else rows[:, 1], None))
            self._kept = _Kept(self._kept.detail.merged(more) if self._kept.detail else more)
        return replace(super()._current(), detail=self._kept.detail)

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:
        self._prepared.check_contexts(contexts, names)

    def observed(self, rows: Rows) -> tuple[Rows, NumpyArray]:
        by_arm = replace(rows, arm=rows.arm // self.n_runs)
        reward, allowed = self._intake.observed(by_arm)
        return replace(rows, reward=reward), allowed & self._prepared.allows(replace(by_arm, reward=reward))

    def detail_of(self, observed: Rows) -> Detail | None:
        return self._intake.detail_of(observed, self.n_arms * self.n_runs)

    def prepare(self, batch: Observations, observed: Rows | None = None) -> Self:
        other = self.holding(self._followed_by(batch))
        other._fold_if_full()
        other._of_prior, other._refits_since, other._peak = self._of_prior, self._refits_since, self._peak
        other._sampler = self._sampler and self._sampler.prepare(batch, observed)
        n_more = batch.seen.sum() / self.n_runs
        if other._sampler or (self._are_rounds(observed) and self._can_filter(n_more)):
            other._filter, other._n_learnt, other.name = self._filter, self._n_learnt, self.name
            other._n_new = self._n_new + n_more
            other._unlearnt = [] if other._sampler or observed is None else [*self._unlearnt, observed]
        return other

    def _are_rounds(self, rows: Rows | None) -> bool:
        """Whether an update can take them, which for many runs is one reward of each at a time."""
        if rows is None or self.n_runs == 1:
            return rows is not None
        return rows.count is None and not ((rows.arm - np.arange(len(rows.arm))) % self.n_runs).any()

    def _can_filter(self, n_more: float) -> bool:
        n_unlearnt = self._n_new - self._n_learnt + n_more
        return self._filter is not None and n_unlearnt <= max(_MOST_UNLEARNT, self._filter.n_fitted / 50)

    def prepare_one(self, arm: int, reward: float, context: NumpyArray | None, label: object) -> Any:
        if (
            self.discount is not None
            or self._sampler is not None
            or not self._prepared.takes_rewards_as_given
        ):
            return Engine.prepare_one(self, arm, reward, context, label)
        row = np.empty(self._model.width + 1)
        row[0], row[1:-1], row[-1] = 1.0, context, reward
        if not self._prepared.allows_one(arm, row):  # This finds what is wrong with it.
            return Engine.prepare_one(self, arm, reward, context, label)
        if len(self._kept.recent) >= _MOST_RECENT:
            self._fold_if_full()
        if len(self._unlearnt) >= _MOST_UNLEARNT and not self._can_filter(1):
            self._filter, self._unlearnt = None, []
        return super().prepare_one(arm, reward, None, label), (arm, row, 1.0), self._n_new + 1

    def commit(self, prepared: Any) -> None:
        if type(prepared) is not tuple:
            return Engine.commit(self, prepared)
        of_statistics, row, self._n_new = prepared
        super().commit(of_statistics)
        self._report = self._fit = None
        if self.needs_rows and not ((recent := self._kept.recent) and recent[-1] is row):
            recent.append(row)
        if self._filter is not None and not (self._unlearnt and self._unlearnt[-1] is row):
            self._unlearnt.append(row)
        return None

    def _fold_if_full(self) -> None:
        kept = self._current().detail
        if not isinstance(kept, KeptRows) or kept.most_rows <= self._most_rows or self.n_runs > 1:
            return
        # Folding goes by the fit's rows, and those of a window are not the ones that are kept.
        if self._intake.recasts_rows or (n_rows := len(kept.rows.arm)) <= self._most_rows:
            return
        if (found := self._checked_fit(False)) is None or found[1].max() > self._most_divergence:
            self._most_rows = 2 * n_rows  # Trying again would cost a fit each time.
            return
        with np.errstate(all="ignore"):
            rows = folded(
                kept.rows, found[0], self._most_rows // 2, np.random.default_rng([self.seed, n_rows])
            )
        self._kept, self._fit = _Kept(replace(kept.of(rows), is_folded=True)), None

    # Deciding

    @property
    def has_fit(self) -> bool:
        return self._filter is not None

    @np.errstate(all="ignore")
    def refresh(self) -> None:
        self._caught_up()
        if self._sampler is not None:
            self._sampler.refresh()

    @np.errstate(all="ignore")
    def quick_draw(self, context: NumpyArray | None, generator: np.random.Generator) -> NumpyArray | None:
        try:
            return None if (mixture := self._caught_up()) is None else mixture.draw_one(context, generator)
        except CrossesBlocks:
            return None

    @np.errstate(all="ignore")
    def ranking(self, context: NumpyArray | None) -> Ranking | None:
        try:
            return None if (mixture := self._caught_up()) is None else mixture.ranking(context)
        except CrossesBlocks:
            return None

    @np.errstate(all="ignore")
    def posterior(self, context: NumpyArray | None, n_decisions: int) -> Posterior:
        if (mixture := self._caught_up()) is not None:
            if not self._prepared.crosses_blocks(context):
                return GaussianPosterior(mixture, context, self._columns.count)
            assert self._filter is not None
            self._sampler, self._filter, self.name = (
                self._handed_over(),
                replace(self._filter, mixture=None),
                "mcmc",
            )
        assert self._sampler is not None
        sampler, before = self._sampler, (self._sampler.n_refits, self._sampler.n_poor_refits)
        found = sampler.posterior(context, n_decisions)
        self.n_refits += sampler.n_refits - before[0]
        self.n_poor_refits += sampler.n_poor_refits - before[1]
        return found

    def _caught_up(self) -> Mixture | None:
        now = self._filter
        if now is None or now.n_learnt != self._n_learnt or self._n_new > now.patience:
            return self._refit()
        if self._unlearnt and (mixture := now.mixture) is not None:
            # The mixture changes in place, so it is set aside until that is done.
            self._filter, unlearnt, self._unlearnt = None, self._unlearnt, []
            now.n_learnt = self._n_learnt = self._n_new
            try:
                for rows in unlearnt:
                    mixture.learn_one(*rows) if type(rows) is tuple else self._learn(mixture, rows)
            except CrossesBlocks:
                mixture.is_worn = True
            if mixture.is_worn or mixture.drift.most > now.most_drift:
                return self._refit()
            self._filter = now
        return now.mixture

    def _learn(self, mixture: Mixture, rows: Any) -> None:
        packed, arm = self._model.packed(rows), rows.arm // self.n_runs
        if self.n_runs > 1:
            for start in range(0, len(arm), self.n_runs):
                mixture.learn_round(arm[start : start + self.n_runs], packed[start : start + self.n_runs])
            return
        count = np.ones(len(arm)) if rows.count is None else rows.count
        for row in zip(arm.tolist(), np.insert(packed, 0, 1, axis=1), count.tolist(), strict=True):
            mixture.learn_one(*row)

    def _refit(self) -> Mixture | None:
        found = None if self._peak is None else self._new_fit(self._peak, is_for_report=False)
        if found is None or np.mean(found[1].max(axis=1) > self._most_divergence) > _MOST_POOR_RUNS:
            found = self._checked_fit(False)
        is_poor, n_fitted = np.ones(1, bool), self._current().seen.sum() / self.n_runs
        if found is not None and np.isfinite(found[0].log_weight).any(axis=1).all():
            is_poor = found[1].max(axis=1) > self._most_divergence
        # If many levels keep drifting, ever more is allowed, so that refits are a bounded share of the work.
        n_rows = 0 if found is None else found[0].cells.n_rows
        doubled_at, n_refits = self._refits_since if n_fitted < 2 * self._refits_since[0] else (n_fitted, 0)
        self._refits_since = doubled_at, n_refits + 1
        most_drift = _MOST_DRIFT * 1.5 ** np.clip(
            n_refits - _FREE_REFITS - _FREE_ROWS / (n_rows + 3000), 0, 100
        )
        patience = max(n_fitted, _FEWEST_BETWEEN_FITS)
        if found is None or is_poor.mean() > _MOST_POOR_RUNS:
            sampler, mixture = self._sampler or self._handed_over(), None
        else:
            mixture = Mixture.of(found[0])
            with suppress(CrossesBlocks):  # Its rows are tried with other arms and levels.
                mixture = mixture.thinned(found[0].cells.some_rows, np.random.default_rng(self.seed))
            sampler, self._peak = None, found[0].peak.as_start if self._model.n_hyperparameters else None
            patience = math.inf if self._prepared.is_exact else patience
            if self.discount:  # An update takes a new reward in, but cannot let old ones go.
                patience = min(patience, math.log(LEAST_RETAINED, self.discount))
            self.n_refits += self.n_runs
            self.n_poor_refits += int(is_poor.sum())
        self._filter, self._sampler, self._unlearnt, self._n_learnt, self._n_new = None, sampler, [], 0, 0
        self._filter, self.name = (
            _Filter(mixture, n_fitted, patience, most_drift),
            "gaussian" if mixture else "mcmc",
        )
        return mixture

    def _checked_fit(self, is_for_report: bool) -> tuple[Fit, NumpyArray] | None:
        """It depends on the rewards alone."""
        if self._fit is None or self._fit[0].log_weight.shape[1] != self._n_nodes(
            self._fit[0].cells, is_for_report
        ):
            self._fit = self._new_fit(self._prepared.start, is_for_report)
        return self._fit

    def _new_fit(self, start: Peak, is_for_report: bool) -> tuple[Fit, NumpyArray] | None:
        """With its divergence. There is none if the rewards' rows do not fall into the blocks."""
        try:
            cells = (
                self._fit[0].cells
                if self._fit
                else Cells(self._model, self._intake.rows_to_fit(self._current()), self.n_runs)
            )
        except CrossesBlocks:
            return None
        with fitting_bar(self.is_quiet) as bar:
            fit = Fitter(cells, tick=bar.update).fit(start, self._n_nodes(cells, is_for_report))
            return fit, divergence(fit, np.random.default_rng(self.seed))

    def _n_nodes(self, cells: Cells, is_for_report: bool) -> int:
        return most_nodes(cells) if is_for_report else fewest_nodes(self._model)

    def _handed_over(self) -> Engine:
        settings = {
            name: getattr(self, name) for name in ("n_runs", "is_quiet", "discount", "generator", "seed")
        }
        return self._prepared.sampler().holding(self.observations, **settings)

    # Reporting

    def _reported(self) -> Report | Engine:
        self._report = self._report or self._new_report()
        self.name = "mcmc" if self._sampler or isinstance(self._report[0], Engine) else "gaussian"
        return self._report[0]

    def _new_report(self) -> tuple[Report | Engine, float]:
        found, particles = self._checked_fit(True), None
        if found is None or not np.isfinite(gap := float(found[1].max())):
            return self._handed_over(), math.inf
        if gap > NEGLIGIBLE:
            with fitting_bar(self.is_quiet) as bar:
                particles = corrected(*found, np.random.default_rng(self.seed), bar.update)
        is_strict = self._prepared.suits_sampler and not self._model.bound.takes_only_times
        if particles is None and gap > (REPORTING if is_strict else self._most_divergence):
            return self._handed_over(), gap
        return Report(self._prepared, Mixture.of(found[0]), particles), gap

    def inspect(self, context: NumpyArray | None, n_draws: int = 0) -> Posterior:
        if isinstance(report := self._reported(), Engine):
            return report.inspect(context, n_draws)
        if self._prepared.crosses_blocks(context):
            return self._handed_over().inspect(context, n_draws)
        return report.posterior(context, self.statistics.count.copy())

    def fit(self) -> SamplerFit | None:
        return report.fit() if isinstance(report := self._reported(), Engine) else None

    def describe(self) -> list[str]:
        report = self._reported()
        assert self._report is not None
        gap, lines = self._report[1], [describe_model_worth(self._model.bound)]
        found = f"the Gaussian's divergence from the true density is {gap:.3f} a weight"
        found = found if gap < math.inf else "no Gaussian fit was found"
        deciding = "the fit" if gap <= self._most_divergence else "NUTS"
        reporting, lines = (
            ("NUTS", report.describe()) if isinstance(report, Engine) else (report.describe(), lines)
        )
        check = f"Check: {found}. Decisions come from {deciding}, and reports from {reporting}."
        if self._prepared.is_exact and gap <= NEGLIGIBLE:
            check = "Check: the rewards are Normal and the scales are known, so the fit is exact."
        if self._current().is_folded:
            lines.append(f"Memory: the rewards are folded into {len(self.rows.arm):,} weighted rows.")
        return [check, *lines]

    def outcome_moments(self, generator: np.random.Generator, of_prior: bool) -> list[RewardMoments]:
        bound = self._model.bound
        if not of_prior:
            if isinstance(report := self._reported(), Engine):
                return report.outcome_moments(generator, False)
            return report.outcome_moments(self.rows if bound.is_contextual else None, generator)
        # Sampling the rows sorts them all, so it waits until there are a good many more, or some far out.
        held = self._current()
        sizes = np.array([held.seen.sum(), held.statistics.m2.sum()])
        if not (sizes[0] > 500 and (sizes <= 1.5 * self._of_prior[0]).all()):
            prior, rows = (
                Report(self._prepared, self._prepared.prior),
                None if bound.has_one_prior_for_rows else self.rows,
            )
            try:
                self._of_prior = sizes, prior.outcome_moments(rows, generator)
            except CrossesBlocks:
                self._of_prior = sizes, self._handed_over().outcome_moments(generator, True)
        return self._of_prior[1]

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        if isinstance(report := self._reported(), Engine):
            return self._prepared.latents_of_sampler(report, n_draws, generator)
        return report.latent_draws(n_draws, generator)
