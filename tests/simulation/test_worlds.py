import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from probbandit.logs import Encoding
from probbandit.simulation.truths import from_model
from probbandit.variates import JaxVariates, seed_words
from tests.support import observe

N = 20_000
LEVEL = np.array([0.2, 0.5, 0.7])
STARS = stats.rv_discrete(values=([1, 2, 5], [0.5, 0.1, 0.4]))


def stars(level):
    numpyro.deterministic("reward_values", np.array([5, 1, 2]))
    return dist.Categorical(jnp.stack([0.9 - level, level, 0.1 + 0 * level], axis=-1))


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (lambda level: dist.Normal(level, 2.0), stats.norm(0.5, 2)),
        (lambda level: dist.Bernoulli(level / 2), stats.bernoulli(0.25)),
        (lambda level: dist.Beta(level, 3.0), stats.beta(0.5, 3)),
        (lambda level: dist.Poisson(8 * level), stats.poisson(4)),
        (lambda level: dist.Poisson(4e4 * level), stats.poisson(2e4)),
        (lambda level: dist.Poisson(2e9 * level), stats.poisson(1e9)),
        (lambda level: dist.LogNormal(level, level), stats.lognorm(0.5, scale=np.exp(0.5))),
        (stars, STARS),
    ],
)
@pytest.mark.slow
def test_rewards_come_from_the_pulled_arm(likelihood, expected):
    def model(n_arms, arm, reward=None):
        observe(likelihood(LEVEL[arm]), reward)

    truth = from_model(model, [0, 1, 2], Encoding(), None, N, np.random.default_rng(0))
    np.testing.assert_allclose(truth.worth[:, 1], expected.mean())
    random = JaxVariates(seed_words(np.random.default_rng(0)), (N,))
    rewards = np.asarray(jax.device_put(truth.environment).reward(jnp.ones(N, int), random))
    points = expected.ppf([0.1, 0.3, 0.5, 0.55, 0.9])
    np.testing.assert_allclose(
        (rewards[:, None] <= points).mean(axis=0), expected.cdf(points), atol=2 / N**0.5
    )
