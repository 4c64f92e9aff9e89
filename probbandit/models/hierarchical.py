"""Arms that learn from each other through a shared mean and spread."""

from collections.abc import Callable

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array, namespace
from probbandit.families.spread import grand_mean, noise_variance, total_variance, typical_error
from probbandit.logs import Log
from probbandit.models.ready_made import ByArm, by_row, hyperparameter, log_odds, ready_made, spread_of


@ready_made
def hierarchical_normal(
    location: float | None = None,
    scale: float | None = None,
    reward_sd: ByArm = None,
    spread: float | None = None,
) -> Callable[..., None]:
    """Normal rewards whose means are Normal around a shared mean, so that arms learn from each other.

    The shared mean is Normal(`location`, `scale`), and the deviation between arms is HalfNormal(`spread`).
    All four arguments are in the rewards' units.

    Parameters
    ----------
    location
        The prior mean of the shared mean.
    scale
        The prior standard deviation of the shared mean.
    reward_sd
        The known standard deviation of one reward about its arm's mean.
    spread
        About how much the arms' means differ. If it is left out, a given `scale` stands in for it.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.hierarchical_normal(location=3, scale=1, reward_sd=1)
    >>> pb.Bandit(model, ["Alien", "Brazil", "Casablanca"]).engine
    'collapsed'
    """
    location_for = hyperparameter(
        "location", location, positive=False, estimate=lambda log: grand_mean(log.statistics)
    )
    scale_for = hyperparameter("scale", scale, estimate=_total_sd)
    reward_sd_for = hyperparameter("reward_sd", reward_sd, estimate=_pooled_sd)
    spread_for = hyperparameter("spread", scale if spread is None else spread, estimate=_total_sd)

    def hierarchical_normal(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        location, scale = location_for(1), scale_for(1)
        reward_sd = reward_sd_for(n_arms) * np.ones(n_arms)
        shared_mean = numpyro.sample("shared_mean", dist.Normal(location, scale))
        spread = numpyro.sample("arm_spread", dist.HalfNormal(spread_for(1)))
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", dist.Normal(shared_mean, spread))
        numpyro.sample("reward", dist.Normal(mean[arm], by_row(reward_sd, arm)), obs=reward)

    return hierarchical_normal


@ready_made
def hierarchical_bernoulli(
    typical_rate: float | None = None, baseline_sd: float | None = None, spread: float | None = None
) -> Callable[..., None]:
    """Rewards of 0 or 1 whose rates are Beta around a shared baseline, so that arms learn from each other.

    Parameters
    ----------
    typical_rate
        The baseline's log odds are Normal around those of this rate. It is 1/2 until it is given or fitted.
    baseline_sd
        The prior standard deviation of the baseline's log odds. It is 2.5 until it is given or fitted.
    spread
        About how much the arms' log odds differ, give or take a factor of e. It is 0.5 until it is given or
        fitted.

    Examples
    --------
    >>> import probbandit as pb
    >>> pb.Bandit(pb.models.hierarchical_bernoulli(typical_rate=0.05), ["red", "blue", "green"]).engine
    'collapsed'
    """
    log_odds_for = log_odds("typical_rate", typical_rate, 0.5, lambda log: log.statistics.total.sum())
    baseline_sd_for, spread_for = spread_of("baseline_sd", baseline_sd, 2.5), spread_of("spread", spread, 0.5)

    def hierarchical_bernoulli(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        baseline = numpyro.sample("baseline", dist.Normal(log_odds_for(), baseline_sd_for()))
        typical = spread_for()
        spread = numpyro.sample("arm_spread", dist.LogNormal(namespace(typical).log(typical), 1.0))
        # The variance of a beta variate's log odds is about 1/alpha + 1/beta, which is spread ** 2 here.
        alpha, beta = (1 / (spread**2 * jax.nn.sigmoid(sign * baseline)) for sign in (-1, 1))
        with numpyro.plate("arms", n_arms):
            rate = numpyro.sample("rate", dist.Beta(alpha, beta))
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return hierarchical_bernoulli


def _total_sd(log: Log) -> float:
    return float(total_variance(log.statistics) ** 0.5)


def _pooled_sd(log: Log) -> float:
    if log.se is not None:
        return typical_error(log.se)
    return float(noise_variance(log.statistics) ** 0.5) if log.statistics.m2.any() else np.nan
