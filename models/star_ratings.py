"""Star ratings as ordered categories.

Each arm has one quality, and all arms share how raters use the scale. A new arm then needs far fewer
ratings than it would to learn five probabilities of its own.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import OrderedTransform


def star_ratings(n_arms, arm, reward=None):
    numpyro.deterministic("reward_values", np.array([1, 2, 3, 4, 5]))
    # The first cutpoint, and the logs of the steps to the others.
    steps = numpyro.sample("steps", dist.Normal(np.array([-2.5, 0, 0, 0]), 0.7).to_event(1))
    with numpyro.plate("arms", n_arms):
        quality = numpyro.sample("quality", dist.Normal(0.0, 1.0))
    numpyro.sample("reward", dist.OrderedLogistic(quality[arm], OrderedTransform()(steps)), obs=reward)
