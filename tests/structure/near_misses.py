"""Models for three arms that come close to a conjugate family and must never take its closed form."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from tests.support import observe, per_arm


def normal_gamma(
    precision_prior=lambda: dist.Gamma(3.0, 2.0),
    mean_prior=lambda precision: dist.Normal(0.0, precision**-0.5),
    loc=lambda mean, precision, arm: mean[arm],
    scale=lambda mean, precision, arm: precision[arm] ** -0.5,
    likelihood=dist.Normal,
    finish=observe,
):
    """Conjugate as it stands; each near miss changes one part."""

    def model(n_arms, arm, reward=None):
        precision = per_arm("precision", precision_prior(), n_arms)
        mean = per_arm("mean", mean_prior(precision), n_arms)
        finish(likelihood(loc(mean, precision, arm), scale(mean, precision, arm)), reward)

    return model


def one_latent(prior, likelihood):
    def model(n_arms, arm, reward=None):
        if isinstance(prior(), dist.Dirichlet):
            numpyro.deterministic("reward_values", jnp.arange(3.0))
        observe(likelihood(per_arm("x", prior(), n_arms), arm), reward)

    return model


def beta(likelihood):
    return one_latent(lambda: dist.Beta(2.0, 2.0), likelihood)


def gamma(likelihood):
    return one_latent(lambda: dist.Gamma(2.0, 2.0), likelihood)


def normal(likelihood):
    return one_latent(lambda: dist.Normal(0.0, 1.0), likelihood)


def dirichlet(likelihood):
    return one_latent(lambda: dist.Dirichlet(jnp.ones(3)), likelihood)


def under(handler):
    def finish(distribution, reward):
        with handler():
            observe(distribution, reward)

    return finish


def penalised(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(), n_arms)
    numpyro.factor("penalty", -1e-9 * (mean**2).sum())
    observe(dist.Normal(mean[arm], 1.0), reward)


def with_factor(distribution, reward):
    numpyro.factor("penalty", -1e-9 * distribution.loc[0] ** 2)
    observe(distribution, reward)


def with_factor_on_data(distribution, reward):
    if reward is not None:
        numpyro.factor("again", distribution.log_prob(reward).sum())
    observe(distribution, reward)


def with_second_observation(distribution, reward):
    numpyro.sample("pilot", dist.Normal(distribution.loc[0], 1.0), obs=0.3)
    observe(distribution, reward)


def observing(transform):
    return lambda distribution, reward: observe(distribution, None if reward is None else transform(reward))


def shared_precision(n_arms, arm, reward=None):
    precision = numpyro.sample("precision", dist.Gamma(3.0, 2.0))
    mean = per_arm("mean", dist.Normal(0.0, precision**-0.5), n_arms)
    observe(dist.Normal(mean[arm], precision**-0.5), reward)


def hierarchy(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(numpyro.sample("mu", dist.Normal()), 1.0), n_arms)
    observe(dist.Normal(mean[arm], 1.0), reward)


def prior_from_rewards(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(0.0 if reward is None else reward.mean(), 1.0), n_arms)
    observe(dist.Normal(mean[arm], 1.0), reward)


def prior_from_counts(n_arms, arm, reward=None):
    mean = per_arm("mean", dist.Normal(0.0, 1.0 + jnp.bincount(arm, length=n_arms)), n_arms)
    observe(dist.Normal(mean[arm], 1.0), reward)


def noise_from_extreme_rewards(n_arms, arm, reward=None):
    scale = 1.0 if reward is None else jnp.where(reward > 1e6, 2.0, 1.0)
    observe(dist.Normal(per_arm("mean", dist.Normal(), n_arms)[arm], scale), reward)


def masked_prior(n_arms, arm, reward=None):
    observe(dist.Normal(per_arm("mean", dist.Normal().mask(False), n_arms)[arm], 1.0), reward)


def tempered_prior(n_arms, arm, reward=None):
    with handlers.scale(scale=0.5):
        mean = per_arm("mean", dist.Normal(), n_arms)
    observe(dist.Normal(mean[arm], 1.0), reward)


class Lookalike(dist.Normal):
    def log_prob(self, value):
        return dist.Laplace(self.loc, self.scale).log_prob(value)


NEAR_MISSES = {
    "mean independent of precision": normal_gamma(mean_prior=lambda precision: dist.Normal(0.0, 1.0)),
    "variance used as scale": normal_gamma(scale=lambda m, p, arm: 1 / p[arm]),
    "exponent a little off": normal_gamma(mean_prior=lambda p: dist.Normal(0.0, p**-0.5000001)),
    "gamma on the variance": normal_gamma(
        mean_prior=lambda p: dist.Normal(0.0, p**0.5), scale=lambda m, p, arm: p[arm] ** 0.5
    ),
    "inverse gamma on the precision": normal_gamma(precision_prior=lambda: dist.InverseGamma(3.0, 2.0)),
    "lognormal precision": normal_gamma(precision_prior=lambda: dist.LogNormal()),
    "mean centred on the precision": normal_gamma(mean_prior=lambda p: dist.Normal(1e-9 * p, p**-0.5)),
    "student-t prior": normal_gamma(mean_prior=lambda p: dist.StudentT(1e6, 0.0, p**-0.5)),
    "truncated prior": normal_gamma(mean_prior=lambda p: dist.TruncatedNormal(0.0, p**-0.5, low=-100.0)),
    "student-t rewards": normal_gamma(likelihood=lambda loc, scale: dist.StudentT(1e6, loc, scale)),
    "subclass of Normal": normal_gamma(likelihood=Lookalike),
    "distant clip": normal_gamma(loc=lambda m, p, arm: jnp.clip(m[arm], -1e40, 1e40)),
    "distant where": normal_gamma(loc=lambda m, p, arm: jnp.where(m > 1e40, 0.0, m)[arm]),
    "floor on the scale": normal_gamma(scale=lambda m, p, arm: jnp.maximum(p[arm] ** -0.5, 1e-12)),
    "jitter on the scale": normal_gamma(scale=lambda m, p, arm: p[arm] ** -0.5 + 1e-15),
    "jitter on the precision": normal_gamma(scale=lambda m, p, arm: (p[arm] + 1e-15) ** -0.5),
    "reversed precision": normal_gamma(scale=lambda m, p, arm: p[::-1][arm] ** -0.5),
    "reversed precision in the prior": normal_gamma(mean_prior=lambda p: dist.Normal(0.0, p[::-1] ** -0.5)),
    "pooled precision": normal_gamma(scale=lambda m, p, arm: p.mean() ** -0.5),
    "leak from a neighbour": normal_gamma(loc=lambda m, p, arm: (m + 1e-6 * jnp.roll(m, 1))[arm]),
    "centred means": normal_gamma(loc=lambda m, p, arm: (m - m.mean())[arm]),
    "two arms share a mean": normal_gamma(loc=lambda m, p, arm: m[jnp.minimum(arm, 1)]),
    "root of a square": normal_gamma(loc=lambda m, p, arm: jnp.sqrt(m**2)[arm]),
    "faint square": normal_gamma(loc=lambda m, p, arm: (m + 1e-300 * m * m)[arm]),
    "stopped gradient": normal_gamma(loc=lambda m, p, arm: jax.lax.stop_gradient(jnp.tanh(m))[arm]),
    "drift over rows": normal_gamma(loc=lambda m, p, arm: m[arm] + 1e-6 * jnp.arange(len(arm))),
    "carry-over between rows": normal_gamma(loc=lambda m, p, arm: m[jnp.roll(arm, 1)]),
    "noise by number of rows": normal_gamma(scale=lambda m, p, arm: (p[arm] / len(arm)) ** -0.5),
    "branch on many rows": normal_gamma(
        scale=lambda m, p, arm: p[arm] ** -0.5 * (2 if len(arm) > 500_000 else 1)
    ),
    "clip for many rows": normal_gamma(
        loc=lambda m, p, arm: jnp.clip(m, -50, 50)[arm] if len(arm) > 1000 else m[arm]
    ),
    "factor": penalised,
    "factor on a row": normal_gamma(finish=with_factor),
    "factor only with data": normal_gamma(finish=with_factor_on_data),
    "second observation": normal_gamma(finish=with_second_observation),
    "tempered likelihood": normal_gamma(finish=under(lambda: handlers.scale(scale=0.99))),
    "masked likelihood": normal_gamma(finish=under(lambda: handlers.mask(mask=False))),
    "log of the reward": normal_gamma(finish=observing(jnp.log)),
    "doubled reward": normal_gamma(finish=observing(lambda reward: 2 * reward)),
    "reversed rewards": normal_gamma(finish=observing(lambda reward: reward[::-1])),
    "clipped reward": normal_gamma(finish=observing(lambda reward: jnp.minimum(reward, 1e6))),
    "shared precision": shared_precision,
    "hierarchy": hierarchy,
    "prior from rewards": prior_from_rewards,
    "prior from counts": prior_from_counts,
    "noise from extreme rewards": noise_from_extreme_rewards,
    "masked prior": masked_prior,
    "tempered prior": tempered_prior,
    "logit-normal": normal(lambda x, arm: dist.Bernoulli(logits=x[arm])),
    "lognormal rewards": normal(lambda x, arm: dist.LogNormal(x[arm], 1.0)),
    "beta as logits": beta(lambda x, arm: dist.Bernoulli(logits=x[arm])),
    "damped rate": beta(lambda x, arm: dist.Bernoulli(0.999999 * x[arm])),
    "squared rate": beta(lambda x, arm: dist.Bernoulli(x[arm] ** 2)),
    "clipped rate": beta(lambda x, arm: dist.Bernoulli(jnp.clip(x[arm], 1e-6, 1 - 1e-6))),
    "narrow uniform": one_latent(lambda: dist.Uniform(0.0, 0.5), lambda x, arm: dist.Bernoulli(x[arm])),
    "background rate": gamma(lambda x, arm: dist.Poisson(x[arm] + 1e-12)),
    "inverted Poisson rate": gamma(lambda x, arm: dist.Poisson(1 / x[arm])),
    "zero-inflated": gamma(lambda x, arm: dist.ZeroInflatedPoisson(0.01, x[arm])),
    "gamma on the exponential mean": gamma(lambda x, arm: dist.Exponential(1 / x[arm])),
    "smoothed categories": dirichlet(lambda x, arm: dist.Categorical(0.97 * x[arm] + 0.01)),
    "dirichlet as logits": dirichlet(lambda x, arm: dist.Categorical(logits=x[arm])),
    "confused categories": dirichlet(lambda x, arm: dist.Categorical(x[arm] @ (0.7 * jnp.eye(3) + 0.1))),
}
