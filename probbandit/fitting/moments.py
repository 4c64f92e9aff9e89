"""The method of moments, for however the model parameterises its prior."""

import numpy as np

from probbandit.arrays import Array
from probbandit.fitting.problem import Problem


def fit_moments(problem: Problem, regularize: bool) -> Array:
    """The point whose prior is nearest to the family's moment estimate."""
    point = problem.start
    # The noise taken out of the arms' means may itself be a param, which the first pass settles.
    for _ in range(2):
        estimate = problem.family(point).moment_estimate(problem.statistics, regularize)
        point = _gauss_newton(problem, point, *problem.coordinates(estimate))
    return point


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
        coordinates, jacobian = map(np.asarray, problem.linearised(point))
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
