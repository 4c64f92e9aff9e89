"""The exact engine for linear regression."""

from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, as_columns, differs_by_arm, record
from probbandit.checks import check_regression_size
from probbandit.engines.base import RewardMoments, draws_for_moments
from probbandit.engines.exact import ExactPosterior
from probbandit.families import Design, Linear, Statistics
from probbandit.structure import AffineWorth

_STEEPEST_FALL = 1e10
"""Of a variance in one update, past which too few of its digits are left."""


@record
class Regression:
    """What a `LinearEngine` is made from."""

    prior: Linear
    worth: AffineWorth

    name = "exact"

    def tells_arms_apart(self) -> bool:
        return differs_by_arm((jax.tree.map(np.transpose, self.prior), self.worth))

    def for_arms(self, n_arms: int) -> Self:
        """This many like the first."""
        check_regression_size(n_arms, self.prior.mean.shape[1] - 1)
        return jax.tree.map(lambda leaf: leaf[:1].repeat(n_arms, axis=0), self)  # type: ignore[no-any-return]


class LinearEngine:
    """Each reward moves the posterior in O(d²), and now and then it is worked out afresh from the `Design`.

    So rounding errors never add up, and the mean cost stays O(d²). Cells and runs are as in `SampledEngine`,
    and a row is [features, reward].
    """

    name = "exact"

    def __init__(self, source: Regression, design: Design, discount: float | None, n_runs: int = 1) -> None:
        self.source, self._design, self._discount, self._n_runs = source, design, discount, n_runs
        self._prior: Linear = jax.tree.map(lambda leaf: leaf[:, None], source.prior)
        self._worth = as_columns(source.worth)
        n_arms, size = source.prior.mean.shape
        self._patience = max(n_arms * max(size, 32), 512)
        self._recent: list[tuple[Any, Array]] = []
        self._posterior: Linear | None = None

    def add(self, cell: Array, rows: Array) -> None:
        """Take rewards that arrive together, in whole rounds of one for each run."""
        if self._discount is not None or len(cell) > 16 * self._n_runs:
            self.add_many((cell, rows, np.ones(len(cell))))
            return
        rows = _as_terms(rows)
        if self._n_runs == 1:
            for at, arm in enumerate(cell.tolist()):
                self._learn(arm, 0, rows[at])
        else:
            for at in range(0, len(cell), self._n_runs):
                arm, run = np.divmod(cell[at : at + self._n_runs], self._n_runs)
                self._learn(arm, run, rows[at : at + self._n_runs])

    def add_one(self, arm: int, context: Array, reward: float) -> None:
        row = np.empty(context.size + 2)
        row[0], row[1:-1], row[-1] = 1.0, context, reward
        if self._discount is None:
            self._learn(arm, 0, row)
        else:
            self.add(np.array([arm]), row[None, 1:])

    def add_many(self, batch: tuple[Array, Array, Array]) -> None:
        past = self.held()
        if self._discount is not None:
            past = past.discounted(self._discount ** (batch[2].sum() / self._n_runs))
        self._design, self._recent, self._posterior = past.added(*batch), [], None

    def held(self) -> Design:
        if not self._recent:
            return self._design
        cells, rows = zip(*self._recent, strict=True)
        return self._design.added(np.ravel(cells), np.reshape(rows, (-1, rows[0].shape[-1]))[:, 1:])

    def posterior(self, statistics: Statistics, context: Array) -> ExactPosterior:
        """Its columns are the contexts: one for each run or, if there is one run, any number."""
        if self._posterior is None:
            self._design, self._recent = self.held(), []
            self._posterior = self._given(self._design)
        return ExactPosterior(self._posterior.at(_as_terms(context)), self._worth)

    def inspect(self, context: Array) -> ExactPosterior:
        """At one context, without columns. It depends on the rewards alone, and changes nothing."""
        posterior = self.source.prior.updated(self.held())
        return ExactPosterior(posterior.at(_as_terms(context[0])), self.source.worth)

    def reward_moments(
        self, statistics: Statistics, of_prior: bool, generator: np.random.Generator
    ) -> RewardMoments:
        """Over the contexts that each arm has had."""
        design = self.held()
        known = self.source.prior if of_prior else self.source.prior.updated(design)
        # The factor's first row is the mean of the terms, and the others are their spread about it.
        terms = design.factor[..., :-1] / np.where(design.count > 0, design.factor[:, 0, 0], 1)[:, None, None]
        shape = len(terms), min(draws_for_moments(len(terms)), 256)
        moments = RewardMoments.of(as_columns(known.at(terms[:, 0])), shape, generator)
        of_slopes = ((terms[:, 1:] @ known.cov_factor.mT) ** 2).sum(axis=(1, 2))[:, None]
        explained = (np.matvec(terms[:, 1:], known.mean) ** 2).sum(axis=1, keepdims=True)
        return RewardMoments(moments.mean, moments.variance * (1 + of_slopes) + explained, moments.variance)

    def tells_arms_apart(self) -> bool:
        return self.source.tells_arms_apart()

    def copy(self) -> Self:
        return type(self)(self.source, self.held(), self._discount)

    def for_runs(self, n_runs: int, generator: np.random.Generator) -> Self:
        design = Design(self.held().factor.repeat(n_runs, axis=0))
        return type(self)(self.source, design, self._discount, n_runs)

    def _given(self, design: Design) -> Linear:
        return self._prior.updated(Design(design.factor.reshape(-1, self._n_runs, *design.factor.shape[1:])))

    def _learn(self, arm: Array, run: Array, row: Array) -> None:
        """The row has a 1 in front."""
        self._recent.append((arm * self._n_runs + run, row))
        if self._posterior is not None:
            fall = self._posterior.learn(arm, run, row[..., :-1], row.T[-1])
            if not (fall if self._n_runs == 1 else fall.max()) < _STEEPEST_FALL:
                self._posterior = None
        if len(self._recent) >= self._patience:
            self._design, self._recent, self._posterior = self.held(), [], None


def _as_terms(context: Array) -> Array:
    terms = np.empty((*context.shape[:-1], context.shape[-1] + 1))
    terms[..., 0], terms[..., 1:] = 1.0, context
    return terms
