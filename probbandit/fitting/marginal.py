"""Maximum marginal likelihood."""

from collections.abc import Callable

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Statistics
from probbandit.fitting.moments import natural_steps
from probbandit.fitting.problem import Problem

_REACH = 14.0
"""How far the search may go in the family's coordinates: a factor of a million."""
_ATTAINABLE_GAIN = 1e-3
"""A fit has converged when a Newton step would add less than this to the log likelihood."""


def fit_marginal(problem: Problem, start: Array, regularize: bool) -> Array | None:
    """The maximum near `start`, or None if the search does not settle on one."""
    import scipy.optimize  # Slow to import, and a bandit needs none of it.

    n_arms = len(problem.statistics.count)

    @jax.jit
    @jax.value_and_grad
    def loss(point: Array, statistics: Statistics) -> Array:
        family = problem.family(point)
        penalty = family.log_penalty().mean() if regularize else 0.0
        return -(family.log_evidence(statistics).sum() + penalty) / n_arms

    statistics = jax.device_put(problem.statistics)
    # Searching in the family's coordinates makes the fit independent of units and of parameterisation.
    jacobian = np.asarray(problem.linearised(start)[1])
    steps = natural_steps(jacobian) * problem.n_priors**0.5

    def objective(offset: Array) -> tuple[float, Array]:
        value, gradient = map(np.asarray, loss(start + steps @ offset, statistics))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return np.inf, np.zeros_like(offset)
        return float(value), gradient @ steps

    offset = np.zeros(steps.shape[1])
    if not offset.size:
        return start
    # A line search that meets an invalid value gives up, so later tries take shorter steps.
    for reach in (_REACH, 1.0, 0.3, 0.1, 0.1, _REACH):
        box = np.clip(offset[:, None] + [-reach, reach], -_REACH, _REACH)
        options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 500}
        offset = scipy.optimize.minimize(
            objective, offset, jac=True, method="L-BFGS-B", bounds=box, options=options
        ).x
        # SciPy's own verdict is unreliable at these tolerances.
        if n_arms * _newton_gain(objective, offset) < _ATTAINABLE_GAIN:
            return start + steps @ offset
    return None


def _newton_gain(objective: Callable[[Array], tuple[float, Array]], offset: Array) -> float:
    value, gradient = objective(offset)
    step = 1e-3
    hessian = np.array(
        [objective(offset + move)[1] - objective(offset - move)[1] for move in step * np.eye(len(offset))]
    )
    curvature, directions = np.linalg.eigh((hessian + hessian.T) / (4 * step))
    slope = abs(gradient @ directions)
    # Along a flat direction, count what one unit of travel would gain.
    gain = (slope**2 / np.maximum(abs(curvature), slope + 1e-300)).sum()
    return float(gain) if np.isfinite(value) else np.inf
