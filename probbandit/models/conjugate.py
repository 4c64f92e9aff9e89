"""One model for each conjugate family."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from probbandit.arrays import Array
from probbandit.checks import ModelError, positive_numbers
from probbandit.labels import by_label, in_order
from probbandit.models.ready_made import (
    ByArm,
    ReadyMade,
    by_row,
    finite_numbers,
    hyperparameter,
    param,
    ready_made,
)


@ready_made
def normal_gamma(
    mu: ByArm = None, kappa: ByArm = None, alpha: ByArm = None, beta: ByArm = None
) -> Callable[..., None]:
    """Normal rewards with an unknown mean and variance for each arm. Thompson sampling on it is VarTS.

    An arm's precision, which is 1 over its variance, is Gamma(`alpha`, `beta`). Its mean is Normal around
    `mu`, with the weight of `kappa` rewards.

    Parameters
    ----------
    mu
        The prior mean of an arm's mean.
    kappa
        The number of rewards that the prior of the mean is worth.
    alpha
        The shape of the precision's prior, which is half the number of rewards that it is worth.
    beta
        The rate of the precision's prior. A typical variance is `beta / alpha`.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.normal_gamma(mu=3, kappa=1, alpha=2, beta=2), ["Alien", "Brazil"])
    >>> bandit.update("Alien", 5)
    >>> bandit.summary()["mean"].to_dict()
    {'Alien': 4.0, 'Brazil': 3.0}
    """
    mu_for = hyperparameter("mu", mu, positive=False)
    kappa_for = hyperparameter("kappa", kappa)
    alpha_for = hyperparameter("alpha", alpha)
    beta_for = hyperparameter("beta", beta)

    def normal_gamma(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        mu, kappa, alpha, beta = mu_for(n_arms), kappa_for(n_arms), alpha_for(n_arms), beta_for(n_arms)
        with numpyro.plate("arms", n_arms):
            precision = numpyro.sample("precision", dist.Gamma(alpha, beta))
            mean = numpyro.sample("mean", dist.Normal(mu, (kappa * precision) ** -0.5))
        numpyro.sample("reward", dist.Normal(mean[arm], (precision**-0.5)[arm]), obs=reward)

    return normal_gamma


@ready_made
def gaussian(
    prior_mean: ByArm = None, prior_sd: ByArm = None, reward_sd: ByArm = None
) -> Callable[..., None]:
    """Normal rewards with known standard deviations.

    Parameters
    ----------
    prior_mean
        The prior mean of an arm's mean.
    prior_sd
        The prior standard deviation of an arm's mean.
    reward_sd
        The standard deviation of one reward about its arm's mean.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.gaussian(prior_mean=0, prior_sd=1, reward_sd=1), ["red", "blue"])
    >>> bandit.update("red", 3)
    >>> bandit.summary()["mean"].to_dict()
    {'red': 1.5, 'blue': 0.0}
    """
    prior_mean_for = hyperparameter("prior_mean", prior_mean, positive=False)
    prior_sd_for = hyperparameter("prior_sd", prior_sd)
    reward_sd_for = hyperparameter("reward_sd", reward_sd)

    def gaussian(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        prior = dist.Normal(prior_mean_for(n_arms), prior_sd_for(n_arms))
        reward_sd = reward_sd_for(n_arms) * np.ones(n_arms)
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", prior)
        numpyro.sample("reward", dist.Normal(mean[arm], by_row(reward_sd, arm)), obs=reward)

    return gaussian


@ready_made
def beta_bernoulli(alpha: ByArm = None, beta: ByArm = None) -> Callable[..., None]:
    """Rewards of 0 or 1, with a Beta(`alpha`, `beta`) prior on each arm's rate.

    With no arguments the prior is Beta(1, 1) until it is fitted.

    Parameters
    ----------
    alpha
        The number of rewards of 1 that the prior is worth.
    beta
        The number of rewards of 0 that the prior is worth.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(alpha={"red": 1, "blue": 3}, beta=9), ["red", "blue"])
    >>> bandit.summary()["mean"].round(2).to_dict()
    {'red': 0.1, 'blue': 0.25}
    """
    placeholder = alpha is not None or beta is not None
    alpha_for = hyperparameter("alpha", alpha, placeholder=placeholder)
    beta_for = hyperparameter("beta", beta, placeholder=placeholder)

    def beta_bernoulli(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        prior = dist.Beta(alpha_for(n_arms), beta_for(n_arms))
        with numpyro.plate("arms", n_arms):
            rate = numpyro.sample("rate", prior)
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return beta_bernoulli


@ready_made
def gamma_poisson(shape: ByArm = None, rate: ByArm = None) -> Callable[..., None]:
    """Rewards that are Poisson counts, with a Gamma(`shape`, `rate`) prior on each arm's mean.

    Parameters
    ----------
    shape
        The total count that the prior is worth. The prior mean is `shape / rate`.
    rate
        The number of rewards that the prior is worth.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.gamma_poisson(shape=3, rate=1), ["red", "blue"])
    >>> bandit.update("red", 7)
    >>> bandit.summary()["mean"].to_dict()
    {'red': 5.0, 'blue': 3.0}
    """
    return _gamma_rate(dist.Poisson, shape, rate)


@ready_made
def gamma_exponential(shape: ByArm = None, rate: ByArm = None) -> Callable[..., None]:
    """Rewards that are Exponential durations, with a Gamma(`shape`, `rate`) prior on 1 over each arm's mean.

    Parameters
    ----------
    shape
        The number of rewards that the prior is worth.
    rate
        The total duration that the prior is worth. The prior mean is `rate / (shape - 1)`.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.gamma_exponential(shape=3, rate=20), ["red", "blue"], minimize=True)
    >>> bandit.update("red", 4)
    >>> bandit.summary()["mean"].round(2).to_dict()
    {'red': 8.0, 'blue': 10.0}
    """
    return _gamma_rate(dist.Exponential, shape, rate)


def dirichlet_categorical(values: ArrayLike, concentration: ByArm = None) -> ReadyMade:
    """Rewards from a list of values, such as star ratings, with a Dirichlet prior on their chances.

    Parameters
    ----------
    values
        The numbers that a reward can be.
    concentration
        The number of rewards of each value that the prior is worth. It is one number, one for each value, or
        a row of those for each arm.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.dirichlet_categorical([1, 2, 3, 4, 5], 1), ["Alien", "Brazil"])
    >>> bandit.update("Alien", 5)
    >>> bandit.summary()["mean"].round(2).to_dict()
    {'Alien': 3.33, 'Brazil': 3.0}
    """

    def by_value(given: Any) -> Any:
        found = by_label("concentration", given)
        return (
            given if found is None else in_order("concentration", found, np.ravel(values).tolist(), "values")
        )

    rows = by_label("concentration", concentration)
    if rows and any(np.ndim(row) or isinstance(row, Mapping) for row in rows.values()):
        return _dirichlet_categorical(values, {arm: by_value(row) for arm, row in rows.items()})
    return _dirichlet_categorical(values, by_value(concentration))


@ready_made
def _dirichlet_categorical(values: ArrayLike, concentration: ByArm = None) -> Callable[..., None]:
    listed = finite_numbers("values", values)
    given = None if concentration is None else positive_numbers("concentration", concentration)

    def dirichlet_categorical(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        numpyro.deterministic("reward_values", listed)
        if given is None:
            prior = param("concentration", np.ones(listed.size))
        elif given.shape in [(), (listed.size,), (n_arms, listed.size)]:
            prior = given * np.ones(listed.size)
        else:
            raise ModelError(
                f"concentration has shape {given.shape}, for {n_arms} arms and {listed.size} values."
            )
        with numpyro.plate("arms", n_arms):
            probs = numpyro.sample("probs", dist.Dirichlet(prior))
        numpyro.sample("reward", dist.Categorical(probs[arm]), obs=reward)

    return dirichlet_categorical


def _gamma_rate(likelihood: type[dist.Distribution], shape: ByArm, rate: ByArm) -> Callable[..., None]:
    shape_for, rate_for = hyperparameter("shape", shape), hyperparameter("rate", rate)

    def model(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        prior = dist.Gamma(shape_for(n_arms), rate_for(n_arms))
        with numpyro.plate("arms", n_arms):
            arm_rate = numpyro.sample("arm_rate", prior)
        numpyro.sample("reward", likelihood(arm_rate[arm]), obs=reward)

    return model
