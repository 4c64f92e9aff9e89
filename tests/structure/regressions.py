"""Spellings of Bayesian linear regression on three arms and three features, and near misses."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from tests.support import observe, per_arm

COVARIANCE = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.3], [0.0, 0.3, 0.5]])
CENTRE = np.array([1.0, -2.0, 0.5])
PRICES = np.array([1.0, 2.0, -3.0])


def weights(n_arms, scale, size=3):
    return numpyro.sample("w", dist.Normal(0, scale).expand([n_arms, size]).to_event(2))


def precision(n_arms):
    return per_arm("precision", dist.Gamma(3, 2), n_arms)


def dot(w, context):
    return (w * context).sum(-1)


def known_noise(n_arms, arm, reward=None, context=None):
    observe(dist.Normal(dot(weights(n_arms, 2.0)[arm], context), 0.5), reward)


def any_width(n_arms, arm, reward=None, context=None):
    sd = precision(n_arms) ** -0.5
    w = weights(n_arms, 2 * sd[:, None], context.shape[1])
    observe(dist.Normal(jnp.einsum("nd,nd->n", w[arm], context), sd[arm]), reward)


def features_first(n_arms, arm, reward=None, context=None):
    variance = per_arm("variance", dist.InverseGamma(3, 2), n_arms)
    z = numpyro.sample("z", dist.Normal().expand([3, n_arms]).to_event(2))
    means = context @ (2 * z * jnp.sqrt(variance))
    observe(dist.Normal(means[jnp.arange(len(arm)), arm], jnp.sqrt(variance)[arm]), reward)


def correlated(n_arms, arm, reward=None, context=None):
    tau = precision(n_arms)
    w = per_arm("w", dist.MultivariateNormal(CENTRE, COVARIANCE / tau[:, None, None]), n_arms)
    observe(dist.Normal(dot(w[arm], context), tau[arm] ** -0.5), reward)


def by_precision_matrix(n_arms, arm, reward=None, context=None):
    tau = precision(n_arms)
    prior = dist.MultivariateNormal(CENTRE, precision_matrix=np.linalg.inv(COVARIANCE) * tau[:, None, None])
    observe(dist.Normal(dot(per_arm("w", prior, n_arms)[arm], context), tau[arm] ** -0.5), reward)


def standardised(n_arms, arm, reward=None, context=None):
    level = per_arm("level", dist.Normal(5, 3), n_arms)
    mean = level[arm] + dot(weights(n_arms, 1.0)[arm], (context - CENTRE) / 2)
    numpyro.deterministic("expected_reward", PRICES[arm] * mean)
    observe(dist.Normal(mean, 0.5), reward)


def shared_noise(n_arms, arm, reward=None, context=None):
    sd = numpyro.sample("precision", dist.Gamma(3, 2)) ** -0.5
    observe(dist.Normal(dot(weights(n_arms, 2 * sd)[arm], context), sd), reward)


def _with_mean(mean, scale=lambda context: 0.5, worth=None):
    def model(n_arms, arm, reward=None, context=None):
        loc = mean(weights(n_arms, 2.0), arm, context)
        if worth is not None:
            numpyro.deterministic("expected_reward", worth(loc, context))
        observe(dist.Normal(loc, scale(context)), reward)

    return model


def _plain(w, arm, context):
    return dot(w[arm], context)


def prior_ignores_noise(n_arms, arm, reward=None, context=None):
    observe(dist.Normal(dot(weights(n_arms, 2.0)[arm], context), precision(n_arms)[arm] ** -0.5), reward)


def shared_slopes(n_arms, arm, reward=None, context=None):
    slopes = numpyro.sample("slopes", dist.Normal().expand([3]).to_event(1))
    observe(dist.Normal(per_arm("level", dist.Normal(), n_arms)[arm] + context @ slopes, 1), reward)


def product_of_latents(n_arms, arm, reward=None, context=None):
    gain = per_arm("gain", dist.Normal(), n_arms)
    observe(dist.Normal(gain[arm] * dot(weights(n_arms, 2.0)[arm], context), 1), reward)


def anothers_noise(n_arms, arm, reward=None, context=None):
    sd = precision(n_arms) ** -0.5
    observe(dist.Normal(dot(weights(n_arms, sd[:, None])[arm], context), sd[::-1][arm]), reward)


NEAR_MISSES = {
    "clipped features": _with_mean(lambda w, arm, context: dot(w[arm], jnp.clip(context, -1e6, 1e6))),
    "squared features": _with_mean(lambda w, arm, context: dot(w[arm], context * context[:, ::-1])),
    "a threshold": _with_mean(lambda w, arm, x: jnp.where(x[:, 0] > -1e3, dot(w[arm], x), 0)),
    "a neighbour's weights": _with_mean(lambda w, arm, context: dot(w[arm] + 1e-6 * w[::-1][arm], context)),
    "noise by context": _with_mean(_plain, scale=lambda context: 1e3 + context[:, 0]),
    "worth by context": _with_mean(_plain, worth=lambda loc, context: loc - 1e-3 * context[:, 0]),
    "prior ignores noise": prior_ignores_noise,
    "shared slopes": shared_slopes,
    "product of latents": product_of_latents,
    "another's noise": anothers_noise,
}
