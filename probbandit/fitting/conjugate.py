"""Empirical Bayes for a conjugate family, by moments and by the maximum of the marginal likelihood."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy.optimize import minimize

from probbandit.arrays import Array, NumpyArray, map_leaves, namespace
from probbandit.checks import ModelError
from probbandit.families import Conjugacy, Estimable, Statistics
from probbandit.families.spread import total_variance, typical_error
from probbandit.fitting.closed_form import ClosedForm
from probbandit.fitting.params import Estimate, Params
from probbandit.fitting.sample import Sample
from probbandit.structure import Program, compiled

_TYPICAL_FIRST = 100.0
"""Where fixed hyperparameters keep some moments from matching, those of the typical arm come first."""
_JACKKNIFE_GROUPS = 40
_MOST_INTERPRETED = 1_000
"""Arms. With more, the likelihood is compiled, so that later fits of that size are quick."""
_REACH = 14.0
"""How far the search may go in the family's coordinates: a factor of a million."""
_TOLERANCES = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 500}
_ATTAINABLE_GAIN = 1e-3
"""A fit has converged when a Newton step would add less than this to the log likelihood."""


class Problem:
    """Make and use it with JAX's double precision on."""

    def __init__(self, form: ClosedForm, params: Params, sample: Sample) -> None:
        position = np.zeros(1, int) if form.position is None else form.position

        def family(point: Array) -> Conjugacy:
            return map_leaves(lambda leaf: leaf[..., position], form.prior_at(params.at(point)))

        self.program = Program.of(family, params.start)
        """Gives the prior of each of the log's arms, or one that they all share."""
        self.start, self.n_priors, self.se = params.start, len(position), sample.se
        self.statistics = sample.statistics(form.categories)
        self.unit = total_variance(self.statistics) ** 0.5
        example = form.example[1]
        self.has_one_prior = set(form.by_arm) <= example.of_likelihood
        self._base_measure = sample.log_base_measure(example)

    def family(self, point: NumpyArray) -> Estimable:
        found: Estimable = jax.tree.map(np.asarray, _linearised(self.program, point, self.unit)[0])
        return found if self.se is None else found.with_noise(self.se)

    def linearised(self, point: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """The prior's coordinates, and their Jacobian."""
        _, coordinates, jacobian = _linearised(self.program, point, self.unit)
        return np.asarray(coordinates), np.asarray(jacobian)

    def log_evidence(self, point: NumpyArray) -> float:
        return float(self.family(point).log_evidence(self.statistics).sum()) + self._base_measure

    def coordinates(self, family: Estimable) -> tuple[NumpyArray, NumpyArray]:
        """The family's coordinates as one vector, and how much each matters when matching moments."""
        sizes = [len(part) * self.n_priors for part in family.coordinates(self.unit)]
        return np.asarray(_vector(family, self.unit, self.n_priors)), np.repeat([_TYPICAL_FIRST, 1.0], sizes)


def _vector(family: Estimable, unit: float, n_priors: int) -> Array:
    typical, differences = family.coordinates(unit)
    xp = namespace(*typical, *differences)
    return xp.concatenate([xp.broadcast_to(part, (n_priors,)) for part in typical + differences])


@jax.jit
def _linearised(program: Program, point: Array, unit: float) -> tuple[Estimable, Array, Array]:
    def coordinates(point: Array) -> tuple[Array, tuple[Estimable, Array]]:
        family = program(point)
        vector = _vector(family, unit, jax.tree.leaves(family)[0].shape[-1])
        return vector, (family, vector)

    with jax.disable_jit():  # JAX's own functions are quicker to trace inline.
        jacobian, (family, vector) = jax.jacfwd(coordinates, has_aux=True)(point)
    return family, vector, jacobian


def fit_moments(problem: Problem, regularize: bool) -> NumpyArray:
    """The point whose prior is nearest to the family's moment estimate."""
    point = problem.start
    # The noise taken out of the arms' means may itself be a param, which the first pass settles.
    for _ in range(2):
        target = _target(problem, problem.family(point), problem.statistics, regularize)
        point = _gauss_newton(problem, point, *target)
    return point


def jackknife(problem: Problem, point: NumpyArray, regularize: bool) -> NumpyArray:
    """A root of the estimate's covariance, from leaving out each of some groups of arms in turn."""
    n_arms, family = len(problem.statistics.count), problem.family(point)
    n_groups = min(n_arms, _JACKKNIFE_GROUPS)
    if n_arms < 3:
        return np.zeros((len(point), 1))
    group = np.random.default_rng(0).permutation(n_arms) % n_groups
    rests = (map_leaves(partial(np.multiply, group != out), problem.statistics) for out in range(n_groups))
    targets, weights = zip(*(_target(problem, family, rest, regularize) for rest in rests), strict=True)
    jacobian = weights[0][:, None] * problem.linearised(point)[1]
    steps = natural_steps(jacobian)
    deviations = weights[0] * (targets - np.mean(targets, axis=0))
    return np.asarray(steps @ (jacobian @ steps).T @ deviations.T * (1 - 1 / n_groups) ** 0.5)


def _target(
    problem: Problem, family: Estimable, statistics: Statistics, regularize: bool
) -> tuple[NumpyArray, NumpyArray]:
    estimate = family.moment_estimate(statistics, regularize)
    if problem.se is not None:
        estimate = estimate.with_noise(np.asarray(typical_error(problem.se)))
    return problem.coordinates(estimate)


def natural_steps(jacobian: NumpyArray) -> NumpyArray:
    """Columns that each move the coordinates by 1, at right angles; params with no effect stay put."""
    scale = np.linalg.norm(jacobian, axis=0)
    scale[scale == 0] = np.inf
    _, strength, directions = np.linalg.svd(jacobian / scale, full_matrices=False)
    identified = strength > 1e-8 * strength[0]
    return np.transpose(directions[identified] / strength[identified, None] / scale)


def _gauss_newton(problem: Problem, point: NumpyArray, target: NumpyArray, weight: NumpyArray) -> NumpyArray:
    """Weighted least squares. Unlike a trust region, its steps do not depend on the params' units."""

    def linearised(point: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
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


def fit_marginal(problem: Problem, start: NumpyArray, regularize: bool) -> Estimate | None:
    """The maximum near `start`, or None if the search does not settle on one."""
    n_arms = len(problem.statistics.count)

    data = jax.device_put((problem.statistics, problem.se))
    # Searching in the family's coordinates makes the fit independent of units and of parameterisation.
    jacobian = problem.linearised(start)[1]
    steps = natural_steps(jacobian) * problem.n_priors**0.5

    def objective(offset: NumpyArray) -> tuple[float, NumpyArray]:
        with compiled() if n_arms > _MOST_INTERPRETED else nullcontext():
            both = np.asarray(_loss(problem.program, regularize, start + steps @ offset, *data))
        value, gradient = both[0], both[1:]
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return np.inf, np.zeros_like(offset)
        return float(value), gradient @ steps

    offset = np.zeros(steps.shape[1])
    if not offset.size:
        return Estimate(start, steps, problem.log_evidence(start))
    # A line search that meets an invalid value gives up, so later tries take shorter steps.
    for reach in (_REACH, 1.0, 0.3, 0.1, 0.1, _REACH):
        box = np.clip(offset[:, None] + [-reach, reach], -_REACH, _REACH)
        offset = minimize(objective, offset, jac=True, method="L-BFGS-B", bounds=box, options=_TOLERANCES).x
        # SciPy's own verdict is unreliable at these tolerances.
        gain, cov_factor = _newton_step(objective, offset)
        if n_arms * gain < _ATTAINABLE_GAIN:
            point = start + steps @ offset
            return Estimate(point, steps @ cov_factor / n_arms**0.5, problem.log_evidence(point))
    return None


@jax.jit(static_argnums=1)
def _loss(
    program: Program, regularize: bool, point: Array, statistics: Statistics, se: Array | None
) -> Array:
    """Its value, and then its gradient."""

    def loss(point: Array) -> Array:
        family: Estimable = program(point) if se is None else program(point).with_noise(se)
        penalty = family.log_penalty().mean() if regularize else 0.0
        return -(family.log_evidence(statistics).sum() + penalty) / len(statistics.count)

    with jax.disable_jit():
        value, gradient = jax.value_and_grad(loss)(point)
        return jnp.concatenate([value[None], gradient])


def _newton_step(
    objective: Callable[[NumpyArray], tuple[float, NumpyArray]], offset: NumpyArray
) -> tuple[float, NumpyArray]:
    """What one would gain, and a root of the inverse Hessian."""
    value, gradient = objective(offset)
    step = 1e-3
    moves = step * np.eye(len(offset))
    hessian = np.array([objective(offset + move)[1] - objective(offset - move)[1] for move in moves])
    curvature, directions = np.linalg.eigh((hessian + hessian.T) / (4 * step))
    slope = abs(gradient @ directions)
    # Along a flat direction, count what one unit of travel would gain.
    gain = (slope**2 / np.maximum(abs(curvature), slope + 1e-300)).sum()
    cov_factor = directions / np.maximum(abs(curvature), 1e-12) ** 0.5
    return float(gain) if np.isfinite(value) else np.inf, cov_factor


def fit_conjugate(problem: Problem, method: str, regularize: bool) -> Estimate:
    estimate = _estimate(problem, method, regularize)
    if problem.se is None:
        return estimate
    # The noise is set to that of a typical estimate, and has no error of its own.
    here = jax.tree.leaves(problem.family(estimate.point))
    moved = [jax.tree.leaves(problem.family(estimate.point + step)) for step in np.eye(len(estimate.point))]
    matters = np.array([not all(map(np.array_equal, here, there, strict=True)) for there in moved])
    return replace(estimate, cov_factor=estimate.cov_factor * matters[:, None])


def _estimate(problem: Problem, method: str, regularize: bool) -> Estimate:
    if method == "moments" and not problem.has_one_prior:
        raise ModelError('The method of moments needs one prior for all arms. Use method="marginal".')
    point = fit_moments(problem, regularize or method == "marginal")
    if method == "marginal":
        if (maximum := fit_marginal(problem, point, regularize)) is not None:
            return maximum
        if not (regularize and problem.has_one_prior):
            raise ValueError(_no_maximum(problem) + ' Try method="moments".' * problem.has_one_prior)
        warnings.warn(f"{_no_maximum(problem)} The prior was fitted by moments instead.", stacklevel=6)
    return Estimate(point, jackknife(problem, point, regularize), problem.log_evidence(point), "moments")


def _no_maximum(problem: Problem) -> str:
    statistics = problem.statistics
    # One duration of zero is enough to collapse an exponential model.
    telling = (statistics.count > 1) | (statistics.mean == 0)
    constant = np.count_nonzero(telling & (statistics.m2 <= (1e-9 * problem.unit) ** 2))
    if constant:
        return (
            f"The marginal likelihood has no usable maximum: {constant:,} of {len(statistics.count):,} "
            "arms have constant rewards, which a prior can explain ever better by collapsing."
        )
    return (
        "The search for the marginal likelihood's maximum did not converge. Check that each numpyro.param "
        "declares its constraint."
    )
