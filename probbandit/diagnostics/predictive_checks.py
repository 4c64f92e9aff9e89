"""Does this model suit this log?"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from probbandit.arrays import Array, grouping_order
from probbandit.diagnostics.findings import Comparison
from probbandit.diagnostics.replicates import Replicates
from probbandit.diagnostics.result import Check
from probbandit.diagnostics.trial import Judged, Trial
from probbandit.fitting.prior import features_of, name_of
from probbandit.logs import Rows, as_log
from probbandit.structure import Model

_REPLICATES = 512
_MOST_ROWS = 10_000
_FEWEST_HELD_OUT = 2


def check(
    model: Model,
    log: Any,
    *,
    arms: int | Iterable[Hashable] | None = None,
    context: Any = None,
    seed: int | None = 0,
) -> Check:
    """Compare a log with logs that the model would give, before and after it learns from this one.

    Args:
        model: Any model, or a fitted `Prior`. A ready-made one that lacks values is first fitted to the log.
        log: A `Log` of any number of experiments, or a source with the default column names.
        arms: The labels in the order of the model's values, if any of those differ by arm.
        context: As for `read_log`.
        seed: For the replicates, and for the sample of a large log.
    """
    generator = np.random.default_rng(seed)
    judged = Judged(as_log(log, context, features_of(model)), generator)
    trial, log = Trial(model, judged, arms, generator), judged.log
    rows = Rows(np.zeros(0, int), np.zeros(0))
    if log.shape != "summaries":
        rows = log.observations.at_most(_MOST_ROWS, generator)
    rows, health, declaration = rows.take(grouping_order(rows.arm)), [], trial.declaration
    observed = Rows(rows.arm, trial.observed(rows), None, rows.context if declaration.is_contextual else None)
    whole = log.statistics if declaration.observes_reward_itself() and not declaration.is_contextual else None

    def replicated(known: Array) -> Replicates:
        prediction = trial.predict(known, rows, _REPLICATES)
        health.extend(prediction.health)
        return Replicates.of(prediction, observed, len(log.labels), whole, generator)

    everyone = np.ones(len(log.labels), bool)
    with np.errstate(all="ignore"):
        statistics = replicated(everyone).statistics()
        # Each arm's posterior follows its own rewards, so only the prior can be wrong about how arms differ.
        unit = statistics.pop("spread between arms", [0.0])[0]
        comparisons = [Comparison("posterior", *item, unit) for item in statistics.items()]
        if trial.can_draw_prior:
            unseen, held_out = replicated(~everyone), everyone
            comparisons += [Comparison("prior", *item, unit) for item in unseen.statistics().items()]
            distances = unseen.distances()
            furthest = judged.describe(int(distances[:, 0].argmax()))
            comparisons.append(Comparison("prior", "conflict", distances.max(axis=0), arm=furthest))
        if trial.shares_latents or not trial.can_draw_prior:
            held_out = np.arange(len(everyone)) % 2 == 1
            unseen = replicated(~held_out)
        if (held_out & unseen.has_mean).sum() >= _FEWEST_HELD_OUT:
            comparisons.append(Comparison("held-out", "coverage", unseen.coverage(held_out)))
    fitted = ", with its missing values fitted," * trial.was_fitted
    return Check(f"{name_of(model)}{fitted} on {judged}", comparisons, health)
