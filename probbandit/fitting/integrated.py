"""Maximum marginal likelihood where it has no closed form, with the latents integrated out numerically."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from probbandit.arrays import NumpyArray, members
from probbandit.checks import ModelError
from probbandit.display import fitting_bar
from probbandit.fitting.newton import find_mode, probe
from probbandit.fitting.params import Estimate, Params
from probbandit.fitting.quadrature import GRADIENT, Batched, Integral, Sum, summed
from probbandit.fitting.terms import Terms

MAX_INTEGRATED_PARAMS = 50
_ONE_ERROR = 0.5
"""How far the log likelihood falls in one standard error."""
_DISTANCES = (1, 2, 4, 7, 11, 16, 22, 30, 40)
"""From the peak, in the log of a bounded param."""


class MarginalLikelihood(Protocol):
    """What a search needs. `Evidence` says what each part is."""

    def __call__(self, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]: ...

    @property
    def is_sound(self) -> bool: ...

    def refine(self) -> bool: ...

    def concerns_arms(self, point: NumpyArray) -> NumpyArray: ...


class Evidence:
    def __init__(self, terms: Terms, sizes: NumpyArray) -> None:
        """`sizes` is the number of arms in each experiment."""
        self._terms, self._sizes = terms, sizes
        shared, own = terms.shared, terms.own
        self._of_arm = summed(terms.of_piece, terms.pieces)
        self._over_arms: list[Integral] = []
        if len(own):
            self._of_arm = Integral(self._of_arm, sizes.sum(), own, nested=bool(len(shared)))
            self._over_arms.append(self._of_arm)
        if terms.own_states.size:
            self._of_arm = Sum(self._of_arm, terms.own_states)
        of_arms = summed(self._of_arm, sizes)

        def joint(experiments: NumpyArray, points: NumpyArray) -> NumpyArray:
            return of_arms(experiments, points) + terms.of_experiment(experiments, points)

        # A location's posterior narrows with a scale, a funnel that no one grid fits. So where the cost
        # allows, locations are integrated out at each value of the scales, which come first.
        groups = [shared] if len(own) or len(shared) > 4 else [shared[shared], shared[~shared]]
        groups = [group for group in groups if len(group)]
        of_experiment: Batched = joint
        self._over_experiments: list[Integral] = []
        for depth, group in reversed(list(enumerate(groups))):
            of_experiment = Integral(of_experiment, len(sizes), group, nested=bool(len(own) or depth))
            self._over_experiments.insert(0, of_experiment)
        self._sums = [Sum(of_experiment, terms.shared_states)] * bool(terms.shared_states.size)
        self._total = summed(self._sums[0] if self._sums else of_experiment, np.array([len(sizes)]))

    def __call__(self, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """The log evidence at each row of unconstrained params, less a constant, and its gradient."""
        results = self._total(np.zeros(len(points), int), points)
        return results[:, 0], results[:, GRADIENT]

    @property
    def approximation(self) -> str | None:
        units: dict[str, list[str]] = {}
        for unit, integrals in (("arm", self._over_arms), ("experiment", self._over_experiments)):
            for name in dict.fromkeys(integral.rule.name for integral in integrals):
                units.setdefault(name, []).append(f"each {unit}'s")
        return "; ".join(f"{name} over {' and '.join(own)} latents" for name, own in units.items()) or None

    @property
    def is_sound(self) -> bool:
        """Whether the posteriors were near enough to Normal for the rules, where it was last evaluated."""
        integrals = self._over_arms + self._over_experiments
        return all(np.mean(integral.roughness < 0.2) >= 0.9 for integral in integrals)

    def refine(self) -> bool:
        """Take finer rules where they are needed, once, and say whether any were."""
        return sum(integral.refine() for integral in self._over_arms + self._over_experiments) > 0

    def concerns_arms(self, point: NumpyArray) -> NumpyArray:
        """For each param, whether it matters once the shared latents are given."""
        terms = self._terms
        latents = np.r_[
            terms.shared_states[-1],
            np.full(len(terms.shared), 0.37),
            terms.own_states[-1],
            np.full(len(terms.own), 0.37),
        ]
        pieces = np.arange(min(self._terms.pieces.sum(), 1000))
        slopes = self._terms.of_piece(pieces, np.tile(np.append(point, latents), (len(pieces), 1)))
        return np.asarray(slopes[:, GRADIENT][:, : len(point)].any(axis=0))

    def arm_means(self, point: NumpyArray) -> NumpyArray:
        """The posterior mean of each arm's mean reward."""
        experiments = np.arange(len(self._sizes))
        arms, owner, _ = members(self._sizes, experiments)

        def means(integrals: list[Sum | Integral], points: NumpyArray) -> NumpyArray:
            if not integrals:
                return self._of_arm(arms, points[owner])[:, 1]
            nodes, weights = integrals[0].posterior(experiments, points)
            pairs = zip(nodes.swapaxes(0, 1), weights[owner].T, strict=True)
            terms = (np.where(weight > 1e-12, weight * means(integrals[1:], at), 0) for at, weight in pairs)
            return sum(terms, np.zeros(len(arms)))

        return means([*self._sums, *self._over_experiments], np.tile(point, (len(experiments), 1)))


def fit_integrated(
    evidence: MarginalLikelihood, params: Params, regularize: bool, one_experiment: bool
) -> Estimate:
    if len(params.start) > MAX_INTEGRATED_PARAMS:
        raise ModelError(
            f"The model has {len(params.start):,} values to fit. For such a model the limit is "
            f"{MAX_INTEGRATED_PARAMS}."
        )
    with fitting_bar(is_quiet=False) as bar:
        return _maximum(_Search.of(evidence, params, bar.update), regularize, one_experiment)


