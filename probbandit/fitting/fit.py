"""Priors from a log, by empirical Bayes, and from another model, by its moments."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from probbandit import models
from probbandit.arrays import Array, Numbers
from probbandit.checks import ModelError
from probbandit.families import Estimable, NormalGamma, Rewards
from probbandit.fitting.closed_form import ClosedForm, closed_form
from probbandit.fitting.conjugate import Problem, fit_conjugate
from probbandit.fitting.integrated import Evidence, fit_integrated
from probbandit.fitting.linear import LinearEvidence
from probbandit.fitting.params import Estimate, Params
from probbandit.fitting.prior import Prior, arms_of, features_of, for_arms, prior_moments
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import conjugate_terms, general_terms
from probbandit.logs import Log, as_log
from probbandit.logs.features import size_of
from probbandit.structure import (
    BoundModel,
    Model,
    NotConjugate,
    Trace,
    bind,
    implied_variance,
    known_noise,
    sketch,
)

_MATCHED_CELLS = 3_000_000


def fit_prior(
    model: Model,
    log: object,
    *,
    method: str = "marginal",
    regularize: bool = True,
    arms: int | Iterable[Hashable] | None = None,
    context: object = None,
) -> Prior:
    """Estimate a model's `numpyro.param` sites from logged rewards.

    The latents are integrated out: each arm's, and those that the arms of each experiment share.

    Args:
        model: Any model with params.
        log: A `Log`, or a source with the default column names.
        method: "marginal" maximises the marginal likelihood; "moments" matches the data's moments.
        regularize: Keep the fit away from zero spread between arms, where a bandit stops learning.
        arms: The labels in the order of the model's values, if any of those differ by arm.
        context: As for `read_log`.
    """
    if method not in ("marginal", "moments"):
        raise ValueError(f'method must be "marginal" or "moments", not {method!r}.')
    known = features_of(model)
    log = as_log(log, context, known)
    is_order_given = arms is not None or (isinstance(model, Prior) and model.arms is not None)
    sample, features = Sample(log, arms_of(model) if arms is None else arms), log.features
    model = model if sample.arms is None else for_arms(model, sample.arms.labels)
    first = sketch(model, sample.n_arms, size_of(features))
    if not first.reference.params:
        raise ModelError(
            "The model has no numpyro.param sites, so there is nothing to fit. Declare hyperparameters as "
            "params or, for a ready-made model, leave them out."
        )
    if not first.is_contextual:
        features = None
    elif log.contexts.names and known and known.names not in (None, log.contexts.names):
        raise ValueError(f"The prior's features are {known.public}. Read the log with those, in that order.")
    if log.shape == "means":
        nudged = sketch(Prior(model, Params(first.reference).nudged()), sample.n_arms)
        is_noise_fitted = not np.array_equal(known_noise(first), known_noise(nudged))  # type: ignore[arg-type]
        log = sample.log = log.with_variance(None if is_noise_fitted else implied_variance(first))
        log.check(Rewards.checked())
    _require_variation(sample)
    scales, size = fit_scales(first.reference, log), (sample.n_arms, first.n_features)
    fitted = partial(Prior, Prior(model, scales), features=features.public if features else None)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        params = Params(sketch(fitted({}), *size).reference if scales else first.reference)
        if not params.start.size:
            return fitted({}, method="moments")
        bound = bind(fitted(params.nudged()), *size).with_given(set(params.names))
        form = None if first.is_contextual else closed_form(bound, sample)
        if scales and not first.is_contextual and (method == "moments" or len(sample.sizes) == 1):
            return fitted(params.at(params.start), method="moments", n_arms=(form or bound).n_arms)
        estimate, approximation, n_arms = _estimate(bound, form, params, sample, method, regularize)
        return fitted(
            params.at(estimate.point),
            errors=params.errors(estimate),
            log_evidence=None if np.isnan(estimate.log_evidence) else estimate.log_evidence,
            method=estimate.method,
            approximation=approximation,
            arms=sample.arms.labels if sample.arms and sample.used_positions and is_order_given else None,
            n_arms=n_arms,
        )


def _estimate(
    bound: BoundModel, form: ClosedForm | None, params: Params, sample: Sample, method: str, regularize: bool
) -> tuple[Estimate, str | None, int]:
    """With how it was approximated, and a number of arms that suits the model."""
    if form is not None and not len(form.shared) and isinstance(form.example()[1], Estimable):
        return fit_conjugate(Problem(form, params, sample), method, regularize), None, form.n_arms
    if method == "moments":
        raise ModelError(
            "The method of moments needs one conjugate prior for all arms, with no shared latents and no "
            'context. Use method="marginal".'
        )
    is_one_experiment = len(sample.sizes) == 1
    if bound.is_contextual:
        with suppress(NotConjugate):
            linear = LinearEvidence(bound, params, sample)
            return fit_integrated(linear, params, regularize, is_one_experiment), None, linear.n_arms
    terms = conjugate_terms(form, params, sample) if form else general_terms(bound, params, sample)
    evidence = Evidence(terms, sample.sizes)
    estimate = fit_integrated(evidence, params, regularize, is_one_experiment)
    estimate = replace(estimate, log_evidence=estimate.log_evidence + terms.constant)
    return estimate, evidence.approximation, terms.n_arms


def _require_variation(sample: Sample) -> None:
    if len(sample) < 2:
        raise ValueError(
            f"A prior says how arms differ, so it needs two or more with rewards. The log has {len(sample)}."
        )
    statistics = sample.statistics()
    if not statistics.m2.any() and np.ptp(statistics.mean) == 0:
        raise ValueError(
            f"Every reward in the log is {statistics.mean[0]:g}, so there is no variation to fit."
        )


def fit_scales(reference: Trace, log: Log) -> dict[str, Numbers]:
    """A value for each param that has its own rule."""
    values = {name: param.estimate(log) for name, param in reference.params.items() if param.estimate}
    for name, value in values.items():
        if not np.all(reference.params[name].constraint(value)):
            raise ValueError(
                f"The log does not determine {name}, which comes out as {np.min(value):g}. Give it a value."
            )
    return values


def match_moments(model: Model, n_arms: int) -> Prior:
    """The Normal-Gamma prior under which each arm's mean and reward variance have the model's moments.

    This is how VarTS is run on rewards that are not Normal. The moments are estimated from a fixed
    stream of prior draws, so the result is repeatable. It describes rewards, not "expected_reward".
    """
    bound = bind(model, n_arms)
    bound.require_values()
    if bound.is_contextual:
        raise ModelError("An arm of a contextual model has no one mean and variance to match.")

    n_draws = int(np.clip(_MATCHED_CELLS // n_arms, 100, 200_000))
    mean, variance = prior_moments(bound, n_draws)
    with np.errstate(all="ignore"):
        matched: list[Array] = [mean.mean(0), mean.var(0), variance.mean(0), variance.var(0)]
    if not (np.isfinite(matched).all() and (matched[2] > 0).all()):
        raise ModelError(
            "Matching moments needs a finite mean and a positive, finite variance for every arm's "
            f"{type(bound.reference.reward).__name__} rewards, and this model does not give them."
        )
    values, labels = NormalGamma.with_moments(*matched).hyperparameters(), arms_of(model)
    params = {name: dict(zip(labels, own, strict=True)) if labels else own for name, own in values.items()}
    return Prior(models.normal_gamma(), params, method="matched moments", n_arms=n_arms)
