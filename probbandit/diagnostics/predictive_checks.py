"""Does this model suit this log?"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.arrays import NumpyArray, grouping_order
from probbandit.diagnostics.advice import Advice, is_revenue
from probbandit.diagnostics.replicates import Replicates, of_whole_log
from probbandit.diagnostics.result import Check, Comparison, sampler_verdict
from probbandit.diagnostics.traffic import traffic_verdicts
from probbandit.diagnostics.trial import Judged, Prediction, Trial
from probbandit.engines.mcmc import SamplerDiagnostics
from probbandit.families import Statistics
from probbandit.fitting.reading import read_for_model
from probbandit.logs import Kind, Rows
from probbandit.logs.features import size_of
from probbandit.structure import Model

_REPLICATES = 512
_MOST_ROWS = 10_000
_FEWEST_HELD_OUT = 2
_LEAST_SHARE_OF_SPREAD = 0.1
"""Of that between the arms' means, by which one must be misjudged for it to matter."""


def check(
    model: Model,
    log: Any,
    *,
    arms: int | Iterable[Hashable] | None = None,
    context: Any = None,
    arm_features: Any = None,
    seed: int | None = 0,
) -> Check:
    """Check whether a model suits a log.

    It compares the log with logs that the model would give, before and after it learns from this one. It also
    looks for drift and, if the log has propensities, for rows that were lost.

    Parameters
    ----------
    model
        Any model, or a fitted `Prior`. A ready-made one that lacks values is first fitted to the log.
    log
        A `Log` of any number of experiments, or a source with the default column names.
    arms
        The labels in the order of the model's values, if any of those differ by arm.
    context
        The log's features, as for `read_log`.
    arm_features
        A frame of the inputs that have a value for each arm, as for `Bandit`.
    seed
        The seed for the replicates, and for the sample of a large log.

    Returns
    -------
    Check
        Whether the model `passed`, and any `findings` in words.

    Examples
    --------
    >>> import probbandit as pb
    >>> log = {"arm": ["red", "blue"], "trials": [100, 100], "successes": [30, 40]}
    >>> pb.check(pb.models.beta_bernoulli(4, 6), log).passed
    True
    >>> pb.check(pb.models.beta_bernoulli(1, 1000), log).passed  # This prior expects rates near 0.1%.
    False
    """
    generator = np.random.default_rng(seed)
    arms = list(arms) if isinstance(arms, Iterator) else arms
    encoding, log = read_for_model(model, log, context, arms, arm_features)
    judged = Judged(log, encoding.window, generator)
    trial, log = Trial(model, encoding, judged, arms, generator), judged.log
    has_rows = log.shape != "summaries" or (trial.bound.is_contextual and log.groups is None)
    every_row = trial.encoded(log.observations) if has_rows else Rows(np.zeros(0, int), np.zeros(0))
    comparisons, health, advice = list[Comparison](), list[SamplerDiagnostics](), {}
    for name in encoding.outcomes:
        own, outcome = trial.for_outcome(name), name * (len(encoding.outcomes) > 1)
        own.bound.require_replicable("check")
        if len((rows := own.of_outcome(name, every_row)).arm) or not has_rows:
            found = _compared(own, judged, rows, health if not comparisons else [], generator)
            comparisons += [replace(each, outcome=outcome) for each in found]
            advice[outcome] = Advice.of(
                own, rows.reward if log.has_rewards else np.zeros(0), log.se is not None
            )
    how = ", with its missing values fitted," * trial.was_fitted
    verdicts = traffic_verdicts(judged, trial.encoding, trial.rewards)
    verdicts |= {"sampler health": sampler_verdict(health)} if health else {}
    return Check(f"{trial.name}{how} on {judged}", comparisons, verdicts, advice)


