"""Maximum marginal likelihood."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.families import Statistics
from probbandit.fitting.moments import natural_steps
from probbandit.fitting.params import Estimate
from probbandit.fitting.problem import Problem
from probbandit.structure import Program

_REACH = 14.0
"""How far the search may go in the family's coordinates: a factor of a million."""
_ATTAINABLE_GAIN = 1e-3
"""A fit has converged when a Newton step would add less than this to the log likelihood."""


def fit_marginal(problem: Problem, start: Array, regularize: bool) -> Estimate | None:
    """The maximum near `start`, or None if the search does not settle on one."""
    import scipy.optimize  # Slow to import, and a bandit needs none of it.

    n_arms = len(problem.statistics.count)

    data = jax.device_put((problem.statistics, problem.se))
    # Searching in the family's coordinates makes the fit independent of units and of parameterisation.
    jacobian = problem.linearised(start)[1]
    steps = natural_steps(jacobian) * problem.n_priors**0.5

    def objective(offset: Array) -> tuple[float, Array]:
        value, gradient = map(np.asarray, _loss(problem.program, regularize, start + steps @ offset, *data))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return np.inf, np.zeros_like(offset)
        return float(value), gradient @ steps

    offset = np.zeros(steps.shape[1])
    if not offset.size:
        return Estimate(start, steps, problem.log_evidence(start))
    # A line search that meets an invalid value gives up, so later tries take shorter steps.
    for reach in (_REACH, 1.0, 0.3, 0.1, 0.1, _REACH):
        box = np.clip(offset[:, None] + [-reach, reach], -_REACH, _REACH)
        options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 500}
        offset = scipy.optimize.minimize(
            objective, offset, jac=True, method="L-BFGS-B", bounds=box, options=options
        ).x
        # SciPy's own verdict is unreliable at these tolerances.
        gain, root = _newton_step(objective, offset)
        if n_arms * gain < _ATTAINABLE_GAIN:
            point = start + steps @ offset
            return Estimate(point, steps @ root / n_arms**0.5, problem.log_evidence(point))
    return None


@jax.jit(static_argnums=1)
@partial(jax.value_and_grad, argnums=2)
def _loss(
    program: Program, regularize: bool, point: Array, statistics: Statistics, se: Array | None
) -> Array:
    family = program(point) if se is None else program(point).with_noise(se)
    penalty = family.log_penalty().mean() if regularize else 0.0
    return -(family.log_evidence(statistics).sum() + penalty) / len(statistics.count)


def _newton_step(objective: Callable[[Array], tuple[float, Array]], offset: Array) -> tuple[float, Array]:
    """What one would gain, and a root of the inverse Hessian."""
    value, gradient = objective(offset)
    step = 1e-3
    hessian = np.array(
        [objective(offset + move)[1] - objective(offset - move)[1] for move in step * np.eye(len(offset))]
    )
    curvature, directions = np.linalg.eigh((hessian + hessian.T) / (4 * step))
    slope = abs(gradient @ directions)
    # Along a flat direction, count what one unit of travel would gain.
    gain = (slope**2 / np.maximum(abs(curvature), slope + 1e-300)).sum()
    return float(gain) if np.isfinite(value) else np.inf, directions / np.maximum(
        abs(curvature), 1e-12
    ) ** 0.5
