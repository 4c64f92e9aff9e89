"""Empirical Bayes."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probbandit.checks import ModelError
from probbandit.families import Family
from probbandit.fitting.closed_form import closed_form
from probbandit.fitting.conjugate import fit_conjugate
from probbandit.fitting.evidence import Evidence
from probbandit.fitting.general_terms import general_terms
from probbandit.fitting.integrated import fit_integrated
from probbandit.fitting.params import Params
from probbandit.fitting.prior import Prior
from probbandit.fitting.problem import Problem
from probbandit.fitting.sample import Sample
from probbandit.fitting.scales import fit_scales
from probbandit.fitting.terms import conjugate_terms
from probbandit.logs import as_log
from probbandit.structure import Model, declare, sketch


def fit_prior(
    model: Model,
    log: Any,
    *,
    method: str = "marginal",
    regularize: bool = True,
    arms: int | Iterable[Hashable] | None = None,
) -> Prior:
    """Estimate a model's `numpyro.param` sites from logged rewards.

    The latents are integrated out: each arm's, and those that the arms of each experiment share.

    Args:
        model: Any model with params.
        log: A `Log`, or a source with the default column names.
        method: "marginal" maximises the marginal likelihood; "moments" matches the data's moments.
        regularize: Keep the fit away from zero spread between arms, where a bandit stops learning.
        arms: The labels in the order of the model's values, if any of those differ by arm.
    """
    if method not in ("marginal", "moments"):
        raise ValueError(f'method must be "marginal" or "moments", not {method!r}.')
    sample = Sample(as_log(log), arms)
    table = sketch(model, sample.n_arms).table
    if not table.params:
        raise ModelError(
            "The model has no numpyro.param sites, so there is nothing to fit. Declare hyperparameters as "
            "params or, for a ready-made model, leave them out."
        )
    _require_variation(sample)
    scales = fit_scales(table, sample.log)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        params = Params(sketch(Prior(model, scales), sample.n_arms).table if scales else table)
        declaration = declare(Prior(model, params.nudged()), sample.n_arms)
        form = closed_form(declaration, sample)
        if scales and (method == "moments" or len(sample.sizes) == 1):
            return Prior(
                model, params.at(params.start), method="moments", n_arms=(form or declaration).n_arms
            )
        approximation = None
        if form is not None and not len(form.shared) and isinstance(form.example()[1], Family):
            estimate, n_arms = fit_conjugate(Problem(form, params, sample), method, regularize), form.n_arms
        elif method == "moments":
            raise ModelError(
                "The method of moments needs one conjugate prior for all arms, with no shared latents. Use "
                'method="marginal".'
            )
        else:
            terms = (
                conjugate_terms(form, params, sample) if form else general_terms(declaration, params, sample)
            )
            evidence = Evidence(terms, sample.sizes)
            estimate = fit_integrated(evidence, params, regularize, len(sample.sizes) == 1)
            estimate = replace(estimate, log_evidence=estimate.log_evidence + terms.constant)
            approximation, n_arms = evidence.approximation, terms.n_arms
        return Prior(
            model,
            params.at(estimate.point),
            errors=params.errors(estimate),
            log_evidence=None if np.isnan(estimate.log_evidence) else estimate.log_evidence,
            method=estimate.method,
            approximation=approximation,
            arms=sample.arms.labels if sample.arms is not None and sample.used_positions else None,
            n_arms=n_arms,
        )


def _require_variation(sample: Sample) -> None:
    if len(sample) < 2:
        raise ValueError(
            f"A prior says how arms differ, so it needs two or more with rewards. The log has {len(sample)}."
        )
    statistics = sample.statistics()
    if not statistics.squares.any() and np.ptp(statistics.mean) == 0:
        raise ValueError(
            f"Every reward in the log is {statistics.mean[0]:g}, so there is no variation to fit."
        )
