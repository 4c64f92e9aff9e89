"""A model whose inputs only say how much each row counts, as one plain model and log for each outcome."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln

from probbandit.arrays import Array, NumpyArray
from probbandit.engines.pseudo_observations import BY_LIKELIHOOD
from probbandit.families import Rewards, Statistics
from probbandit.fitting.sample import Sample
from probbandit.logs import Log, Rows
from probbandit.logs.log import with_rows
from probbandit.structure import BoundModel, Model, NotConjugate, Trace, leaves_of
from probbandit.structure.jaxprs import Jaxpr
from probbandit.structure.outcomes import Part, recognise_part, refusal_of_row, separate_outcomes


@dataclass(frozen=True)
class Units:
    model: Model
    log: Log
    """Of single trials, or units of exposure."""
    params: set[str]
    """Those that are this outcome's own."""
    constant: float
    """What the rows' log likelihood has besides that of their units."""


def in_units(bound: BoundModel, sample: Sample) -> dict[str, Units] | None:
    """By outcome; or None if the outcomes share anything, or if inputs do more."""
    if not bound.encoding.columns or bound.encoding.features:
        return None
    try:
        parts = [replace(part, has_worth=False) for part in separate_outcomes(bound)]
        for part in parts:
            if type(part.bound.reference.reward) is dist.Poisson:
                recognise_part(part)
    except NotConjugate:
        return None

    def weights(part: Part, trace: Trace) -> object:
        return trace.reward_scale, trace.reward if part.is_count else None

    def density(part: Part, trace: Trace) -> object:
        return trace.reward, [trace.latents[name].distribution for name in part.latents]

    own = [_params_reaching(part.bound, partial(density, part)) for part in parts]
    if sum(map(len, own)) > len(set().union(*own)) or not all(
        part.bound.observes_reward_itself and not _params_reaching(part.bound, partial(weights, part))
        for part in parts
    ):
        return None
    return {
        part.name: Units(part.plain(), *_of_log(part, bound, sample, params))
        for part, params in zip(parts, own, strict=True)
    }


def _params_reaching(bound: BoundModel, part: Callable[[Trace], object]) -> set[str]:
    """Whatever the latents are."""
    known = bound.with_given([*bound.reference.latents, *bound.reference.params])
    reached = Jaxpr.of(lambda point: leaves_of(part(known.trace(point))), known.point).inputs_of()
    return set(itertools.compress(sorted(known.point), reached)).intersection(bound.reference.params)


def _of_log(part: Part, bound: BoundModel, sample: Sample, params: set[str]) -> tuple[Log, set[str], float]:
    log, kind = sample.log, type(part.bound.reference.reward)
    position = np.zeros(len(log.labels), int) if sample.arms is None else sample.arms.positions(log)
    rows = replace(log.rows, arm=position[log.rows.arm])
    units, allowed = part.in_units(rows, Rewards.checked(values=part.bound.values))
    if not allowed.all():
        where = log.describer(log.rows)(at := int(allowed.argmin()))
        raise refusal_of_row(bound, rows.take(slice(at, at + 1)), where) or Rewards.checked().refusal(
            rows.reward.item(at), where
        )
    units, constant = replace(units, arm=log.rows.arm), 0.0
    if part.is_count:
        has_events = units.reward > 0
        events, count = (
            bound.encoding.values_of(part.name, rows)[has_events],
            np.asarray(units.count)[has_events],
        )
        exposure = events / units.reward[has_events]
        ways = (
            events * np.log(exposure)
            if kind is dist.Poisson
            else _log_factorial(exposure) - _log_factorial(exposure - events)
        )
        _, reward, count_of = BY_LIKELIHOOD[dist.Poisson][0](
            Statistics.of_rows(len(log.labels), units.arm, units.reward, count=units.count)
        )
        units = Rows(
            np.arange(len(log.labels)).repeat(2), np.ravel(reward).astype(float), np.ravel(count_of).round(9)
        )
        constant = float(
            count / exposure @ (ways - _log_factorial(events))
            + np.ravel(count_of) @ _log_factorial(units.reward)
        )
    units = units.take(np.asarray(units.count) > 0)
    statistics = Statistics.of_rows(len(log.labels), units.arm, units.reward, count=units.count)
    return (
        replace(with_rows(log, units), statistics=statistics, inputs=(), shape="weighted", decisions=None),
        params,
        constant,
    )


def _log_factorial(number: Array) -> NumpyArray:
    return np.asarray(gammaln(number + 1))
