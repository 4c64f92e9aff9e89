"""What summaries and exports come from, when that is a Gaussian fit or its correction."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.engines.gaussian.check import Particles
from probbandit.engines.gaussian.mixture import Mixture
from probbandit.engines.gaussian.posterior import (
    CorrectedPosterior,
    GaussianPosterior,
    at_particles,
    draws_from,
)
from probbandit.engines.gaussian.prepared import Prepared
from probbandit.engines.posterior import Posterior, RewardMoments, draws_for_moments
from probbandit.engines.row_moments import moments_over, sampled_rows
from probbandit.logs import Rows

_DRAWS_AT_ROWS = 256


@dataclass(frozen=True)
class Report:
    prepared: Prepared
    mixture: Mixture
    particles: Particles | None = None

    def posterior(self, context: NumpyArray | None, count: Array) -> Posterior:
        if self.particles is None:
            return GaussianPosterior(self.mixture, context, count)
        return CorrectedPosterior(self.mixture, self.particles, context)

    def outcome_moments(self, rows: Rows | None, generator: np.random.Generator) -> list[RewardMoments]:
        """Over a sample of these rows, or else at any one context."""
        model, mixture, n_arms = self.mixture.model, self.mixture, self.mixture.model.bound.n_arms
        if not model.has_moments:
            return []
        arm, packed, n_draws = (
            np.arange(n_arms),
            model.before_rewards(model.bound.made_up(1)),
            draws_for_moments(n_arms),
        )
        if rows is not None:
            rows = sampled_rows(rows, n_arms, generator)
            arm, packed = rows.arm, model.packed(rows)
            n_draws = min(_DRAWS_AT_ROWS, draws_for_moments(len(arm)))
        if self.particles is None:
            loadings = mixture.loadings(model.moments, np.arange(mixture.n_nodes), arm, packed[None])
            inputs = draws_from(loadings, mixture, n_draws, generator)
        else:
            inputs = at_particles(
                mixture, self.particles.sample(n_draws, generator), model.moments, arm, packed
            )
        with np.errstate(all="ignore"):
            found = [np.broadcast_to(own(*inputs), (len(arm), n_draws)) for own in model.moments.expressions]
            if rows is None:
                return [RewardMoments(found[0], found[1])]
            by_row = (
                dict(zip(("mean", "variance", "scale"), found[at:], strict=False))
                for at in range(0, len(found), 3)
            )
            return [
                moments_over(name, bound, rows, next(by_row))
                for name, bound in self.prepared.outcomes.items()
            ]

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        if self.particles is None:
            return self.prepared.latents(*self.mixture.latents(n_draws, generator))
        drawn, order = self.particles.sample(n_draws, generator), generator.permutation(n_draws)
        weights = self.mixture.model.blocks.in_order(drawn.own, drawn.shared)
        return self.prepared.latents(self.mixture.position[0, drawn.node[order]].T, weights[:, order])

    def describe(self) -> str:
        if self.particles is None:
            return "the fit as it is"
        return f"its correction by importance sampling ({self.particles.effective_size:,.0f} effective draws)"
