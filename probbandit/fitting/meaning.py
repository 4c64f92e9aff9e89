"""What a prior says in plain terms, such as its typical reward and the spread between its arms."""

import numpy as np

from probbandit.arrays import Array, Numbers
from probbandit.posterior.tails import sample_moments
from probbandit.structure import (
    BoundModel,
    Model,
    NotConjugate,
    bind,
    map_prior,
    recognise,
)

_CELLS = 400_000


def meaning(model: Model, n_arms: int) -> dict[str, float]:
    """Exact for a conjugate prior, and otherwise from a fixed stream of draws."""
    bound = bind(model, n_arms)
    with np.errstate(all="ignore"):
        try:
            prior = recognise(bound).prior
        except NotConjugate:
            typical, spread, noise, between = _from_draws(bound)
            worth = noise / spread
        else:
            mean, sd = prior.moments()
            typical, noise, worth, between = mean.mean(), prior.noise().mean(), prior.weight.mean(), None
            spread = (sd**2).mean() + (mean.var() if np.isfinite(float(typical)) else 0)
    found = {"typical reward": typical, "spread between arms": spread**0.5}
    if between is not None:
        found["spread between experiments"] = between**0.5
    found |= {"noise of a reward": noise**0.5, "worth in rewards": worth}
    return {name: float(value) for name, value in found.items()}


def prior_moments(bound: BoundModel, n_draws: int) -> tuple[Array, Array]:
    """Each arm's mean reward and reward variance, as draws by arms from a fixed stream."""
    return map_prior(bound, lambda trace: trace.moments(bound.values), n_draws, np.random.default_rng(0))


def _from_draws(bound: BoundModel) -> tuple[Numbers, Numbers, Numbers, Numbers | None]:
    """The typical reward, and the variances between arms, of the noise and between experiments."""
    n_arms = bound.n_arms
    mean, variance = prior_moments(bound, max(_CELLS // n_arms, 200))
    level, within = mean.mean(axis=1), mean.var(axis=1, ddof=1) if n_arms > 1 else np.zeros(len(mean))
    columns = np.column_stack([level, within, variance.mean(axis=1)])
    (typical, spread, noise), (level_sd, _, _) = sample_moments(columns)
    between = max(level_sd**2 - spread / n_arms, 0) if bound.shared_latents() else None
    return typical, spread, noise, between
