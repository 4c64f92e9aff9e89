"""Conjugate models for three arms, as different people might write them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.reparam import LocScaleReparam

import probbandit as pb
from tests.support import FAMILIES, observe, per_arm

SPELLINGS = {f"ready-made {family}": (family, model) for family, (model, _) in FAMILIES.items()}
SPELLINGS["ready-made, by arm"] = ("Normal-Gamma", pb.models.normal_gamma([0, 1, 2], [1, 2, 3], [3, 4, 5], 2))
SPELLINGS["ready-made known variances by arm"] = (
    "Normal with known variances",
    pb.models.gaussian(0, 1, [1, 2, 3]),
)
NOISE = np.array([0.5, 1.0, 2.0])


def spelling(family):
    def register(model):
        SPELLINGS[model.__name__] = (family, model)
        return model

    return register


normal_gamma, normal = spelling("Normal-Gamma"), spelling("Normal with known variances")
bernoulli, poisson = spelling("Beta-Bernoulli"), spelling("Gamma-Poisson")
exponential, categorical = spelling("Gamma-Exponential"), spelling("Dirichlet-Categorical")


@normal_gamma
def ratings(n_arms, arm, reward=None):
    positive = dist.constraints.positive
    mu = numpyro.param("mu", 3.0)
    kappa = numpyro.param("kappa", 1.0, constraint=positive)
    alpha = numpyro.param("alpha", 3.0, constraint=positive)
    beta = numpyro.param("beta", 2.0, constraint=positive)
    with numpyro.plate("arms", n_arms):
        precision = numpyro.sample("precision", dist.Gamma(alpha, beta))
        mean = numpyro.sample("mean", dist.Normal(mu, (kappa * precision) ** -0.5))
    numpyro.sample("reward", dist.Normal(mean[arm], precision[arm] ** -0.5), obs=reward)


@normal_gamma
def misleading_names_and_sqrt(n_arms, arm, reward=None):
    tau = per_arm("mean", dist.Gamma(3, 2), n_arms)
    theta = per_arm("precision", dist.Normal(1, 1 / jnp.sqrt(2 * tau)), n_arms)
    observe(dist.Normal(theta[arm], 1 / jnp.sqrt(tau[arm])), reward)


@normal_gamma
def inverse_gamma_variance(n_arms, arm, reward=None):
    variance = per_arm("variance", dist.InverseGamma(3.0, 2.0), n_arms)
    mean = per_arm("mean", dist.Normal(1.0, jnp.sqrt(variance / 0.5)), n_arms)
    observe(dist.Normal(mean[arm], jnp.sqrt(variance)[arm]), reward)


@normal_gamma
def to_event_and_rsqrt(n_arms, arm, reward=None):
    precision = numpyro.sample("precision", dist.Gamma(3.0, 2.0).expand([n_arms]).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(0.0, jax.lax.rsqrt(precision)).to_event(1))
    observe(dist.Normal(mean[arm], jnp.power(precision, -0.5)[arm]).to_event(1), reward)


@normal_gamma
def non_centred_normal_gamma(n_arms, arm, reward=None):
    z = per_arm("z", dist.Normal(), n_arms)
    sd = numpyro.deterministic("sd", per_arm("precision", dist.Gamma(4.0, 2.0), n_arms) ** -0.5)
    observe(dist.Normal((1.5 - 2 * sd * z)[arm], sd[arm]), reward)


@normal_gamma
def hyperparameters_by_arm_in_a_row_plate(n_arms, arm, reward=None):
    precision = per_arm(
        "precision", dist.Gamma(jnp.array([3.0, 4.0, 5.0]), jnp.array([1.0, 2.0, 3.0])), n_arms
    )
    mean = per_arm("mean", dist.Normal(jnp.arange(n_arms) / n_arms, (n_arms * precision) ** -0.5), n_arms)
    with numpyro.plate("rows", len(arm)):
        observe(dist.Normal(jnp.take(mean, arm), jnp.reciprocal(jnp.sqrt(precision))[arm]), reward)


@normal_gamma
def scaled_chi_squared_through_jit(n_arms, arm, reward=None):
    sd = jax.jit(lambda chi: jnp.sqrt(6 * 0.8 / chi))(per_arm("chi", dist.Chi2(6.0), n_arms))
    mean = per_arm("mean", dist.Normal(1.0, 3 * sd), n_arms)
    observe(dist.Normal(mean[arm], NOISE[arm] * sd[arm]), reward)


@normal
def numpy_noise_by_arm(n_arms, arm, reward=None):
    observe(dist.Normal(per_arm("mean", dist.Normal(0, 2), n_arms)[arm], NOISE[arm]), reward)


@normal
def sample_shape_and_offset(n_arms, arm, reward=None):
    lift = numpyro.sample("lift", dist.Normal(0.2, 1), sample_shape=(n_arms,))
    observe(dist.Normal(1 + 0.5 * lift[arm], jnp.exp(0.1)), reward)


@normal
def one_hot(n_arms, arm, reward=None):
    observe(dist.Normal(jax.nn.one_hot(arm, n_arms) @ per_arm("mean", dist.Normal(1, 1), n_arms), 1), reward)


@normal
def noise_chosen_by_where(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(1, 1), n_arms)
    observe(dist.Normal(mean.at[arm].get(), jnp.where(arm == 0, 0.5, 2.0)), reward)


@normal
def reparameterised_by_a_handler(n_arms, arm, reward=None):
    with numpyro.handlers.reparam(config={"mean": LocScaleReparam(0)}):
        mean = per_arm("mean", dist.Normal(1.0, 2.0), n_arms)
    observe(dist.Normal(mean[arm], 1.0), reward)


@bernoulli
def uniform_rate(n_arms, arm, reward=None):
    observe(dist.Bernoulli(probs=per_arm("p", dist.Uniform(0, 1), n_arms)[arm]), reward)


@bernoulli
def failure_rate(n_arms, arm, reward=None):
    observe(dist.Bernoulli(1 - per_arm("bounce", dist.Beta(6, 2), n_arms)[arm]), reward)


@bernoulli
def mean_and_strength(n_arms, arm, reward=None):
    rate = per_arm("rate", dist.BetaProportion(jnp.array([0.2, 0.4, 0.6]), 8.0), n_arms)
    observe(dist.BernoulliProbs(rate[arm]), None if reward is None else reward.astype(jnp.int32))


@poisson
def exposure_by_arm(n_arms, arm, reward=None):
    observe(dist.Poisson(per_arm("rate", dist.Gamma(2, 1), n_arms)[arm] * NOISE[arm]), reward)


@poisson
def exponential_prior(n_arms, arm, reward=None):
    observe(dist.Poisson(per_arm("rate", dist.Exponential(0.5), n_arms)[arm]), reward)


@exponential
def inverse_gamma_mean(n_arms, arm, reward=None):
    observe(dist.Exponential(1 / per_arm("mean", dist.InverseGamma(6.0, 5.0), n_arms)[arm]), reward)


@exponential
def rate_per_hour(n_arms, arm, reward=None):
    observe(dist.Exponential(per_arm("hourly", dist.Gamma(6.0, 0.1), n_arms)[arm] / 60), reward)


@categorical
def dirichlet_by_arm(n_arms, arm, reward=None):
    numpyro.deterministic("reward_values", jnp.array([5, 1, 2.5]))
    probs = numpyro.sample("probs", dist.Dirichlet(1 + jnp.triu(jnp.ones((n_arms, 3)))).to_event(1))
    observe(dist.Categorical(probs=probs[arm, :]), reward)
