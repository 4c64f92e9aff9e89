"""Star ratings as ordered categories.

All arms share how raters use the scale, and each tilts it: its quality moves ratings up, and its divisiveness
moves them to both ends. A new arm then needs fewer ratings than it would to learn five probabilities of its
own. A tilt of this form reproduces each arm's own mean and variance, whatever the shape of its ratings.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

STARS = np.array([1, 2, 3, 4, 5])


def star_ratings(n_arms, arm, reward=None):
    numpyro.deterministic("reward_values", STARS)
    habit = numpyro.sample("habit", dist.ZeroSumNormal(1.0, event_shape=(5,)))
    with numpyro.plate("arms", n_arms):
        quality = numpyro.sample("quality", dist.Normal(0.0, 0.6))
        divisiveness = numpyro.sample("divisiveness", dist.Normal(0.0, 0.2))
    logits = habit + quality[arm, None] * (STARS - 3) + divisiveness[arm, None] * (STARS - 3) ** 2
    numpyro.sample("reward", dist.Categorical(logits=logits), obs=reward)
