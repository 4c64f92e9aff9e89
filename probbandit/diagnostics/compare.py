"""Which model predicts a log best, by leave-one-out cross-validation."""

import functools
import operator
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.special import logsumexp
lazy import pandas as pd
lazy from arviz_stats.base import array_stats

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.diagnostics.trial import Judged, Trial
from probbandit.engines.observations import distinct
from probbandit.fitting.reading import declared_for, for_log, within_experiments
from probbandit.logs import Encoding, Log, Rows, as_log
from probbandit.structure import Model, for_outcome
from probbandit.structure.inputs import reads_arm_features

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
    arm_features: Any = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Rank models by how well each predicts a reward from all the others.

    This is leave-one-out cross-validation. A row's outcomes are predicted together.

    Parameters
    ----------
    models
        Models or fitted priors, by name. A ready-made one that lacks values is first fitted to the log.
    log
        A `Log` of any number of experiments, or a source with the default column names.
    arms
        The labels in the order of the model's values, if any of those differ by arm.
    context
        The log's features, as for `read_log`.
    arm_features
        A frame of the inputs that have a value for each arm, as for `Bandit`.
    seed
        The seed for the posterior draws, and for the sample of a large log.

    Returns
    -------
    pandas.DataFrame
        A row for each model, with the best first. `elpd` is the sum of the log probabilities of `n` rewards,
        and `se` its standard error. `elpd_diff` is the gap to the best model, and `diff_se` its paired error.
        `p_loo` is the effective number of parameters. `high_k` counts the rewards whose estimates have a
        Pareto k above 0.7, and `reliable` is false if there are any of those or MCMC was unhealthy.

    Examples
    --------
    >>> import probbandit as pb
    >>> log = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [30, 40]}
    >>> models = {"rare": pb.models.beta_bernoulli(1, 1000), "flat": pb.models.beta_bernoulli(1, 1)}
    >>> pb.compare_models(models, log).index.tolist()
    ['flat', 'rare']
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict of names and models, with at least one.")
    arms = list(arms) if isinstance(arms, Iterable) else arms
    generator = np.random.default_rng(seed)
    log, encodings = _read(models, log, context, arms, arm_features)
    judged = Judged(log, next(iter(encodings.values())).window, generator)
    if judged.left_out:
        warnings.warn(f"The comparison leaves out {judged.left_out}.", stacklevel=2)
    rows = _distinct(judged.log.observations)
    if len(rows.arm) > _MOST_PAIRS:
        rows = _distinct(rows.at_most(_MOST_PAIRS, generator))
    scores = {}
    for name, model in models.items():
        with _blamed_on(name):
            trial = Trial(model, encodings[name], judged, arms, generator)
            scores[name] = _Score(trial, trial.encoded(rows), len(judged.arms), generator)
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


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"For the model {name!r}: {error}") from error


def _read(
    models: Mapping[str, Model],
    source: Any,
    context: Any,
    arms: int | Iterable[Hashable] | None,
    arm_features: Any,
) -> tuple[Log, dict[str, Encoding]]:
    """One log with every model's columns, so that they are scored on the same rows."""
    declared, tables = {}, {}
    for name, model in models.items():
        tables[name] = (
            arm_features if arm_features is not None and reads_arm_features(model, arm_features) else None
        )
        with _blamed_on(name):
            declared[name] = declared_for(model, arms, tables[name])
    if len({frozenset(own.outcomes if len(own.outcomes) > 1 else ()) for own in declared.values()}) > 1:
        outcomes = "; ".join(f"{name!r} has {', '.join(own.outcomes)}" for name, own in declared.items())
        raise ModelError(f"Models can be compared only on the same outcomes, but {outcomes}.")
    if len({own.window for own in declared.values()}) > 1:
        raise ModelError(
            "Models can be compared only if they have the same window, since one with a window predicts when "
            "a conversion comes too."
        )
    log = as_log(source, context, functools.reduce(operator.or_, [own.wanted() for own in declared.values()]))
    log = within_experiments(log, [(models[name], own) for name, own in declared.items()], arms)
    return log, {name: for_log(models[name], own, log, arms) for name, own in declared.items()}


def _distinct(rows: Rows) -> Rows:
    """Equal rows have equal scores."""
    return Rows.unpacked(
        *distinct(rows.arm, rows.packed, np.ones(len(rows.arm)) if rows.count is None else rows.count)
    )


class _Score:
    """One model's leave-one-out log probability, or log density, of each row in the rewards' own units."""

    def __init__(self, trial: Trial, rows: Rows, n_arms: int, generator: np.random.Generator) -> None:
        if any(
            not for_outcome(trial.bound, name).observes_reward_itself
            for name in trial.bound.reference.outcomes
        ):
            raise ModelError(
                "It transforms an outcome before it observes it. Use a distribution such as LogNormal."
            )
        prediction = trial.predict(np.ones(n_arms, bool), rows, _DRAWS)
        self._trial, self._rows, self._rewards = trial, rows, prediction.rewards
        self._index, self._others = prediction.index, prediction.others
        self.is_healthy = all(health.is_good for health in prediction.health)
        log_prob = self._log_prob(rows, self._index)
        log_weights, self.pareto_k = np.zeros_like(log_prob), np.zeros(len(log_prob))
        is_finite = np.isfinite(np.asarray(log_prob)).all(axis=1)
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
        log_prob = self._rewards.log_prob(index, observed) + (
            0 if self._others is None else self._others[index]
        )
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
