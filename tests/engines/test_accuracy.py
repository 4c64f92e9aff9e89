"""The sampled engines against published answers, closed forms, quadrature and calibration."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb
from models.outliers import outliers
from tests.engines.hierarchies import HIERARCHIES, NEAR_HIERARCHIES, SCHOOLS, eight_schools, normal
from tests.structure.test_conjugacy import ARM, nuts_worth
from tests.support import FAMILIES, assert_same_mean, observe, per_arm, table, trained

LEAST_ESS = 1000
"""Of a summary's 4,096 draws, on these well-behaved models."""


def assert_same_posterior(found, expected, ess=LEAST_ESS):
    np.testing.assert_array_less(abs(found["mean"] - expected["mean"]), 4 * expected["sd"] / ess**0.5)
    # The error of a sample deviation, for a kurtosis of up to 7.
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=4 * (1.5 / ess) ** 0.5)


@pytest.mark.parametrize(("engine", "centred"), [("collapsed", True), ("collapsed", False), ("mcmc", False)])
@pytest.mark.slow_after_first
def test_eight_schools_matches_posteriordb(engine, centred):
    bandit = pb.Bandit(eight_schools(centred), 8, engine="mcmc" if engine == "mcmc" else "auto", seed=0)
    bandit.update_many(SCHOOLS)
    assert bandit.engine == engine
    for draws, published in zip(bandit.draws(32_768).T, [4.41, 3.60], strict=False):
        assert_same_mean(draws.mean(), draws.std() / 10_000**0.5, published, 0.03)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow_after_first
def test_a_conjugate_model_forced_onto_mcmc_matches_its_closed_form(family):
    model, rewards = FAMILIES[family]
    history = {"few": rewards, "many": rewards[:2] * 400 + rewards[2:] * 100, "none": []}
    forced = trained(model, history, engine="mcmc")
    assert forced.engine == "mcmc"
    assert_same_posterior(forced.summary(), trained(model, history).summary())


@pytest.mark.parametrize("family", HIERARCHIES)
@pytest.mark.slow
def test_a_hierarchy_is_collapsed_and_agrees_with_nuts_on_the_rows(family):
    reward = np.resize(FAMILIES[family][1], len(ARM))
    bandit = pb.Bandit(HIERARCHIES[family], 3, seed=0)
    bandit.update_many({"arm": ARM, "reward": reward})
    assert bandit.engine == "collapsed"
    assert f"the arms are {family}." in bandit.explain()
    sampled = nuts_worth(HIERARCHIES[family], reward, 6000) * ([1, 2, 3] if family == "Beta-Bernoulli" else 1)
    assert_same_posterior(bandit.summary(), {"mean": sampled.mean(axis=0), "sd": sampled.std(axis=0)})


@pytest.mark.parametrize("model", NEAR_HIERARCHIES)
def test_a_near_hierarchy_is_not_collapsed(model):
    with pytest.raises(pb.ModelError, match="collapsed engine cannot serve"):
        pb.Bandit(model, 3, engine="collapsed")


def test_rows_match_quadrature():
    rewards = np.append(np.round(np.random.default_rng(0).normal(9, 2, 700), 1), 300)
    centre, log_scale = np.meshgrid(np.linspace(8, 10, 101), np.linspace(0, 1, 51))
    log_density = stats.t(4, centre, np.exp(log_scale)).logpdf(rewards[:, None, None]).sum(axis=0)
    log_density += stats.norm(10, 5).logpdf(centre) + stats.norm(0.5, 0.7).logpdf(log_scale)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(centre, weights=weights)
    expected = {
        "mean": np.array([mean, 10]),
        "sd": np.array([np.average((centre - mean) ** 2, weights=weights) ** 0.5, 5]),
    }
    assert_same_posterior(trained(outliers, {"a": rewards, "b": []}).summary(), expected)


@pytest.mark.slow
def test_factors_scales_and_transformed_rewards_count():
    def model(n_arms, arm, reward=None):
        mean = per_arm("mean", dist.ImproperUniform(dist.constraints.real, (), ()), n_arms)
        numpyro.factor("prior", -((mean - 1) ** 2).sum() / 2)
        with numpyro.handlers.scale(scale=0.25):
            observe(dist.Normal(mean[arm], 1.0), None if reward is None else jnp.log(reward))

    bandit, exact = pb.Bandit(model, 2, seed=0), pb.Bandit(pb.models.gaussian(1, 1, 2), 2)
    assert_same_posterior(bandit.summary(), exact.summary())
    bandit.update_many(table({0: np.exp([3, 4, 5])}))
    exact.update_many(table({0: [3, 4, 5]}))
    assert_same_posterior(bandit.summary(), exact.summary())
    with pytest.raises(ValueError, match=r"is -1.0.*finite density"):
        bandit.update(0, -1)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-6), (0, 1e6)])
@pytest.mark.slow
def test_any_offset_and_scale(offset, scale):
    model = pb.models.gaussian(offset, 2 * scale, scale)
    history = {"a": offset + scale * np.array([0.3, 1.7] * 5000), "b": [offset - scale]}
    assert_same_posterior(trained(model, history, engine="mcmc").summary(), trained(model, history).summary())


def normal_truth(rng):
    mean = rng.normal(rng.normal(0, 2), rng.lognormal(0, 0.4), 3)
    return mean, rng.normal(mean[ARM], rng.lognormal(0, 0.3))


def outliers_truth(rng):
    centre = rng.normal(10, 5, 3)
    return centre, centre[ARM] + rng.lognormal(0.5, 0.7, 3)[ARM] * rng.standard_t(4, len(ARM))


def normal_gamma_truth(rng):
    sd = rng.gamma(3, 1 / 2, 3) ** -0.5
    mean = rng.normal(1, sd / 0.5**0.5)
    return mean, rng.normal(mean[ARM], sd[ARM])


@pytest.mark.parametrize(
    ("engine", "model", "truth"),
    [
        ("exact", FAMILIES["Normal-Gamma"][0], normal_gamma_truth),
        ("collapsed", normal, normal_truth),
        ("mcmc", outliers, outliers_truth),
    ],
)
@pytest.mark.slow
def test_simulation_based_calibration(engine, model, truth):
    rng, ranks = np.random.default_rng(0), []
    for seed in range(60):
        worth, reward = truth(rng)
        bandit = pb.Bandit(model, 3, engine=engine, seed=seed)
        bandit.update_many({"arm": ARM, "reward": reward})
        ranks.append((bandit.draws(1000) < worth).mean(axis=0))
    for by_arm in np.transpose(ranks):
        assert stats.kstest(by_arm, "uniform").pvalue > 1e-3
        # Too narrow or too wide a posterior shows in the ranks' distance from the middle.
        assert stats.kstest(abs(2 * by_arm - 1), "uniform").pvalue > 1e-3
