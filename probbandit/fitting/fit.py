"""Priors from a log, by empirical Bayes, and from another model, by its moments."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit import models
from probbandit.arrays import Array, Numbers, double_on_cpu
from probbandit.checks import ModelError
from probbandit.engines.pseudo_observations import completed
from probbandit.families import Estimable, NormalGamma, Rewards
from probbandit.fitting.adapting import applied, for_arms, with_model
from probbandit.fitting.closed_form import ClosedForm, closed_form
from probbandit.fitting.conjugate import Problem, fit_conjugate
from probbandit.fitting.gaussian import GaussianEvidence
from probbandit.fitting.integrated import Evidence, fit_integrated
from probbandit.fitting.linear import LinearEvidence
from probbandit.fitting.meaning import prior_moments
from probbandit.fitting.params import Estimate, Params
from probbandit.fitting.prior import Prior, arms_of, is_plain, specimen, unwrapped
from probbandit.fitting.reading import encoded, read_for_model, sample_for
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import conjugate_terms, general_terms
from probbandit.fitting.units import Units, in_units
from probbandit.logs import Encoding, Log
from probbandit.logs.features import size_of
from probbandit.models.ready_made import ReadyMade
from probbandit.structure import (
    BoundModel,
    Model,
    NotConjugate,
    NotLatentGaussian,
    Trace,
    WithInputs,
    bind,
    compiled,
    implied_variance,
    known_noise,
    plain_likelihood,
    sketch,
    uncompiled,
)
from probbandit.structure.categories import axes_of_levels
from probbandit.structure.identity import Imprint

_MATCHED_CELLS = 3_000_000


def fit_prior(
    model: Model,
    log: object,
    *,
    method: str = "marginal",
    regularize: bool = True,
    arms: int | Iterable[Hashable] | None = None,
    context: object = None,
    arm_features: object = None,
) -> Prior:
    """Estimate a model's `numpyro.param` sites from logged rewards.

    This is empirical Bayes. The latents are integrated out: each arm's, and those that the arms of each
    experiment share. A ready-made model's params are the hyperparameters that it was not given.

    Parameters
    ----------
    model
        Any model with params.
    log
        A `Log`, or a source with the default column names. Two or more arms must have rewards.
    method
        `"marginal"` maximises the marginal likelihood. `"moments"` matches the data's moments, and needs a
        conjugate model with one prior for all arms.
    regularize
        Keep the fit away from zero spread between arms, where a bandit stops learning.
    arms
        The labels in the order of the model's values, if any of those differ by arm.
    context
        As for `read_log`.
    arm_features
        As for `Bandit`. The prior keeps them.

    Returns
    -------
    Prior
        The model with the estimates, and their standard errors. Give it to a `Bandit` as its model.

    Examples
    --------
    >>> import probbandit as pb
    >>> log = {"arm": list("abcd"), "successes": [4, 12, 21, 9], "trials": [100] * 4}
    >>> prior = pb.fit_prior(pb.models.beta_bernoulli(), log)
    >>> {name: round(value, 1) for name, value in prior.params.items()}
    {'alpha': 2.6, 'beta': 18.4}
    """
    if method not in ("marginal", "moments"):
        raise ValueError(f'method must be "marginal" or "moments", not {method!r}.')
    arms = list(arms) if isinstance(arms, Iterator) else arms
    if isinstance(declared := unwrapped(model)[0], ReadyMade) and declared.fitted_as is not declared:
        options: dict[str, Any] = {"arms": arms, "context": context, "arm_features": arm_features}
        simpler = with_model(model, declared.fitted_as) if isinstance(model, Prior) else declared.fitted_as
        return with_model(fit_prior(simpler, log, method=method, regularize=regularize, **options), declared)
    encoding, log = read_for_model(model, log, context, arms, arm_features)
    is_order_given = arms is not None or (isinstance(model, Prior) and model.arms is not None)
    sample = sample_for(model, encoding, log, arms)
    model = model if sample.arms is None else for_arms(model, sample.labels)
    encoding = encoding.with_arm_levels(sample.labels)
    with uncompiled():
        return _fit(model, encoding, sample, is_order_given, method, regularize)


def _fit(
    model: Model, encoding: Encoding, sample: Sample, is_order_given: bool, method: str, regularize: bool
) -> Prior:
    log, size = sample.log, (sample.n_arms, size_of(encoding.features))
    first = sketch(own := applied(model, encoding, sample.labels), *size)
    if not first.reference.params:
        raise ModelError(
            "The model has no numpyro.param sites, so there is nothing to fit. Declare hyperparameters as "
            "params or, for a ready-made model, leave them out."
        )
    if first.is_contextual and encoding.width is None:
        log.contexts.require_features()

    def at(values: Mapping[str, Numbers]) -> Model:
        return (
            replace(own, params={**own.params, **values})
            if isinstance(own, WithInputs)
            else Prior(own, values)
        )

    has_stand_ins = log.groups is not None
    log = _completed(log, first, lambda: sketch(at(Params(first.reference).nudged()), *size))
    _require_variation(sample := Sample(log, sample.order))
    log = sample.log = encoded(log, encoding)
    scales, axes = fit_scales(first.reference, log), axes_of_levels(first)
    kept = _to_keep(encoding, axes, sample.labels if _mixes_features(first) else None)
    fitted = partial(Prior, Prior(model, scales), encoding=kept, axes=axes)
    with double_on_cpu(), np.errstate(all="ignore"):
        params = Params(sketch(at(scales), *size).reference if scales else first.reference)
        if not params.start.size:
            return fitted({}, method="moments")
        bound = bind(at(scales | params.nudged()), *size).with_given(set(params.names))
        order = sample.labels if is_order_given else None
        if units := in_units(first, sample):
            parts = [
                (
                    part,
                    fit_prior(
                        part.model,
                        part.log,
                        method=method,
                        regularize=regularize,
                        arms=sample.order,
                    ),
                )
                for part in units.values()
                if part.params
            ]
            if parts:
                return fitted(
                    **_together(params, parts, len(units)),
                    arms=order if any(prior.arms for _, prior in parts) else None,
                )
        form = None if first.is_contextual else closed_form(bound, sample)
        if scales and not first.is_contextual and (method == "moments" or len(sample.sizes) == 1):
            return fitted(params.at(params.start), method="moments", n_arms=(form or bound).n_arms)
        estimate, approximation, n_arms = _estimate(bound, form, params, sample, method, regularize)
        lacks_constant = has_stand_ins and plain_likelihood(first) is dist.Poisson
        return fitted(
            params.at(estimate.point),
            errors=params.errors(estimate),
            log_evidence=None if np.isnan(estimate.log_evidence) or lacks_constant else estimate.log_evidence,
            method=estimate.method,
            approximation=approximation,
            arms=order if sample.used_positions else None,
            n_arms=n_arms,
        )


def _completed(log: Log, bound: BoundModel, nudged: Callable[[], BoundModel]) -> Log:
    """Means alone do not say what the noise is, so that must not be among the params."""
    of_mean = None
    if log.shape == "means":
        is_noise_fitted = not np.array_equal(known_noise(bound), known_noise(nudged()))  # type: ignore[arg-type]
        of_mean = None if is_noise_fitted else implied_variance(bound)
        log.with_variance(of_mean).check(Rewards.checked())
    return completed(log, None if log.groups is None else plain_likelihood(bound), of_mean)


def _to_keep(
    encoding: Encoding, axes: Mapping[str, list[str | None]], together: list[Hashable] | None
) -> Encoding:
    """What the fitted values rest on."""
    return replace(
        encoding,
        features=encoding.features and replace(encoding.features, is_fixed=True),
        levels={name: encoding.levels[name] for name in itertools.chain(*axes.values()) if name},
        arm_features=encoding.arm_features and replace(encoding.arm_features, together=together),
    )


def _mixes_features(bound: BoundModel) -> bool:
    """Whether half of the arms would have other priors without the rest, as under `price - price.mean()`."""
    model, half = bound.model, bound.n_arms // 2
    if not (isinstance(model, WithInputs) and model.arm_values):
        return False
    with suppress(ModelError):
        params = {**model.params, **Params(bound.reference).nudged()}
        some = replace(
            model, params=params, arm_values={name: own[:half] for name, own in model.arm_values.items()}
        )
        return (
            Imprint.of(sketch(some, half)).differing_site(sketch(replace(model, params=params), bound.n_arms))
            is not None
        )
    return False


def _together(params: Params, parts: list[tuple[Units, Prior]], n_outcomes: int) -> dict[str, Any]:
    """The arguments of a `Prior`, from the fits of the outcomes that have params."""
    evidence = [prior.log_evidence + part.constant for part, prior in parts if prior.log_evidence is not None]
    return {
        "params": params.at(params.start)
        | {name: prior.params[name] for part, prior in parts for name in part.params},
        "errors": {name: prior._errors[name] for part, prior in parts for name in part.params},
        "log_evidence": sum(evidence) if len(evidence) == n_outcomes else None,
        "method": max(prior.method for _, prior in parts),
        "approximation": next((prior.approximation for _, prior in parts if prior.approximation), None),
        "n_arms": max(prior.n_arms for _, prior in parts),
    }


def _estimate(
    bound: BoundModel, form: ClosedForm | None, params: Params, sample: Sample, method: str, regularize: bool
) -> tuple[Estimate, str | None, int]:
    """With how it was approximated, and a number of arms that suits the model."""
    if form is not None and not len(form.shared) and isinstance(form.example[1], Estimable):
        return fit_conjugate(Problem(form, params, sample), method, regularize), None, form.n_arms
    if method == "moments":
        raise ModelError(
            "The method of moments needs one conjugate prior for all arms, with no shared latents and no "
            'context. Use method="marginal".'
        )
    with compiled():
        # Later runs of the model are held against its reference, so XLA must have worked that out too.
        bound = sketch(bound.model, bound.n_arms, bound.n_features).with_given(bound.given_params)
        return _integrated(bound, form, params, sample, regularize)


def _integrated(
    bound: BoundModel, form: ClosedForm | None, params: Params, sample: Sample, regularize: bool
) -> tuple[Estimate, str | None, int]:
    is_one_experiment = len(sample.sizes) == 1
    if bound.is_contextual:
        with suppress(NotConjugate):
            linear = LinearEvidence(bound, params, sample)
            return fit_integrated(linear, params, regularize, is_one_experiment), None, linear.n_arms
    failure = None
    with suppress(NotLatentGaussian):
        if form is None:
            gaussian = GaussianEvidence(bound, params, sample)
            try:
                estimate = fit_integrated(gaussian, params, regularize, is_one_experiment)
            except ValueError as error:  # Quadrature may yet serve, as NUTS does for a bandit.
                failure = error
            else:
                estimate = replace(
                    estimate, log_evidence=estimate.log_evidence + gaussian.rest(estimate.point)
                )
                return estimate, gaussian.approximation, gaussian.n_arms
    try:
        terms = conjugate_terms(form, params, sample) if form else general_terms(bound, params, sample)
    except ModelError as error:
        raise failure or error from None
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
    stream of prior draws, so the result is repeatable. It describes rewards, not `"expected_reward"`.

    Parameters
    ----------
    model
        A model with values for its hyperparameters, and with no context or inputs.
    n_arms
        The number of arms. The prior has a value for each.

    Returns
    -------
    Prior
        On `pb.models.normal_gamma`.

    Examples
    --------
    >>> import probbandit as pb
    >>> prior = pb.match_moments(pb.models.beta_bernoulli(3, 7), 2)
    >>> prior.params["mu"].round(2)
    array([0.3, 0.3])
    """
    bound = bind(model if is_plain(model, n_arms) else specimen(model, n_arms, Encoding()), n_arms)
    bound.require_values()
    if bound.is_contextual or bound.encoding.inputs:
        raise ModelError(
            "An arm of a contextual model, or of one with inputs, has no one mean and variance to match."
        )

    n_draws = int(np.clip(_MATCHED_CELLS // n_arms, 100, 200_000))
    mean, variance = prior_moments(bound, n_draws)
    with np.errstate(all="ignore"):
        matched: list[Array] = [mean.mean(0), mean.var(0), variance.mean(0), variance.var(0)]
    if not (np.isfinite(np.asarray(matched)).all() and (matched[2] > 0).all()):
        raise ModelError(
            "Matching moments needs a finite mean and a positive, finite variance for every arm's "
            f"{type(bound.reference.reward).__name__} rewards, and this model does not give them."
        )
    values, labels = NormalGamma.with_moments(*matched).hyperparameters(), arms_of(model)
    params = {name: dict(zip(labels, own, strict=True)) if labels else own for name, own in values.items()}
    return Prior(models.normal_gamma(), params, method="matched moments", n_arms=n_arms)
