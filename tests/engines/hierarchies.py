"""Hierarchical models for the sampled engines' tests."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from tests.support import observe, per_arm

SCHOOLS = {"arm": range(8), "reward": [28, 8, -3, 7, -1, 1, 18, 12]}
SCHOOL_SD = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools(centred):
    """Its worth shows mu on the first arm and tau on the second."""

    def model(n_arms, arm, reward=None):
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
        effect = (
            per_arm("effect", dist.Normal(mu, tau), n_arms)
            if centred
            else mu + tau * per_arm("z", dist.Normal(), n_arms)
        )
        numpyro.deterministic("expected_reward", jnp.select([arm == 0, arm == 1], [mu, tau], effect[arm]))
        observe(dist.Normal(effect[arm], SCHOOL_SD[arm]), reward)

    return model


def normal(n_arms, arm, reward=None):
    level, spread = (
        numpyro.sample("level", dist.Normal(0, 2)),
        numpyro.sample("spread", dist.LogNormal(0, 0.4)),
    )
    noise = numpyro.sample("noise", dist.LogNormal(0, 0.3))
    observe(dist.Normal((level + spread * per_arm("z", dist.Normal(), n_arms))[arm], noise), reward)


def normal_gamma(n_arms, arm, reward=None):
    level, beta = numpyro.sample("level", dist.Normal(0, 2)), numpyro.sample("beta", dist.Gamma(5, 2))
    sd = per_arm("precision", dist.Gamma(5, beta), n_arms) ** -0.5
    observe(dist.Normal(per_arm("mean", dist.Normal(level, sd), n_arms)[arm], sd[arm]), reward)


def bernoulli(n_arms, arm, reward=None):
    level, strength = numpyro.sample("level", dist.Beta(4, 4)), numpyro.sample("strength", dist.Gamma(10, 1))
    rate = per_arm("rate", dist.Beta(level * strength, (1 - level) * strength), n_arms)
    numpyro.deterministic("expected_reward", (1.0 + arm) * rate[arm])
    observe(dist.Bernoulli(rate[arm]), reward)


def poisson(n_arms, arm, reward=None):
    level = numpyro.sample("level", dist.LogNormal(0.5, 0.7))
    observe(dist.Poisson(level * per_arm("ratio", dist.Gamma(5, 5), n_arms)[arm]), reward)


def categorical(n_arms, arm, reward=None):
    numpyro.deterministic("reward_values", np.array([5, 1, 2.5]))
    usual = 10 * numpyro.sample("usual", dist.Dirichlet(np.full(3, 4.0)))
    observe(dist.Categorical(per_arm("probs", dist.Dirichlet(usual), n_arms)[arm]), reward)


HIERARCHIES = {
    "Normal with known variances": normal,
    "Normal-Gamma": normal_gamma,
    "Beta-Bernoulli": bernoulli,
    "Gamma-Poisson": poisson,
    "Dirichlet-Categorical": categorical,
}


def near_hierarchy(loc):
    def model(n_arms, arm, reward=None):
        level = numpyro.sample("level", dist.Normal())
        observe(dist.Normal(loc(level, per_arm("mean", dist.Normal(level), n_arms))[arm]), reward)

    return model


def shared_from_arms(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(), n_arms)
    observe(dist.Normal(mean[arm] + numpyro.sample("level", dist.Normal(mean.mean()))), reward)


def shared_ceiling(n_arms, arm, reward=None):
    ceiling = jnp.minimum(numpyro.sample("ceiling", dist.Normal(5, 1)), 1)
    observe(dist.Bernoulli(ceiling * per_arm("rate", dist.Beta(2, 2), n_arms)[arm]), reward)


NEAR_HIERARCHIES = [
    near_hierarchy(lambda level, mean: jnp.where(level > 50, mean[::-1], mean)),
    near_hierarchy(lambda level, mean: mean + jnp.maximum(level - 1.5, 0) * mean[::-1]),
    near_hierarchy(lambda level, mean: jnp.maximum(mean, level - 50)),
    shared_from_arms,
    shared_ceiling,
]
