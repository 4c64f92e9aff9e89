"""Which model predicts a log best, by leave-one-out cross-validation."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.diagnostics.trial import Judged, Trial
from probbandit.fitting.prior import features_of
from probbandit.logs import Rows, as_log
from probbandit.structure import Model

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = 2048
_MOST_PAIRS = 10_000
_WORST_PARETO_K = 0.7
_NODES = 32


def compare_models(
    models: Mapping[str, Model],
    log: Any,
    *,
    arms: int | Iterable[Hashable] | None = None,
    context: Any = None,
    seed: int | None = 0,
) -> "pd.DataFrame":
    """Rank models by how well each predicts a reward from all the others. The best is first.

    The columns are `elpd`, the sum of those log probabilities over `n` rewards, and its `se`; `elpd_diff`
    from the best, and its paired `diff_se`; `p_loo`, the effective number of parameters; `high_k`, the
    rewards whose estimates have a Pareto k above 0.7; and `reliable`, which is false if there are any of
    those or MCMC was unhealthy. `arms`, `context` and `seed` are as for `check`.
    """
    import pandas as pd

    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict of names and models, with at least one.")
    arms = list(arms) if isinstance(arms, Iterable) else arms
    generator = np.random.default_rng(seed)
    features = next(filter(None, map(features_of, models.values())), None)
    judged = Judged(as_log(log, context, features), generator)
    rows = _distinct(judged.log.observations)
    if len(rows.arm) > _MOST_PAIRS:
        rows = _distinct(rows.at_most(_MOST_PAIRS, generator))
    scores = {}
    for name, model in models.items():
        try:
            scores[name] = _Score(Trial(model, judged, arms, generator), rows, len(judged.arms), generator)
        except ModelError as error:
            raise ModelError(f"For the model {name!r}: {error}") from error
    needs_mass = np.any([score.is_mass for score in scores.values()], axis=0)
    step = np.diff(np.unique(rows.reward)).min(initial=1.0)
    elpd = {name: score.elpd + score.to_mass(needs_mass, step) for name, score in scores.items()}
    count = np.asarray(rows.count)

    def total(pointwise: Array) -> tuple[Array, Array]:
        with np.errstate(invalid="ignore"):
            return count @ pointwise, (count @ (pointwise - count @ pointwise / count.sum()) ** 2) ** 0.5

    ranked, table = sorted(elpd, key=lambda name: -count @ elpd[name]), {}
    for name in ranked:
        score = scores[name]
        high_k = int(count @ ~(score.pareto_k <= _WORST_PARETO_K))
        totals = *total(elpd[name]), *total(elpd[name] - elpd[ranked[0]])
        table[name] = [
            *totals,
            count @ score.optimism,
            int(count.sum()),
            high_k,
            score.is_healthy and not high_k,
        ]
    columns = ["elpd", "se", "elpd_diff", "diff_se", "p_loo", "n", "high_k", "reliable"]
    return pd.DataFrame.from_dict(table, orient="index", columns=columns).rename_axis("model")


def _distinct(rows: Rows) -> Rows:
    """Equal rewards of one arm have equal scores, unless they have contexts."""
    if rows.context is not None:
        return replace(rows, count=np.ones(len(rows.arm)))
    rewards, kind = np.unique(rows.reward, return_inverse=True)
    pairs, row = np.unique(rows.arm * len(rewards) + kind, return_inverse=True)
    return Rows(pairs // len(rewards), rewards[pairs % len(rewards)], np.bincount(row, rows.count) * 1.0)


class _Score:
    """One model's leave-one-out log probability, or log density, of each row in the rewards' own units."""

    def __init__(self, trial: Trial, rows: Rows, n_arms: int, generator: np.random.Generator) -> None:
        from arviz_stats.base import array_stats

        prediction = trial.predict(np.ones(n_arms, bool), rows, _DRAWS)
        self._trial, self._rows, self._rewards = trial, rows, prediction.rewards
        self._index = prediction.index
        self.is_healthy = all(health.is_good for health in prediction.health)
        log_prob = self._log_prob(rows, self._index)
        log_weights, self.pareto_k = np.zeros_like(log_prob), np.zeros(len(log_prob))
        is_finite = np.isfinite(log_prob).all(axis=1)
        self.pareto_k[~is_finite] = np.inf
        with np.errstate(all="ignore"):
            if (varies := is_finite & (np.ptp(log_prob, axis=1) > 1e-9)).any():
                log_weights[varies], self.pareto_k[varies] = array_stats.psislw(log_prob[varies])
            self.elpd = logsumexp(log_prob + log_weights, axis=1) - logsumexp(log_weights, axis=1)
            self._fitted = logsumexp(log_prob, axis=1, b=1 / _DRAWS)
            self.optimism = self._fitted - self.elpd
        self.is_mass = np.full(len(rows.arm), self._rewards.is_discrete)
        if not self._rewards.is_discrete and (is_zero := trial.observed(rows) == 0).any():
            self.is_mass = is_zero & (self._rewards.sample(self._index[is_zero][:32], generator) == 0).any()

    def _log_prob(self, rows: Rows, index: Array) -> Array:
        """Rows by draws. A density of transformed rewards gains the log of the transform's slope."""
        observed = self._trial.observed(rows)
        log_prob = self._rewards.log_prob(index, observed)
        if self._trial.bound.observes_reward_itself:
            return log_prob
        if self._rewards.is_discrete:
            if len(_distinct(Rows(rows.arm, observed)).arm) < len(_distinct(Rows(rows.arm, rows.reward)).arm):
                raise ModelError("It observes different rewards as one, so it does not predict the rewards.")
            return log_prob
        nudge = 1e-7 * np.where(rows.reward == 0, 1, abs(rows.reward))
        slope = (self._trial.observed(Rows(rows.arm, rows.reward + nudge)) - observed) / nudge
        return log_prob + np.log(abs(slope))[:, None]

    def to_mass(self, wanted: Array, step: float) -> Array:
        """What turns a log density into the log probability of rounding to the reward, in the wanted rows."""
        change, at = np.zeros(len(wanted)), np.flatnonzero(wanted & ~self.is_mass)
        if not len(at):
            return change
        arm, reward = self._rows.arm[at], self._rows.reward[at]
        # Over a step that is small beside the rewards' spread, a density hardly changes.
        n_nodes = _NODES if step > 0.01 * self._rows.reward.std() else 2
        nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
        with np.errstate(all="ignore"):
            densities = [
                logsumexp(self._log_prob(Rows(arm, reward + node * step / 2), self._index[at]), axis=1)
                for node in nodes
            ]
            mass = logsumexp(np.fmax(densities, -np.inf), axis=0, b=weights[:, None] * step / (2 * _DRAWS))
        change[at] = np.minimum(mass, 0) - self._fitted[at]
        return change
