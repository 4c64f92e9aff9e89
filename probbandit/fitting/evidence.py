"""The marginal likelihood of any model, with arms' latents and then experiments' integrated out."""

import numpy as np

from probbandit.arrays import Array
from probbandit.fitting.quadrature import GRADIENT, Batched, Integral, members, summed
from probbandit.fitting.terms import Terms


class Evidence:
    def __init__(self, terms: Terms, sizes: Array) -> None:
        """`sizes` is the number of arms in each experiment."""
        self._terms, self._sizes = terms, sizes
        shared, own = terms.shared, terms.own
        self._of_arm = summed(terms.of_piece, terms.pieces)
        self._over_arms: list[Integral] = []
        if len(own):
            self._of_arm = Integral(self._of_arm, sizes.sum(), own, nested=bool(len(shared)))
            self._over_arms.append(self._of_arm)
        of_arms = summed(self._of_arm, sizes)

        def joint(experiments: Array, points: Array) -> Array:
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
        self._total = summed(of_experiment, np.array([len(sizes)]))

    def __call__(self, points: Array) -> tuple[Array, Array]:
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

    def concerns_arms(self, point: Array) -> Array:
        """For each param, whether it matters once the shared latents are given."""
        latents = np.full(len(self._terms.shared) + len(self._terms.own), 0.37)
        pieces = np.arange(min(self._terms.pieces.sum(), 1000))
        slopes = self._terms.of_piece(pieces, np.tile(np.append(point, latents), (len(pieces), 1)))
        return slopes[:, GRADIENT][:, : len(point)].any(axis=0)

    def arm_means(self, point: Array) -> Array:
        """The posterior mean of each arm's mean reward."""
        experiments = np.arange(len(self._sizes))
        arms, owner, _ = members(self._sizes, experiments)

        def means(integrals: list[Integral], points: Array) -> Array:
            if not integrals:
                return self._of_arm(arms, points[owner])[:, 1]
            nodes, weights = integrals[0].posterior(experiments, points)
            return sum(
                np.where(weight > 1e-12, weight * means(integrals[1:], at), 0)
                for at, weight in zip(nodes.swapaxes(0, 1), weights[owner].T, strict=True)
            )

        return means(self._over_experiments, np.tile(point, (len(experiments), 1)))
