"""The method of moments, for however the model parameterises its prior."""

from functools import partial

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Estimable, Statistics
from probbandit.families.spread import typical_error
from probbandit.fitting.problem import Problem

_JACKKNIFE_GROUPS = 40


def fit_moments(problem: Problem, regularize: bool) -> Array:
    """The point whose prior is nearest to the family's moment estimate."""
    point = problem.start
    # The noise taken out of the arms' means may itself be a param, which the first pass settles.
    for _ in range(2):
        target = _target(problem, problem.family(point), problem.statistics, regularize)
        point = _gauss_newton(problem, point, *target)
    return point


def jackknife(problem: Problem, point: Array, regularize: bool) -> Array:
    """A root of the estimate's covariance, from leaving out each of some groups of arms in turn."""
    n_arms, family = len(problem.statistics.count), problem.family(point)
    n_groups = min(n_arms, _JACKKNIFE_GROUPS)
    if n_arms < 3:
        return np.zeros((len(point), 1))
    group = np.random.default_rng(0).permutation(n_arms) % n_groups
    targets, weights = zip(
        *(
            _target(
                problem,
                family,
                jax.tree.map(partial(np.multiply, group != out), problem.statistics),
                regularize,
            )
            for out in range(n_groups)
        ),
        strict=True,
    )
    jacobian = weights[0][:, None] * problem.linearised(point)[1]
    steps = natural_steps(jacobian)
    deviations = weights[0] * (targets - np.mean(targets, axis=0))
    return steps @ (jacobian @ steps).T @ deviations.T * (1 - 1 / n_groups) ** 0.5


def _target(
    problem: Problem, family: Estimable, statistics: Statistics, regularize: bool
) -> tuple[Array, Array]:
    estimate = family.moment_estimate(statistics, regularize)
    if problem.se is not None:
        estimate = estimate.with_noise(typical_error(problem.se))
    return problem.coordinates(estimate)


def natural_steps(jacobian: Array) -> Array:
    """Columns that each move the coordinates by 1, at right angles; params with no effect stay put."""
    scale = np.linalg.norm(jacobian, axis=0)
    scale[scale == 0] = np.inf
    _, strength, directions = np.linalg.svd(jacobian / scale, full_matrices=False)
    identified = strength > 1e-8 * strength[0]
    return (directions[identified] / strength[identified, None] / scale).T


def _gauss_newton(problem: Problem, point: Array, target: Array, weight: Array) -> Array:
    """Weighted least squares. Unlike a trust region, its steps do not depend on the params' units."""

    def linearised(point: Array) -> tuple[Array, Array]:
        coordinates, jacobian = problem.linearised(point)
        return weight * (target - coordinates), weight[:, None] * jacobian

    residual, jacobian = linearised(point)
    for _ in range(200):
        steps = natural_steps(jacobian)
        progress = (jacobian @ steps).T @ residual
        if np.linalg.norm(progress) < 1e-11:
            break
        for shrink in 0.5 ** np.arange(100):
            trial = point + shrink * steps @ progress
            trial_residual, trial_jacobian = linearised(trial)
            # Factored, so that a residual which no param can change does not swamp the gain.
            gain = (residual - trial_residual) @ (residual + trial_residual)
            if gain > 0 and np.isfinite(trial_jacobian).all():
                point, residual, jacobian = trial, trial_residual, trial_jacobian
                break
        else:
            break
    return point
