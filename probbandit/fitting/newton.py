"""Newton's method on many small problems at once, from gradients alone.

Steps are measured by the curvature, so they do not depend on units.
"""

from collections.abc import Callable

import numpy as np

from probbandit.arrays import NumpyArray

type Objective = Callable[[NumpyArray, NumpyArray], tuple[NumpyArray, NumpyArray]]
"""From problems' indices, which may repeat, and a point for each, to values and gradients."""

_LONGEST_STEP = 3.0
"""In a coordinate that is the log or logit of a bounded value."""
_WIDEST = 10.0
"""The deviation that such a coordinate is given where the objective is flat."""
_PATIENCE = 10


def fit_gaussians(
    objective: Objective, point: NumpyArray, cov_factor: NumpyArray, bounded: NumpyArray
) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """Normals that fit log densities one deviation out, and so are not misled by skew or by a kink.

    It gives each one's centre, a root of its covariance, and whether it was found.
    """
    walk = _Walk(objective, point, cov_factor, bounded)
    found, tries = np.zeros(len(point), bool), np.zeros(len(point))
    active = np.flatnonzero(walk.is_finite)
    for _ in range(60):
        if not len(active):
            break
        around, curvature = probe(objective, active, walk.point[active], walk.cov_factor[active], 1.0)
        # Rough gradients and steep walls can make full corrections cycle, so those fade.
        agility = 1 / np.maximum(tries[active] / 2, 1)
        walk.cov_factor[active], misfit = _rewhitened(walk.cov_factor[active], curvature, agility)
        is_near = (misfit < 10) & (walk.distance(active) < 3 * len(bounded) ** 0.5)
        walk.step_up(active[~is_near])
        near, slope = active[is_near], np.vecmat(around[is_near], walk.cov_factor[active[is_near]])
        distance = np.linalg.norm(slope, axis=1)
        pace = agility[is_near] / np.maximum(distance / 2, 1)
        step = np.matvec(walk.cov_factor[near], slope * pace[:, None])
        tries[near] += 1
        found[near] = ((distance < 0.1) & (misfit[is_near] < 1.15)) | (tries[near] > _PATIENCE)
        walk.point[near] += step
        walk.look(near[~found[near]])
        active = active[~found[active] & walk.is_finite[active]]
    return walk.point, walk.cov_factor, found


def find_mode(
    objective: Objective, point: NumpyArray, cov_factor: NumpyArray, bounded: NumpyArray
) -> tuple[NumpyArray, NumpyArray, float] | None:
    """One problem's maximum, a root of its inverse curvature, and its value; or None if there is none."""
    walk, only, setbacks = _Walk(objective, point[None], cov_factor[None], bounded), np.zeros(1, int), 0
    closest, height = np.inf, -np.inf
    for _ in range(80):
        if not walk.is_finite[0]:
            break
        curvature = probe(objective, only, walk.point, walk.cov_factor, 0.3, walk.gradient)[1]
        walk.cov_factor, misfit = _rewhitened(walk.cov_factor, curvature, np.ones(1), bounded / _WIDEST**2)
        distance = walk.distance(only)[0] if misfit[0] < 10 else np.inf
        if walk.value[0] > height + 0.05:  # What looked like the peak was a plateau.
            closest, height, setbacks = np.inf, walk.value[0], 0
        # A quadrature's gradient is a little rough, which limits how near the search can come.
        setbacks += closest <= distance < 0.3
        if distance < 0.003 or setbacks > 3:
            return walk.point[0], walk.cov_factor[0], walk.value[0]
        closest = min(closest, distance)
        walk.step_up(only)
    return None


def probe(
    objective: Objective,
    which: NumpyArray,
    point: NumpyArray,
    cov_factor: NumpyArray,
    reach: float,
    gradient: NumpyArray | None = None,
) -> tuple[NumpyArray, NumpyArray]:
    """The mean gradient `reach` out along the columns of `cov_factor`, and minus the Hessian along them.

    It looks both ways, unless the gradient at the point is given.
    """
    size = point.shape[1]
    moves = np.concatenate([cov_factor.mT] + [-cov_factor.mT] * (gradient is None), axis=1)
    points = point[:, None] + reach * moves
    gradients = objective(np.repeat(which, moves.shape[1]), points.reshape(-1, size))[1].reshape(points.shape)
    before = gradients[:, size:] if gradient is None else gradient[:, None]
    change = (before - gradients[:, :size]) @ cov_factor / (reach * (2 if gradient is None else 1))
    return gradients.mean(axis=1), (change + change.mT) / 2


