"""The exact engine for linear regression."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, as_columns
from probbandit.checks import check_regression_size
from probbandit.engines.base import Engine, StatisticsEngine
from probbandit.engines.exact import ClosedForm, describe_worth
from probbandit.engines.observations import Observations
from probbandit.engines.posterior import RewardMoments, draws_for_moments
from probbandit.engines.ranking import Ranking, marginals_of, unless_common
from probbandit.families import Design, Linear, Statistics
from probbandit.logs import Rows
from probbandit.structure import AffineWorth, BoundModel, Trace, recognise_linear
from probbandit.variates import NumpyVariates

_STEEPEST_FALL = 1e10
"""Of a variance in one update, past which too few of its digits are left."""
_CELLS_IN_A_SIMULATION = 1_000_000


class LinearEngine(StatisticsEngine):
    """Each reward moves the posterior in O(d²), and now and then it is worked out afresh from the `Design`.

    So rounding errors never add up, and the mean cost stays O(d²).
    """

    name = "exact"
    needs_rows = True

    def __init__(self, prior: Linear, worth: AffineWorth, reason: str) -> None:
        self._prior, self._worth, self._worth_column = prior, worth, as_columns(worth)
        self._own_worth = unless_common(self._worth_column)
        n_arms, self._n_terms = np.shape(prior.mean)
        self.form, self.reason, self._patience = prior.name, reason, max(n_arms * max(self._n_terms, 32), 512)
        self.most_runs = max(_CELLS_IN_A_SIMULATION // prior.cov_factor.size, 1)
        super().__init__(n_arms)

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        return bound.is_contextual

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        _, prior, worth = recognise_linear(bound)
        return cls(prior, worth, f"The model is {prior.name}, with the latents {bound.describe_latents()}.")

    def for_arms(self, n_arms: int) -> Self:
        check_regression_size(n_arms, self._n_terms - 1)
        prior, worth = jax.tree.map(lambda leaf: leaf[:1].repeat(n_arms, axis=0), (self._prior, self._worth))
        return type(self)(prior, worth, self.reason)

    def restore(self, observations: Observations) -> None:
        super().restore(observations)
        self._recent: list[tuple[Any, NumpyArray]] = []
        """Cells, and rows of [1, features, reward], that the design lacks."""
        self._posterior: Linear | None = None

    def _current(self) -> Observations:
        return replace(super()._current(), detail=self._design())

    def detail_of(self, observed: Rows) -> Design:
        return self._no_design().added(observed.arm, observed.packed, observed.count)

    def prepare_one(self, arm: int, reward: float, context: NumpyArray | None, label: object) -> Any:
        if len(self._recent) >= self._patience:
            self._catch_up()
        row = np.empty(self._n_terms + 1)
        row[0], row[1:-1], row[-1] = 1.0, context, reward
        return super().prepare_one(arm, reward, None, label), arm, row

    def commit(self, prepared: Any) -> None:
        of_statistics, arm, row = prepared
        super().commit(of_statistics)
        if not (self._recent and self._recent[-1][1] is row):
            self._learn(arm, 0, row)

    def add(self, rows: Rows, where: Callable[[int], str]) -> None:
        if (
            self.discount is not None
            or len(rows.arm) > 16 * self.n_runs
            or len(self._recent) >= self._patience
        ):
            return super().add(rows, where)
        held, runs, terms = self.statistics, np.arange(self.n_runs), _as_terms(rows.packed)
        for start in range(0, len(terms), self.n_runs):
            arm = rows.arm[start : start + self.n_runs] // self.n_runs
            row = terms[start : start + self.n_runs]
            now = held.merged(Statistics.of_round(self.n_arms, arm, row[:, -1], None))
            held.count[:], held.mean[:], held.m2[:] = now.count, now.mean, now.m2
            self._learn(arm, runs, row)
        return None

    def posterior(self, context: NumpyArray | None, n_decisions: int) -> ClosedForm:
        if (posterior := self._posterior) is None:
            self._catch_up()
            prior: Linear = jax.tree.map(lambda leaf: leaf[:, None], self._prior)
            by_run = self._design().factor.reshape(self.n_arms, self.n_runs, self._n_terms + 1, -1)
            self._posterior = posterior = prior.updated(Design(by_run))
        return ClosedForm(posterior.at(_as_terms(context)), self._worth_column)

    def inspect(self, context: NumpyArray | None, n_draws: int = 0) -> ClosedForm:
        return ClosedForm(self._prior.updated(self._design()).at(_as_terms(context)[0]), self._worth)

    def ranking(self, context: NumpyArray | None) -> Ranking | None:
        return marginals_of(self.posterior(context, 0).family, self._own_worth)

    def describe(self) -> list[str]:
        return [describe_worth(self._worth)]

    def reward_moments(self, generator: np.random.Generator, of_prior: bool) -> RewardMoments:
        """Over the contexts that each arm has had."""
        design = self._design()
        known = self._prior if of_prior else self._prior.updated(design)
        # The factor's first row is the mean of the terms, and the others are their spread about it.
        terms = design.factor[..., :-1] / np.where(design.count > 0, design.factor[:, 0, 0], 1)[:, None, None]
        shape = self.n_arms, min(draws_for_moments(self.n_arms), 256)
        moments = RewardMoments.of(as_columns(known.at(terms[:, 0])), shape, generator)
        of_slopes = ((terms[:, 1:] @ known.cov_factor.mT) ** 2).sum(axis=(1, 2))[:, None]
        explained = (np.matvec(terms[:, 1:], known.mean) ** 2).sum(axis=1, keepdims=True)
        return RewardMoments(moments.mean, moments.variance * (1 + of_slopes) + explained, moments.variance)

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        return self._prior.draw_variates(self._design(), NumpyVariates(generator, (self.n_arms, n_draws)))

    def tracer(self, bound: BoundModel) -> Callable[[Mapping[str, Array]], Trace]:
        return recognise_linear(bound)[0].trace

    def _no_design(self) -> Design:
        return Design.empty(self.n_arms * self.n_runs, self._n_terms - 1)

    def _design(self) -> Design:
        design = self._observations.detail or self._no_design()
        assert isinstance(design, Design)
        if not self._recent:
            return design
        cells, rows = zip(*self._recent, strict=True)
        return design.added(np.ravel(cells), np.reshape(rows, (-1, self._n_terms + 1))[:, 1:])

    def _catch_up(self) -> None:
        """In one step, so that no row is ever both in the design and among the recent ones."""
        if self._recent:
            Engine.commit(self, self.holding(self.observations))

    def _learn(self, arm: Any, run: Any, row: NumpyArray) -> None:
        # The posterior changes in place, so it is set aside until that is done.
        posterior, self._posterior = self._posterior, None
        self._recent.append((arm * self.n_runs + run, row))
        if posterior is not None:
            fall = posterior.learn(arm, run, row[..., :-1], row.T[-1])
            self._posterior = posterior if (fall.max() if row.ndim > 1 else fall) < _STEEPEST_FALL else None


def _as_terms(context: NumpyArray | None) -> NumpyArray:
    assert context is not None
    terms = np.empty((*context.shape[:-1], context.shape[-1] + 1))
    terms[..., 0], terms[..., 1:] = 1.0, context
    return terms
