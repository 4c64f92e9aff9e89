"""The Normal-Gamma prior that mimics another model."""

import numpy as np

from probbandit import models
from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.families import NormalGamma
from probbandit.fitting.prior import Prior, arms_of, prior_moments
from probbandit.structure import Model, bind

_CELLS = 3_000_000


def match_moments(model: Model, n_arms: int) -> Prior:
    """The Normal-Gamma prior under which each arm's mean and reward variance have the model's moments.

    This is how VarTS is run on rewards that are not Normal. The moments are estimated from a fixed
    stream of prior draws, so the result is repeatable. It describes rewards, not "expected_reward".
    """
    bound = bind(model, n_arms)
    bound.require_values()
    if bound.is_contextual:
        raise ModelError("An arm of a contextual model has no one mean and variance to match.")

    n_draws = int(np.clip(_CELLS // n_arms, 100, 200_000))
    mean, variance = prior_moments(bound, n_draws)
    with np.errstate(all="ignore"):
        matched: list[Array] = [mean.mean(0), mean.var(0), variance.mean(0), variance.var(0)]
    if not (np.isfinite(matched).all() and (matched[2] > 0).all()):
        raise ModelError(
            "Matching moments needs a finite mean and a positive, finite variance for every arm's "
            f"{type(bound.reference.reward).__name__} rewards, and this model does not give them."
        )
    values, labels = NormalGamma.with_moments(*matched).hyperparameters(), arms_of(model)
    return Prior(
        models.normal_gamma(),
        {name: dict(zip(labels, value, strict=True)) if labels else value for name, value in values.items()},
        method="matched moments",
        n_arms=n_arms,
    )
