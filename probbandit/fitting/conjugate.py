"""Empirical Bayes in closed form."""

import warnings
from dataclasses import replace

import jax
import numpy as np

from probbandit.checks import ModelError
from probbandit.fitting.marginal import fit_marginal
from probbandit.fitting.moments import fit_moments, jackknife
from probbandit.fitting.params import Estimate
from probbandit.fitting.problem import Problem


def fit_conjugate(problem: Problem, method: str, regularize: bool) -> Estimate:
    estimate = _estimate(problem, method, regularize)
    if problem.se is None:
        return estimate
    # The noise is set to that of a typical estimate, and has no error of its own.
    here = jax.tree.leaves(problem.family(estimate.point))
    moved = [jax.tree.leaves(problem.family(estimate.point + step)) for step in np.eye(len(estimate.point))]
    matters = np.array([not all(map(np.array_equal, here, there)) for there in moved])
    return replace(estimate, root=estimate.root * matters[:, None])


def _estimate(problem: Problem, method: str, regularize: bool) -> Estimate:
    if method == "moments" and not problem.has_one_prior:
        raise ModelError('The method of moments needs one prior for all arms. Use method="marginal".')
    point = fit_moments(problem, regularize or method == "marginal")
    if method == "marginal":
        if (maximum := fit_marginal(problem, point, regularize)) is not None:
            return maximum
        if not (regularize and problem.has_one_prior):
            raise ValueError(_no_maximum(problem) + ' Try method="moments".' * problem.has_one_prior)
        warnings.warn(f"{_no_maximum(problem)} The prior was fitted by moments instead.", stacklevel=5)
    return Estimate(point, jackknife(problem, point, regularize), problem.log_evidence(point), "moments")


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
