"""The papers' bandit problems, as NumPyro models."""

import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit import models
from probbandit.arrays import Array
from probbandit.fitting import match_moments
from probbandit.structure import Model

VARIANCE_RANGES = {"low-variance": (1.0, 5.0), "high-variance": (20.0, 50.0)}


def _ranked_rates(n_arms: int) -> Array:
    rank = np.arange(1.0, n_arms + 1)
    with numpyro.plate("arms", n_arms):
        mean: Array = numpyro.sample("mean", dist.Beta(rank, n_arms + 1 - rank))
    return mean


def bernoulli(n_arms: int, arm: Array, reward: Array | None = None) -> None:
    """Section 6.2 of Saha and Kveton."""
    numpyro.sample("reward", dist.Bernoulli(_ranked_rates(n_arms)[arm]), obs=reward)


def beta(n_arms: int, arm: Array, reward: Array | None = None) -> None:
    """Section 6.3: the same means, with a tenth or so of the variance."""
    mean = _ranked_rates(n_arms)[arm]
    numpyro.sample("reward", dist.Beta(10 * mean, 10 * (1 - mean)), obs=reward)


def gaussian(n_arms: int, gamma: float = 1.0) -> Model:
    """Section 6.4 and appendix F, where a larger `gamma` makes the prior more informative."""
    return models.normal_gamma(np.arange(1, n_arms + 1) / (n_arms + 1), gamma * n_arms, 4.0, 1.0)


def truth_and_prior(problem: str, n_arms: int) -> tuple[Model, Model]:
    """One of the three problems above by name, and the prior that VarTS is given on it."""
    if problem == "gaussian":
        return gaussian(n_arms), gaussian(n_arms)
    truth = {"bernoulli": bernoulli, "beta": beta}[problem]
    return truth, match_moments(truth, n_arms)


def variances(regime: str, n_arms: int) -> Array:
    return np.linspace(*VARIANCE_RANGES[regime], n_arms)


def heteroscedastic(regime: str) -> Model:
    """The variance-aware MOSS paper's problem. It gives no means, so these are uniform on [0, 5]."""

    def heteroscedastic(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", dist.Uniform(0.0, 5.0))
        numpyro.sample("reward", dist.Normal(mean[arm], np.sqrt(variances(regime, n_arms))[arm]), obs=reward)

    return heteroscedastic
