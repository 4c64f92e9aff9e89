"""Discrete latents are summed out. The references are sums and grids."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import probbandit as pb
from tests.bandit.declarations import assert_draws, assert_posterior, nuts
from tests.support import observe, per_arm, table, trained


def moments(values, log_density):
    weights = special.softmax(log_density, axis=-1)
    mean = (weights * values).sum(axis=-1)
    return mean, ((weights * values**2).sum(axis=-1) - mean**2) ** 0.5


def contaminated(n_arms, arm, reward=None):
    share = per_arm("share", dist.Beta(1, 3), n_arms)
    with numpyro.plate("rows", len(arm)):
        is_keen = numpyro.sample("is_keen", dist.Bernoulli(share[arm]), infer={"enumerate": "parallel"})
        observe(dist.Normal(jnp.array([0.0, 3.0])[is_keen], 1.0), reward)


@pytest.mark.slow
def test_a_rows_own_latent_makes_a_mixture():
    rng, share = np.random.default_rng(0), np.linspace(0.0005, 0.9995, 1000)
    rewards = rng.normal(3 * (rng.random((2, 40)) < [[0.2], [0.5]]))
    densities = (1 - share) * stats.norm.pdf(rewards)[..., None] + share * stats.norm(3).pdf(rewards)[
        ..., None
    ]
    expected = moments(3 * share, np.log(densities).sum(axis=1) + stats.beta(1, 3).logpdf(share))
    assert_posterior(trained(contaminated, dict(enumerate(rewards))).summary(), *expected)


@pytest.mark.slow
def test_a_mixture_is_checked_fitted_and_simulated():
    def fitted(n_arms, arm, reward=None):
        share = per_arm("share", dist.Beta(1, 3), n_arms)
        is_keen = numpyro.sample("is_keen", dist.Bernoulli(share[arm]))
        observe(dist.Normal(numpyro.param("gain", 2.0) * is_keen, 1.0), reward)

    rng = np.random.default_rng(0)
    log = table(dict(enumerate(rng.normal(3 * (rng.random((8, 150)) < rng.beta(1, 3, (8, 1)))))))
    assert pb.check(contaminated, log).passed
    found = pb.fit_prior(fitted, log).summary().loc["gain"]
    assert abs(found["estimate"] - 3) < 3 * found["se"]
    bandits = {"it": pb.Bandit(contaminated, 2), "even": pb.Bandit(None, 2, policy=pb.policies.Uniform())}
    regret = pb.simulate(contaminated, bandits, horizon=100, runs=16, seed=0).summary()["regret"]
    assert regret["it"] < regret["even"] / 2


@pytest.mark.slow
def test_outcomes_that_share_a_rows_latent_agree_with_nuts_on_their_sum():
    def declared(n_arms, arm, age, clicks=None, reward=None):
        share = per_arm("share", dist.Beta(2, 2), n_arms)
        is_keen = numpyro.sample("is_keen", dist.Bernoulli(share[arm] ** age))
        numpyro.sample("clicks", dist.Poisson(1 + 3 * is_keen), obs=clicks)
        observe(dist.Normal(2 * is_keen, 1.0), reward)

    def summed(n_arms, arm, age, clicks, reward):
        keen = per_arm("share", dist.Beta(2, 2), n_arms)[arm] ** age
        parts = [
            dist.Poisson(1 + 3 * z).log_prob(clicks) + dist.Normal(2 * z).log_prob(reward) for z in (0, 1)
        ]
        numpyro.factor("rows", jnp.logaddexp(jnp.log1p(-keen) + parts[0], jnp.log(keen) + parts[1]).sum())

    rng, arm, age = np.random.default_rng(0), np.arange(40) % 2, 1 + np.arange(40) // 20
    is_keen = rng.random(40) < 0.3 + 0.5 * arm
    log = {"arm": arm, "age": age, "clicks": rng.poisson(1 + 3 * is_keen), "reward": rng.normal(2 * is_keen)}
    bandit = pb.Bandit(declared, 2, seed=0)
    bandit.update_many(log)
    assert_draws(bandit.summary(context={"age": 2}), 2 * nuts(summed, 2, **log)["share"] ** 2)


def spike_and_slab(n_arms, arm, reward=None):
    share = numpyro.sample("share", dist.Beta(1, 1))
    works, effect = per_arm("works", dist.Bernoulli(share), n_arms), per_arm("effect", dist.Normal(), n_arms)
    observe(dist.Normal((works * effect)[arm], 1.0), reward)


@pytest.mark.parametrize("n_arms", [2, 30])
@pytest.mark.slow
def test_each_arms_own_latent(n_arms):
    mean, share = np.linspace(0, 1.5, n_arms), np.linspace(0.0005, 0.9995, 1000)[:, None]
    null, effect = (1 - share) * stats.norm(0, 0.5).pdf(mean), share * stats.norm(0, 1.25**0.5).pdf(mean)
    works = special.softmax(np.log(null + effect).sum(axis=1)) @ (effect / (null + effect))
    first, second = works * 0.8 * mean, works * ((0.8 * mean) ** 2 + 0.2)
    bandit = trained(spike_and_slab, {arm: [own] * 4 for arm, own in enumerate(mean)})
    assert_posterior(bandit.summary(), first, (second - first**2) ** 0.5)
    np.testing.assert_allclose(bandit.to_arviz().posterior["works"].mean(["chain", "draw"]), works, atol=0.05)


@pytest.mark.parametrize("engine", ["collapsed", "mcmc"])
@pytest.mark.slow
def test_a_shared_latent(engine):
    def model(n_arms, arm, reward=None):
        centre = jnp.array([-1.0, 0.0, 2.0])[
            numpyro.sample("regime", dist.Categorical(np.array([0.5, 0.3, 0.2])))
        ]
        observe(dist.Normal(per_arm("mean", dist.Normal(centre, 1), n_arms)[arm], 1.0), reward)

    centre = np.array([-1, 0, 2])
    mean, sd = moments(centre, np.log([0.5, 0.3, 0.2]) + stats.norm(centre, 2**0.5).logpdf(1))
    summary = trained(model, {0: [1.0], 1: []}, engine=engine).summary()
    assert_posterior(summary, np.array([(mean + 1) / 2, mean]), np.array([sd**2 / 4 + 0.5, sd**2 + 1]) ** 0.5)


def rivals(n_arms, arm, reward=None):
    is_on = per_arm("is_on", dist.Bernoulli(0.5), n_arms)
    observe(dist.Normal((is_on / (1 + is_on.sum()))[arm] * 4, 1.0), reward)


@pytest.mark.slow
def test_arms_whose_latents_interact_are_summed_together():
    states, rewards = np.array(list(itertools.product([0, 1], repeat=3))), np.array([0.2, 1.0, 1.5])
    means = 4 * states / (1 + states.sum(axis=1, keepdims=True))
    expected = moments(means.T, stats.norm(means).logpdf(rewards).sum(axis=1))
    assert_posterior(trained(rivals, dict(enumerate(rewards[:, None]))).summary(), *expected)
    with pytest.raises(pb.ModelError, match="'is_on' would take more than 4,096 states"):
        pb.Bandit(rivals, 20)


@pytest.mark.slow
def test_a_fit_sums_over_arms_and_experiments_own_latents():
    def model(n_arms, arm, reward=None):
        share = numpyro.param("share", 0.5, constraint=dist.constraints.unit_interval)
        shift = numpyro.sample("is_late", dist.Bernoulli(0.5))
        works, effect = (
            per_arm("works", dist.Bernoulli(share), n_arms),
            per_arm("effect", dist.Normal(), n_arms),
        )
        observe(dist.Normal((works * effect)[arm] + shift, 0.3), reward)

    rng = np.random.default_rng(0)
    rewards = rng.normal(
        (rng.random((6, 20)) < 0.3) * rng.normal(size=(6, 20)) + np.arange(6)[:, None] % 2, 0.3
    )
    share, shift = np.linspace(0.001, 0.999, 999)[:, None, None, None], np.array([0, 1])[:, None, None]
    densities = (1 - share) * stats.norm(shift, 0.3).pdf(rewards) + share * stats.norm(shift, 1.09**0.5).pdf(
        rewards
    )
    evidence = special.logsumexp(np.log(densities).sum(axis=-1), axis=1, b=0.5).sum(axis=-1)
    log = {"experiment": np.arange(120) // 20, "arm": np.arange(120) % 20, "reward": rewards.ravel()}
    prior = pb.fit_prior(model, log, regularize=False)
    assert prior.params["share"] == pytest.approx(share.ravel()[evidence.argmax()], abs=0.003)
    assert prior.log_evidence == pytest.approx(evidence.max(), abs=0.01)
    assert np.corrcoef(prior.shrinkage(log)["posterior"], rewards.ravel())[0, 1] > 0.95
