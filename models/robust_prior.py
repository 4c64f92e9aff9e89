"""A prior from history that may mislead, as after a redesign.

A confident prior that is wrong about an arm never tries it again. Keeping a tenth of the weight on a wide
part lets a few rewards overrule it. Both parts are conjugate, so the posterior is still exact.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist


def robust_prior(past_means, sd, reward_sd, doubt=0.1, widening=10.0):
    """`past_means` is a list in the order of the arms."""
    if hasattr(past_means, "keys"):
        raise TypeError("past_means go by the order of the arms, not by their labels. Pass a list.")
    past_means = np.asarray(past_means, float)

    def model(n_arms, arm, reward=None):
        trust = dist.Categorical(np.array([1 - doubt, doubt]))
        parts = [dist.Normal(past_means, sd), dist.Normal(past_means, widening * sd)]
        with numpyro.plate("arms", n_arms):
            mean = numpyro.sample("mean", dist.Mixture(trust, parts))
        numpyro.sample("reward", dist.Normal(mean[arm], reward_sd), obs=reward)

    return model
