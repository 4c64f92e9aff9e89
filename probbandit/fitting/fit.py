"""Empirical Bayes."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np

from probbandit.checks import ModelError
from probbandit.fitting.marginal import fit_marginal
from probbandit.fitting.moments import fit_moments
from probbandit.fitting.prior import Prior
from probbandit.fitting.problem import Problem
from probbandit.fitting.scales import fit_scales
from probbandit.logs import Arms, as_log
from probbandit.structure import Model, declare


def fit_prior(
    model: Model,
    log: Any,
    *,
    method: str = "marginal",
    regularize: bool = True,
    arms: int | Iterable[Hashable] | None = None,
) -> Prior:
    """Estimate a model's `numpyro.param` sites from logged rewards.

    Args:
        model: A conjugate NumPyro model, or any ready-made one.
        log: A `Log`, or a source with the columns "arm" and "reward".
        method: "marginal" maximises the marginal likelihood; "moments" matches the data's moments.
        regularize: Keep the fit away from zero spread between arms, where a bandit stops learning.
        arms: The labels in the order of the model's values, if any of those differ by arm.
    """
    if method not in ("marginal", "moments"):
        raise ValueError(f'method must be "marginal" or "moments", not {method!r}.')
    log = as_log(log)
    given = None if arms is None else Arms(arms)
    n_arms = int(np.bincount(log.experiment).max(initial=1)) if given is None else len(given)
    declaration = declare(model, n_arms)
    if (scaled := fit_scales(declaration, log)) is not None:
        return scaled
    with jax.enable_x64(True):
        problem = Problem(declaration, log, given)
        # Known noise may differ by arm, since it is not part of the prior.
        shared_prior = set(problem.by_arm) <= {"reward_sd"}
        if method == "moments" and not shared_prior:
            raise ModelError('The method of moments needs one prior for all arms. Use method="marginal".')
        point = fit_moments(problem, regularize or method == "marginal")
        if method == "marginal":
            if (maximum := fit_marginal(problem, point, regularize)) is not None:
                point = maximum
            elif regularize and shared_prior:
                method = "moments"
                warnings.warn(
                    f"{_no_maximum(problem)} The prior was fitted by moments instead.", stacklevel=2
                )
            else:
                raise ValueError(_no_maximum(problem) + ' Try method="moments".' * shared_prior)
        labels = problem.arms.labels if problem.arms is not None and problem.by_arm else None
        return Prior(
            model, problem.params(point), log_evidence=problem.log_evidence(point), method=method, arms=labels
        )


def _no_maximum(problem: Problem) -> str:
    statistics = problem.statistics
    # One duration of zero is enough to collapse an exponential model.
    telling = (statistics.count > 1) | (statistics.mean == 0)
    constant = np.count_nonzero(telling & (statistics.squares <= (1e-9 * problem.unit) ** 2))
    if constant:
        return (
            f"The marginal likelihood has no usable maximum: {constant:,} of {len(statistics.count):,} "
            "arms have constant rewards, which a prior can explain ever better by collapsing."
        )
    return (
        "The search for the marginal likelihood's maximum did not converge. Check that each numpyro.param "
        "declares its constraint."
    )