class _Walk:
    def __init__(
        self, objective: Objective, point: NumpyArray, cov_factor: NumpyArray, bounded: NumpyArray
    ) -> None:
        self._objective, self._bounded = objective, bounded
        self.point, self.cov_factor, self._stride = point.copy(), cov_factor.copy(), np.ones(len(point))
        self.value, self.gradient = objective(np.arange(len(point)), point)

    @property
    def is_finite(self) -> NumpyArray:
        return np.isfinite(self.value) & np.isfinite(self.gradient).all(axis=1)

    def distance(self, which: NumpyArray) -> NumpyArray:
        """To the peak, in deviations."""
        return np.asarray(np.linalg.norm(np.vecmat(self.gradient[which], self.cov_factor[which]), axis=1))

    def look(self, which: NumpyArray) -> None:
        if len(which):
            self.value[which], self.gradient[which] = self._objective(which, self.point[which])

    def step_up(self, which: NumpyArray) -> None:
        """Take Newton's step, or as much of it as helps."""
        cov_factor, distance = self.cov_factor[which], self.distance(which)
        step = np.matvec(cov_factor, np.vecmat(self.gradient[which], cov_factor)) * self._stride[which, None]
        step /= np.maximum(abs(step * self._bounded).max(axis=1, initial=0) / _LONGEST_STEP, 1)[:, None]
        for attempt in range(30):
            if not len(which):
                break
            value, gradient = self._objective(which, self.point[which] + step)
            # Near the peak, a quadrature's value and gradient may disagree by a little.
            flatter = np.linalg.norm(np.vecmat(gradient, self.cov_factor[which]), axis=1) < 0.7 * distance
            is_finite = np.isfinite(gradient).all(axis=1) & np.isfinite(value)
            better = is_finite & (value > self.value[which] - flatter)
            # Down an exponential wall, Newton's own steps are all of one length.
            promise = np.vecdot(self.gradient[which], step)
            still_steep = better & (np.vecdot(gradient, step) > 0.3 * promise) & (attempt == 0)
            self._stride[which] = np.where(still_steep, 2 * self._stride[which], 1)
            moved, again = which[better], ~better & (promise > 1e-3)
            self.point[moved] += step[better]
            self.value[moved], self.gradient[moved] = value[better], gradient[better]
            which, step, distance = which[again], step[again] / 4, distance[again]


def _rewhitened(
    cov_factor: NumpyArray, curvature: NumpyArray, agility: NumpyArray, least: NumpyArray | None = None
) -> tuple[NumpyArray, NumpyArray]:
    """A better root, and the factor by which the old one's variances were off at worst."""
    usable = np.isfinite(curvature).all(axis=(1, 2), keepdims=True)
    strength, axes = _eigh(np.where(usable, curvature, 100 * np.eye(cov_factor.shape[1])))
    if least is not None:
        # Two params may do one job, which leaves a direction flat however far it is followed.
        curvature, inverse = (axes * abs(strength)[:, None]) @ axes.mT, np.linalg.inv(cov_factor)
        own = np.einsum("nji,njk,nki->ni", inverse, curvature, inverse)
        strength, axes = _eigh(curvature + (cov_factor.mT * (least + 1e-9 * own)[:, None]) @ cov_factor)
    strength = np.clip(abs(strength), 1e-6, 1e12)
    # The symmetric root keeps the axes from spinning, so that a quadrature on them varies smoothly.
    better = cov_factor @ (axes * (strength ** (-agility[:, None] / 2))[:, None]) @ axes.mT
    return better, np.maximum(strength, 1 / strength).max(axis=1)


def _eigh(matrices: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """LAPACK is slow on many matrices of one cell."""
    return (matrices[..., 0], np.ones_like(matrices)) if matrices.shape[-1] == 1 else np.linalg.eigh(matrices)
