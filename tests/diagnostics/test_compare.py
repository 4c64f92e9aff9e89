import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb


def test_any_number_of_clicks_is_scored_exactly():
    trials, clicks = np.array([10**6, 300]), np.array([20_000, 9])
    misses = trials - clicks
    log = pb.read_log({"trials": trials, "successes": clicks}, arm=None)
    priors = {"wrong": (300, 300), "right": (2, 98)}
    table = pb.compare_models({name: pb.models.beta_bernoulli(*ab) for name, ab in priors.items()}, log)
    assert list(table.index) == ["right", "wrong"]
    for name, (alpha, beta) in priors.items():
        rest = alpha + beta + trials - 1
        exact = clicks @ np.log((alpha + clicks - 1) / rest) + misses @ np.log((beta + misses - 1) / rest)
        assert table.loc[name, "elpd"] == pytest.approx(exact, abs=1)
    assert table["reliable"].all()
    assert table.loc["right", ["elpd_diff", "n"]].tolist() == [0, 1_000_300]


def test_a_transform_is_scored_in_the_rewards_units():
    def model(transformed):
        def amounts(n_arms, arm, reward=None):
            mean = numpyro.sample("mean", dist.Normal(5, 1).expand([n_arms]))
            if transformed:
                numpyro.sample(
                    "reward", dist.Normal(mean[arm], 1), obs=None if reward is None else jnp.log(reward)
                )
            else:
                numpyro.sample("reward", dist.LogNormal(mean[arm], 1), obs=reward)

        return amounts

    log = {"arm": [0, 1] * 50, "reward": np.random.default_rng(0).lognormal(5, 1, 100)}
    table = pb.compare_models({"logs": model(True), "lognormal": model(False)}, log)
    assert table["elpd_diff"].min() > -0.5


def test_a_density_is_compared_with_a_probability_as_one():
    log = pb.read_log({"trials": [5000, 5000], "successes": [50, 50]}, arm=None)
    table = pb.compare_models(
        {"normal": pb.models.gaussian(0, 1, 0.1), "clicks": pb.models.beta_bernoulli()}, log
    )
    assert list(table.index) == ["clicks", "normal"]
    assert table.loc["normal", "elpd"] == pytest.approx(100 * stats.norm(0.01, 0.1).logsf(0.5), rel=0.01)


def test_one_reward_under_a_vague_prior_is_unreliable():
    log = {"arm": range(20), "reward": np.random.default_rng(0).normal(size=20)}
    table = pb.compare_models({"vague": pb.models.gaussian(0, 100, 1)}, log)
    assert table["high_k"].item() > 10
    assert not table["reliable"].item()
