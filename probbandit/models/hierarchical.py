"""Arms that learn from each other through a shared mean and spread."""

import math
from collections.abc import Callable

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from probbandit.arrays import Array
from probbandit.checks import positive_numbers
from probbandit.models.hyperparameters import by_row, hyperparameter, log_odds


def hierarchical_normal(
    location: float | None = None, scale: float | None = None, reward_sd: ArrayLike | None = None
) -> Callable[..., None]:
    """Normal rewards whose means are Normal around a shared mean.

    The shared mean is Normal(location, scale), and the spread between arms is HalfNormal(scale).
    `reward_sd` is the known noise. All three are in the rewards' units.
    """
    location_for = hyperparameter(
        "location", location, positive=False, estimate=lambda arm, reward: reward.mean()
    )
    scale_for = hyperparameter("scale", scale, estimate=lambda arm, reward: reward.std())
    reward_sd_for = hyperparameter("reward_sd", reward_sd, estimate=_pooled_sd)

    def hierarchical_normal(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        location, scale = location_for(1), scale_for(1)
        reward_sd = reward_sd_for(n_arms) * np.ones(n_arms)
        shared_mean = numpyro.sample("shared_mean", dist.Normal(location, scale))
        spread = numpyro.sample("spread", dist.HalfNormal(scale))
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", dist.Normal(shared_mean, spread))
        numpyro.sample("reward", dist.Normal(mean[arm], by_row(reward_sd, arm)), obs=reward)

    return hierarchical_normal


def hierarchical_bernoulli(
    typical_rate: float | None = None, baseline_sd: float = 2.5, spread: float = 0.5
) -> Callable[..., None]:
    """Rewards of 0 or 1 whose rates are Beta around a shared baseline.

    The baseline's log odds are Normal around those of `typical_rate`, which is 1/2 until it is given or
    fitted, with deviation `baseline_sd`. The arms' log odds differ by about `spread`, give or take a
    factor of e.
    """
    log_odds_for = log_odds("typical_rate", typical_rate, 0.5)
    baseline_sd = float(positive_numbers("baseline_sd", baseline_sd, ndim=0))
    log_spread = math.log(positive_numbers("spread", spread, ndim=0))

    def hierarchical_bernoulli(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        baseline = numpyro.sample("baseline", dist.Normal(log_odds_for(), baseline_sd))
        spread = numpyro.sample("spread", dist.LogNormal(log_spread, 1.0))
        # The variance of a beta variate's log odds is about 1/alpha + 1/beta, which is spread ** 2 here.
        alpha, beta = (1 / (spread**2 * jax.nn.sigmoid(sign * baseline)) for sign in (-1, 1))
        with numpyro.plate("arms", n_arms):
            rate = numpyro.sample("rate", dist.Beta(alpha, beta))
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return hierarchical_bernoulli


def _pooled_sd(arm: Array, reward: Array) -> float:
    count = np.bincount(arm)
    squares = ((reward - (np.bincount(arm, reward) / count)[arm]) ** 2).sum()
    return float((squares / (count - 1).sum()) ** 0.5 if len(arm) > len(count) else np.nan)
