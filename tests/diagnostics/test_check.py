import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probbandit as pb
from probbandit.examples import rand_health
from tests.bandit.engines import MODELS, every_engine
from tests.support import observe, per_arm, table

ARM = np.repeat(range(3), [5, 30, 100])


def failed(check):
    return set(check.summary().query("not passed").index)


def drawn(model, n_logs, arm=ARM):
    sites = numpyro.infer.Predictive(model, num_samples=n_logs)(jax.random.key(0), int(arm.max()) + 1, arm)
    return [{"arm": arm, "reward": reward} for reward in np.asarray(sites["reward"], float)]


@pytest.mark.slow
def test_normal_spending_is_flagged():
    check = pb.check(
        pb.models.normal_gamma(), pb.read_log(rand_health(), arm="coinsurance", reward="spending")
    )
    assert {"posterior zeros", "posterior tail"} <= failed(check)
    assert len(check.findings) == 2
    assert "pb.models.revenue" in repr(check)


def test_a_prior_on_the_wrong_scale_is_blamed_first():
    reward = np.random.default_rng(0).normal(5000, 100, len(ARM))
    check = pb.check(MODELS["exact"], {"arm": ARM, "reward": reward})
    assert {"prior mean", "prior-data conflict"} <= failed(check)
    assert check.findings[0].startswith("The average")
    assert all("fit_prior" in finding for finding in check.findings)


def test_overdispersed_counts_are_flagged():
    reward = np.random.default_rng(0).negative_binomial(2, 0.25, len(ARM))
    check = pb.check(pb.models.gamma_poisson(6, 1), {"arm": ARM, "reward": reward})
    assert "posterior spread" in failed(check)
    assert "negative binomial" in check.findings[0]
    within = pd.Series(reward).groupby(ARM).transform(lambda own: own - own.mean())
    assert check.summary().loc["posterior spread", "observed"] == pytest.approx(
        (within @ within / 132) ** 0.5
    )


@pytest.mark.slow
def test_false_alarms_are_rare():
    model = MODELS["exact"]
    assert sum(not pb.check(model, log, seed=seed).passed for seed, log in enumerate(drawn(model, 20))) <= 2


@every_engine
def test_every_engine_passes_its_own_log(model):
    check = pb.check(model, drawn(model, 1)[0])
    assert check.passed, check
    assert ("sampler health" in check.summary().index) == (model in (MODELS["collapsed"], MODELS["mcmc"]))


@pytest.mark.parametrize("summaries", [False, True])
def test_a_prior_that_is_too_sure_misses_held_out_arms(summaries):
    generator = np.random.default_rng(0)
    clicks = generator.binomial(10**6, generator.beta(4, 196, 80))
    rate = clicks / 1e6
    rows = (
        {"count": 10**6, "mean": rate, "variance": rate * (1 - rate)}
        if summaries
        else {"trials": 10**6, "successes": clicks}
    )
    log = pb.read_log(rows, arm=None)
    assert pb.check(pb.models.beta_bernoulli(4, 196), log).passed
    assert {"held-out coverage", "prior spread between arms"} <= failed(
        pb.check(pb.models.beta_bernoulli(40, 1960), log)
    )


@pytest.mark.slow
def test_each_experiment_has_its_own_shared_latents():
    generator = np.random.default_rng(0)
    test = np.repeat(range(6), 4)
    means = generator.normal(0, 50, 6)[test] + generator.normal(0, 1, 24)
    log = {"experiment": test, "arm": np.tile(range(4), 6), "mean": means, "se": 0.5}
    assert pb.check(pb.models.hierarchical_normal(0, 50, 1, spread=1), log).passed
    assert not pb.check(pb.models.gaussian(0, 1, 1), log).passed


def test_values_by_arm_are_paired_by_label():
    model = pb.models.gaussian([0, 100], 1, 1)
    log = {"arm": ["high", "low"] * 2, "reward": [100.5, 0.3, 99.1, -0.9]}
    with pytest.raises(pb.ModelError, match="arms="):
        pb.check(model, log)
    assert pb.check(model, log, arms=["low", "high"]).passed
    assert "prior-data conflict" in failed(pb.check(model, log, arms=["high", "low"]))