def _maximum(search: _Search, regularize: bool, one_experiment: bool) -> Estimate:
    evidence, params = search.evidence, search.params
    peak, cov_factor, edges = search.summit(params.start[search.free], np.eye(search.free.sum()))
    search.value(peak)
    if evidence.refine():
        peak, cov_factor, edges = search.summit(peak, cov_factor)
    point = peak.copy()
    unknowable = one_experiment & ~evidence.concerns_arms(search.whole(point))[search.free]
    if regularize:
        for axis, move in edges.items():
            declared = params.start[search.free][axis] - point[axis]
            if unknowable[axis] and declared / move[axis] > 1:
                point[axis] += declared
                warnings.warn(
                    f"One experiment cannot show how experiments differ, so {search.names[axis]} keeps its "
                    "declared value. Read the log with experiment= to fit it.",
                    stacklevel=7,
                )
            elif abs(point[axis] - peak[axis]) < abs(move[axis]) / 2:
                point = point + move
    value = search.value(point)
    if not (np.isfinite(value) and evidence.is_sound):
        raise ValueError(
            "The latents' posterior is too far from Normal for the marginal likelihood to be trusted. Try "
            "another parameterisation, or priors that are less vague. If the features all but separate the "
            "rewards, the slopes' spread has no best value, so give it one, such as slope_sd=1."
        )
    whole_factor = np.zeros((len(params.start), len(point)))
    whole_factor[search.free] = search.error_factor(point, cov_factor)
    return Estimate(search.whole(point), whole_factor, value)


@dataclass(frozen=True)
class _Search:
    evidence: MarginalLikelihood
    params: Params
    free: NumpyArray
    """The coordinates that have any effect."""
    tick: Callable[[], object]

    @classmethod
    def of(cls, evidence: MarginalLikelihood, params: Params, tick: Callable[[], object]) -> _Search:
        nudged = params.start + 0.01 * np.where(params.bounded | (params.start == 0), 1, params.start)
        value, gradient = evidence(np.array([nudged, params.start]))
        if not np.isfinite(value[1]):
            raise ModelError(
                "The latents cannot be integrated out at the params' declared values: their posterior has no "
                "smooth peak, or no finite density. Look for a hard edge, or declare values nearer the data."
            )
        if not (free := (gradient != 0).any(axis=0)).any():
            raise ModelError("No param changes the likelihood of the rewards, so there is nothing to fit.")
        return cls(evidence, params, free, tick)

    @property
    def names(self) -> list[str]:
        return [name for name, free in zip(self.params.names, self.free, strict=True) if free]

    def whole(self, points: NumpyArray) -> NumpyArray:
        whole = np.tile(self.params.start, (*points.shape[:-1], 1))
        whole[..., self.free] = points
        return whole

    def objective(self, _: NumpyArray, points: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        self.tick()
        value, gradient = self.evidence(self.whole(points))
        return value, gradient[:, self.free]

    def value(self, point: NumpyArray) -> float:
        return float(self.objective(np.zeros(1, int), point[None])[0][0])

    def summit(
        self, start: NumpyArray, cov_factor: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray, dict[int, NumpyArray]]:
        """The peak, its root, and for each coordinate at an edge the move that takes it one error away.

        The likelihood is flat towards a variance of zero, so a climb that starts there must look further.
        """
        bounded = self.params.bounded[self.free]
        for _ in range(2 + len(start)):
            if (peak := find_mode(self.objective, start, cov_factor, bounded)) is None:
                break
            (start, cov_factor, best), edges = peak, {}
            covariance = cov_factor @ cov_factor.T
            for axis in np.flatnonzero(bounded & (np.diag(covariance) > 0.1)):
                move, is_higher = self._look_along(start, covariance[axis] / covariance[axis, axis], best)
                if is_higher:
                    start += move
                    break
                if move is not None:
                    edges[int(axis)] = move
            else:
                return start, cov_factor, edges
        raise ValueError(
            "The search for the marginal likelihood's maximum did not converge. There may be none, as where "
            "many arms have constant rewards. Check too that each numpyro.param declares its constraint."
        )

    def _look_along(
        self, point: NumpyArray, direction: NumpyArray, best: float
    ) -> tuple[NumpyArray | None, bool]:
        """A move to higher ground, and True; or else, if only one side falls away, to where it has."""
        reached, fallen = {1: 0.0, -1: 0.0}, dict[int, float]()

        def rises(side: int, distance: float) -> bool:
            value = self.value(point + side * distance * direction)
            if value < best - _ONE_ERROR:
                fallen[side] = distance
            elif np.isfinite(value):
                reached[side] = distance
            return value > best + 0.1

        for distance in _DISTANCES:
            for side in (1, -1):
                if side not in fallen and not (fallen and distance > 7) and rises(side, distance):
                    return side * distance * direction, True
        if len(fallen) != 1:
            return None, False
        (side,) = fallen
        for _ in range(8):
            middle = (reached[side] + fallen[side]) / 2
            if rises(side, middle):
                return side * middle * direction, True
        return side * reached[side] * direction, False

    def error_factor(self, point: NumpyArray, cov_factor: NumpyArray) -> NumpyArray:
        """A root of the inverse of the curvature."""
        for _ in range(3):
            curvature = probe(self.objective, np.zeros(1, int), point[None], cov_factor[None], 0.3)[1][0]
            strength, axes = np.linalg.eigh(np.nan_to_num(curvature))
            cov_factor = cov_factor @ axes * np.maximum(abs(strength), 1e-2) ** -0.5
            if strength.max() < 2:
                break
        return cov_factor
