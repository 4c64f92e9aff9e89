"""Choosing a price, where one demand curve joins the arms.

A sale at one price says something about every other, so prices that were never tried can be ranked. No curve
fits every price, as $9.99 shows, so each has a quirk of its own, which its sales reveal. The reward is
whether the visitor bought, and the worth is the revenue that a visitor brings.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist


def price_demand(prices, usual_price=None, quirk_sd=0.15):
    """`prices` is a list in the order of the arms. Give `usual_price` if you may add prices later."""
    if hasattr(prices, "keys"):
        raise TypeError("prices go by the order of the arms, not by their labels. Pass a list.")
    prices = np.asarray(prices, float)
    log_markup = np.log(prices / (usual_price or np.median(prices)))

    def model(n_arms, arm, reward=None):
        appeal = numpyro.sample("appeal", dist.Normal(-1.0, 1.5))
        sensitivity = numpyro.sample("sensitivity", dist.LogNormal(0.7, 0.5))
        on_curve = jax.nn.sigmoid(appeal - sensitivity * log_markup)
        with numpyro.plate("arms", n_arms):
            # Its log odds are about `quirk_sd` from the curve's.
            rate = numpyro.sample("rate", dist.Beta(quirk_sd**-2 / (1 - on_curve), quirk_sd**-2 / on_curve))
        numpyro.deterministic("expected_reward", prices[arm] * rate[arm])
        numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)

    return model