def test_an_impossible_reward_names_its_row():
    with pytest.raises(ValueError, match=r"row 2 .* is 0\.5"):
        pb.check(pb.models.beta_bernoulli(), {"arm": [0, 1, 1], "reward": [1, 0, 0.5]})


@pytest.mark.slow
def test_countless_modes_are_a_finding_and_not_a_warning():
    def periodic(n_arms, arm, reward=None):
        angle = numpyro.sample("angle", dist.Normal(0, 50).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(jnp.cos(angle[arm]), 0.1), obs=reward)

    check = pb.check(periodic, {"arm": ARM, "reward": np.random.default_rng(0).normal(0.5, 0.1, len(ARM))})
    assert check.findings[0].startswith("MCMC was unhealthy")


def one_spread(n_arms, arm, reward=None):
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    centre = per_arm("centre", dist.Normal(3.7, 1.0), n_arms)
    observe(dist.LogNormal(centre[arm], spread), reward)


def one_spread_of_logs(n_arms, arm, reward=None):
    centre = per_arm("centre", dist.Normal(3.7, 1.0), n_arms)[arm]
    numpyro.deterministic("expected_reward", jax.numpy.exp(centre + 1.06**2 / 2))
    observe(dist.Normal(centre, 1.06), None if reward is None else jax.numpy.log(reward))


@pytest.mark.parametrize("model", [one_spread, one_spread_of_logs])
@pytest.mark.slow
def test_an_arm_whose_mean_the_model_misses_is_named(model):
    rng = np.random.default_rng(0)
    rewards = {"narrow": rng.lognormal(3.8, 0.9, 5000), "wide": rng.lognormal(3.7, 1.3, 5000)}
    finding = pb.check(model, table(rewards)).findings[0]
    assert any(f"arm {arm!r} average {own.mean():.4g}," in finding for arm, own in rewards.items())
    assert "rank them wrongly" in finding
    assert pb.check(model, table({arm: rng.lognormal(3.7, 1.06, 5000) for arm in rewards})).passed


@pytest.mark.parametrize("model", [pb.models.normal_gamma(), pb.models.linear()], ids=["plain", "contextual"])
@pytest.mark.slow
def test_a_samples_statistic_is_not_given_as_the_logs(model):
    rng, n = np.random.default_rng(0), 90_000
    log = {"arm": rng.integers(0, 3, n), "reward": (rng.random(n) < 0.01) * rng.lognormal(4.4, 0.9, n)}
    log = pb.read_log(log, context=rng.random((n, 1)) if model.__name__ == "linear" else None)
    prior = pb.fit_prior(model, log)
    for seed in range(4):
        summary = pb.check(prior, log, seed=seed).summary()
        assert summary["passed"]["posterior spread"]
        assert summary["observed"]["posterior spread"] == pytest.approx(log.rows.reward.std(), rel=1e-3)
        assert summary["observed"]["posterior zeros"] == np.mean(log.rows.reward == 0)
        assert "in a random 10,000 of the rewards" in summary["finding"]["posterior tail"]


def test_advice_is_not_what_was_just_done_or_what_would_refuse_the_log():
    rng = np.random.default_rng(0)
    log = {"arm": ARM, "reward": rng.standard_cauchy(len(ARM)) * (rng.random(len(ARM)) < 0.6)}
    advice = repr(pb.check(pb.fit_prior(pb.models.normal_gamma(), log), log)).partition("\n")[2]
    assert "pb.models.revenue" in advice
    assert not [
        word for word in ("fit_prior", "normal_gamma", "binomial", "lognormal", "dirichlet") if word in advice
    ]
    elsewhere = {"arm": ARM, "reward": rng.normal(5000, 100, len(ARM))}
    assert "fit_prior" not in repr(pb.check(pb.fit_prior(pb.models.gaussian(), log), elsewhere))
