import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probbandit as pb
from tests.support import observe, per_arm


def mean(n_arms):
    return per_arm("mean", dist.Normal(), n_arms)


def with_noise(noise):
    return lambda n_arms, arm, reward=None: observe(dist.Normal(mean(n_arms)[arm], noise[arm]), reward)


def with_site(name, value):
    def model(n_arms, arm, reward=None):
        means = mean(n_arms)
        numpyro.deterministic(name, value(means, arm))
        observe(dist.Normal(means[arm]), reward)

    return model


def stars(values):
    def model(n_arms, arm, reward=None):
        if values is not None:
            numpyro.deterministic("reward_values", values)
        observe(dist.Categorical(per_arm("probs", dist.Dirichlet(jnp.ones(3)), n_arms)[arm]), reward)

    return model


BROKEN = [
    ("normal", "not str"),
    (lambda arm, reward=None: None, r"takes \(arm, reward\)"),
    (pb.models.normal_gamma, r"Call it to make the model: normal_gamma\(...\)"),
    (
        lambda n, arm, reward=None: numpyro.sample("y", dist.Normal(mean(n)[arm]), obs=reward),
        "no sample site named \"reward\".*'y'",
    ),
    (lambda n, arm, reward=None: observe(dist.Normal(mean(n)[arm]), None), "obs=reward"),
    (lambda n, arm, reward=None: observe(dist.Normal(mean(n)), reward), r"mean\[arm\]"),
    (lambda n, arm, reward=None: observe(dist.Normal(mean(n)[arm], np.ones(n)), reward), "indexed by `arm`"),
    (
        lambda n, arm, reward=None: observe(dist.Normal(mean(n)[arm]), reward.ravel()),
        "reward=None.*AttributeError",
    ),
    (
        lambda n, arm, reward=None: observe(dist.Normal(mean(n)[arm] + mean(n)[arm]), reward),
        "Two sample sites",
    ),
    (
        lambda n, arm, reward=None: observe(dist.Normal(mean(len(arm))), reward),
        "'mean' changes with the data",
    ),
    (lambda n, arm, reward=None: observe(dist.Normal(mean(5)[arm]), reward), "5 values.*3 arms"),
    (lambda n, arm, reward=None: observe(dist.Normal(mean(n)[arm], -1.0), reward), "invalid scale"),
    (lambda n, arm, reward=None: observe(dist.Normal(np.tanh(mean(n))[arm]), reward), "tracing"),
    (
        lambda n, arm, reward=None: dist.ZeroInflatedDistribution(dist.LogNormal(), gate=0.5),
        "AssertionError: assert",
    ),
    (
        lambda n, arm, reward=None: observe(dist.Laplace(mean(n)[arm], 1 + (len(arm) > 9999)), reward),
        "their number",
    ),
    (with_noise(jnp.ones(2)), "2 values.*3 arms"),
    (with_noise(jnp.ones(4)), "4 values.*3 arms"),
    (with_noise(np.ones(2)), "3 arms.*size 2"),
    (with_noise(np.ones(4)), "more than 3 values.*3 arms"),
    (with_site("expected_reward", lambda means, arm: means), "one value a row"),
    (with_site("expected_reward", lambda means, arm: jnp.log(-means[arm])), "not finite"),
    (with_site("reward_values", lambda means, arm: jnp.arange(3)), "goes with a Categorical"),
    (stars(None), "reward_values"),
    (stars([1, 2]), "3 categories"),
    (stars([1, 2, 2]), "distinct"),
    (pb.models.gaussian(0, 1, [1, 2]), "reward_sd has 2 values, but there are 3 arms"),
    (pb.models.dirichlet_categorical([1, 2], [1, 1, 1]), "concentration has shape"),
    (pb.models.normal_gamma(mu=0, kappa=1), "no value for alpha, beta.*Pass the values.*fit_prior"),
    (pb.models.beta_bernoulli(alpha=2), "no value for beta"),
]


@pytest.mark.parametrize(("model", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_contract_says_what_to_change(model, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.Bandit(model, 3)


@pytest.mark.parametrize("sd", [0, -1, np.nan, np.inf, [1, 0]])
def test_a_ready_made_model_refuses_an_impossible_hyperparameter(sd):
    with pytest.raises(ValueError, match="prior_sd must be positive and finite"):
        pb.models.gaussian(0, sd, 1)
