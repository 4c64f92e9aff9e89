"""What a prior says, in the user's terms."""

from typing import Any

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.fitting.closed_form import closed_form
from probbandit.fitting.evidence import Evidence
from probbandit.fitting.general_terms import general_terms
from probbandit.fitting.params import Params
from probbandit.fitting.sample import Sample
from probbandit.fitting.terms import conjugate_terms
from probbandit.posterior.tails import sample_moments
from probbandit.structure import Declaration, Model, NotConjugate, declare, map_prior, recognise

_CELLS = 400_000


def meaning(model: Model, n_arms: int) -> dict[str, float]:
    """Exact for a conjugate prior, and otherwise from a fixed stream of draws."""
    declaration = declare(model, n_arms)
    with np.errstate(all="ignore"):
        try:
            prior = recognise(declaration).prior
        except NotConjugate:
            typical, spread, noise, between = _from_draws(declaration)
            worth = noise / spread
        else:
            mean, sd = prior.moments()
            typical, noise, worth, between = mean.mean(), prior.noise().mean(), prior.weight.mean(), None
            spread = (sd**2).mean() + (mean.var() if np.isfinite(typical) else 0)
    found = {"typical reward": typical, "spread between arms": spread**0.5}
    if between is not None:
        found["spread between experiments"] = between**0.5
    return {
        name: float(value)
        for name, value in {**found, "noise of a reward": noise**0.5, "worth in rewards": worth}.items()
    }


def _from_draws(declaration: Declaration) -> tuple[Any, ...]:
    """The typical reward, and the variances between arms, of the noise and between experiments."""
    n_arms, generator = declaration.n_arms, np.random.default_rng(0)
    mean, variance = map_prior(
        declaration, lambda run: run.moments(declaration.values), max(_CELLS // n_arms, 200), generator
    )
    level, within = mean.mean(axis=1), mean.var(axis=1, ddof=1) if n_arms > 1 else np.zeros(len(mean))
    (typical, spread, noise), (level_sd, _, _) = sample_moments(
        np.column_stack([level, within, variance.mean(axis=1)])
    )
    between = max(level_sd**2 - spread / n_arms, 0) if declaration.shared_latents() else None
    return typical, spread, noise, between


def posterior_means(model: Model, sample: Sample) -> Array:
    """Of each arm's mean reward, given its experiment's rewards."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        declaration = declare(model, sample.n_arms)
        params, form = Params(declaration.table), closed_form(declaration, sample)
        terms = conjugate_terms(form, params, sample) if form else general_terms(declaration, params, sample)
        return Evidence(terms, sample.sizes).arm_means(params.start)
