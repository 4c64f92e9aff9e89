"""Choosing a price, where one demand curve joins the arms.

A sale at one price says something about every other, so prices that were never tried can be ranked. The
reward is whether the visitor bought, and the worth is the revenue that a visitor brings.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist


def price_demand(prices):
    prices = np.asarray(prices, float)
    log_markup = np.log(prices / np.median(prices))

    def model(n_arms, arm, reward=None):
        appeal = numpyro.sample("appeal", dist.Normal(-1.0, 1.5))
        sensitivity = numpyro.sample("sensitivity", dist.LogNormal(0.7, 0.5))
        rate = jax.nn.sigmoid(appeal - sensitivity * log_markup[arm])
        numpyro.deterministic("expected_reward", prices[arm] * rate)
        numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)

    return model