def _compared(
    trial: Trial,
    judged: Judged,
    every_row: Rows,
    health: list[SamplerDiagnostics],
    generator: np.random.Generator,
) -> list[Comparison]:
    """For one outcome. It adds to `health`."""
    bound, log, encoding = trial.bound, judged.log, trial.encoding
    rows = every_row.at_most(_MOST_ROWS, generator)
    rows = rows.take(grouping_order(rows.arm))
    n_rewards = len(every_row.arm) if every_row.count is None else round(every_row.count.sum())
    sample = f" in a random {len(rows.arm):,} of the rewards" * (len(rows.arm) < n_rewards)
    # Residuals are taken about a line in the numbers, which codes, outcomes and delays are not.
    is_number = [each.kind is Kind.NUMBER and not each.window for each in encoding.columns] + [True] * (
        size_of(encoding.features) or 0
    )

    def as_observed(rows: Rows) -> Rows:
        numbers = rows.context[:, is_number] if rows.context is not None and any(is_number) else None
        return Rows(rows.arm, trial.observed(rows), rows.count, numbers)

    observed, every_row, whole = as_observed(rows), as_observed(every_row), log.statistics
    groups = trial.encoded(log.groups.means) if log.groups and bound.is_contextual else None
    if groups is None and (not bound.observes_reward_itself or encoding.columns):
        whole = Statistics.of_rows(len(log.labels), every_row.arm, every_row.reward, count=every_row.count)

    def predicted(known: NumpyArray) -> Prediction:
        prediction = trial.predict(known, groups or rows, _REPLICATES)
        health.extend(prediction.health)
        return prediction.for_groups(groups, len(log.labels)) if groups else prediction

    def replicated(prediction: Prediction) -> Replicates:
        return Replicates.of(
            prediction,
            observed,
            len(log.labels),
            None if bound.is_contextual and not groups else whole,
            generator,
        )

    def compared(stage: str, replicates: Replicates) -> list[Comparison]:
        statistics, found = replicates.statistics(), []
        if is_revenue(bound):  # It claims nothing of the amounts' shape.
            statistics.pop("tail", None)
        unit = float(statistics.get("spread between arms", [0.0])[0])
        for name, columns in statistics.items():
            is_whole = name in exact or (
                name in ("mean", "spread between arms") and replicates.has_whole_means
            )
            columns = np.append(exact.get(name, columns[0]), columns[1:])
            # Each arm's posterior follows its own rewards, so only the prior can be wrong about how arms
            # differ.
            if (stage, name) != ("posterior", "spread between arms"):
                found.append(Comparison(stage, name, columns, unit, sample=sample * (not is_whole)))
        return found

    everyone = np.ones(len(log.labels), bool)
    with np.errstate(all="ignore"):
        exact = (
            of_whole_log(every_row, whole)
            if sample and (every_row.context is None or every_row.count is None)
            else {}
        )
        fitted = replicated(prediction := predicted(everyone))
        comparisons = compared("posterior", fitted)
        # A model that says what transformed rewards are worth is held to the rewards' own means.
        is_undone = not bound.observes_reward_itself and bound.reference.expected_reward is not None
        if is_undone and (inverse := trial.inverse_transform(rows)):
            fitted = Replicates.of(prediction, rows, len(log.labels), None, generator, inverse)
        comparisons.insert(0, _arm_means(fitted, judged, sample))
        if trial.can_draw_prior:
            unseen, held_out = replicated(predicted(~everyone)), everyone
            comparisons += compared("prior", unseen)
            distances = unseen.distances()
            furthest = judged.describe(int(distances[:, 0].argmax()))
            scope = sample * (not unseen.has_whole_means)
            comparisons.append(
                Comparison("prior", "conflict", distances.max(axis=0), arm=furthest, sample=scope)
            )
        if trial.shares_latents or not trial.can_draw_prior:
            held_out = np.arange(len(everyone)) % 2 == 1
            if held_out.sum() < _FEWEST_HELD_OUT:
                return comparisons
            unseen = replicated(predicted(~held_out))
        if (held_out & unseen.has_mean).sum() >= _FEWEST_HELD_OUT:
            scope = sample * (not unseen.has_whole_means)
            comparisons.append(Comparison("held-out", "coverage", unseen.coverage(held_out), sample=scope))
    return comparisons


def _arm_means(fitted: Replicates, judged: Judged, sample: str) -> Comparison:
    """The arm whose raw mean is furthest from its fitted one, if that could change the ranking."""
    raw, sample = fitted.arm_means[:, 0], sample * (not fitted.has_whole_means)
    low, middle, high = np.quantile(fitted.arm_means[:, 1:], [0.05, 0.5, 0.95], axis=1)
    distances = fitted.distances(fitted.raw_errors())
    distances *= abs(fitted.arm_means - middle[:, None]) > _LEAST_SHARE_OF_SPREAD * np.nanstd(raw)
    arm = int(distances[:, 0].argmax())
    detail = (
        f"The rewards of {judged.describe(arm)} average {raw[arm]:,.4g}{sample}, where the fitted model "
        f"expects {low[arm]:,.4g} to {high[arm]:,.4g}."
    )
    return Comparison(
        "posterior", "arm mean", distances.max(axis=0), 0.0, judged.describe(arm), sample, detail
    )
