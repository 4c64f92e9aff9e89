from contextlib import nullcontext

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import probbandit as pb
from probbandit.examples import movielens
from tests.structure.spellings import ratings
from tests.support import compilations, observe, per_arm, table, trained

both_methods = pytest.mark.parametrize("method", ["marginal", "moments"])
POSITIVE = dist.constraints.positive


def simulated(name, n_arms, seed=0):
    """A log with 1 to 39 rewards an arm, from the hyperparameters in TRUTHS."""
    rng = np.random.default_rng(seed)
    arm = np.repeat(np.arange(n_arms), rng.integers(1, 40, n_arms))
    sd = rng.gamma(6, 1 / 10, n_arms) ** -0.5
    cumulative = rng.dirichlet([1, 2, 4], n_arms).cumsum(axis=1)
    reward = {
        "normal_gamma": rng.normal(rng.normal(5, sd / 2**0.5)[arm], sd[arm]),
        "gaussian": rng.normal(rng.normal(5, 0.7, n_arms)[arm], 2),
        "beta_bernoulli": rng.binomial(1, rng.beta(2, 6, n_arms)[arm]),
        "gamma_poisson": rng.poisson(rng.gamma(3, 1 / 2, n_arms)[arm]),
        "gamma_exponential": rng.exponential(1 / rng.gamma(8, 1 / 20, n_arms)[arm]),
        "dirichlet_categorical": (rng.random((len(arm), 1)) > cumulative[arm]).sum(axis=1),
    }[name]
    return {"arm": arm, "reward": reward}


TRUTHS = {
    "normal_gamma": {"mu": 5, "kappa": 2, "alpha": 6, "beta": 10},
    "gaussian": {"prior_mean": 5, "prior_sd": 0.7, "reward_sd": 2},
    "beta_bernoulli": {"alpha": 2, "beta": 6},
    "gamma_poisson": {"shape": 3, "rate": 2},
    "gamma_exponential": {"shape": 8, "rate": 20},
    "dirichlet_categorical": {"concentration": [1, 2, 4]},
}


def unfitted(name):
    return getattr(pb.models, name)(*[[0, 1, 2]] * (name == "dirichlet_categorical"))


def rate_and_weight(n_arms, arm, reward=None):
    rate = numpyro.param("rate", 0.5, constraint=dist.constraints.unit_interval)
    weight = jnp.exp(numpyro.param("log_weight", 0.0))
    observe(
        dist.Bernoulli(per_arm("own", dist.Beta(rate * weight, (1 - rate) * weight), n_arms)[arm]), reward
    )


@pytest.mark.parametrize("name", ["a user's", *TRUTHS])
@pytest.mark.slow_after_first
def test_a_small_fit_compiles_nothing_and_agrees_with_a_compiled_one(name, monkeypatch):
    model, log = (
        (unfitted(name), simulated(name, 37))
        if name in TRUTHS
        else (rate_and_weight, simulated("beta_bernoulli", 37))
    )
    with compilations() as names:
        interpreted = pb.fit_prior(model, log)
    assert not names
    monkeypatch.setattr("probbandit.fitting.fit.uncompiled", nullcontext)
    compiled = pb.fit_prior(model, log)
    pd.testing.assert_frame_equal(interpreted.summary(), compiled.summary(), rtol=1e-5, atol=0)
    assert interpreted.log_evidence == pytest.approx(compiled.log_evidence, abs=1e-6)


def test_families_with_the_same_hyperparameters_do_not_share_a_fit():
    log = table({"a": [1, 3, 2], "b": [9, 4, 12], "c": [5, 6]})
    rewards = pd.DataFrame(log).groupby("arm")["reward"]
    pb.fit_prior(pb.models.gamma_poisson(), log)
    prior = pb.fit_prior(pb.models.gamma_exponential(), log)
    shape, rate = prior.params["shape"], prior.params["rate"]
    # Each reward in turn is Lomax, given those before it.
    before = rewards.cumsum() - log["reward"]
    expected = stats.lomax(shape + rewards.cumcount(), scale=rate + before).logpdf(log["reward"]).sum()
    assert prior.log_evidence == pytest.approx(expected)


@pytest.mark.slow
def test_movielens_matches_the_published_answer_and_runs_a_bandit(tmp_path):
    movielens().to_csv(tmp_path / "ratings.csv")
    log = pb.read_log(tmp_path / "ratings.csv", arm="movie", reward="stars")
    prior = pb.fit_prior(ratings, log, regularize=False)
    digits = {"mu": 4, "kappa": 3, "alpha": 2, "beta": 2}
    rounded = {name: round(value, digits[name]) for name, value in prior.params.items()}
    assert rounded == {"mu": 3.3742, "kappa": 3.358, "alpha": 23.14, "beta": 20.21}
    assert round(prior.log_evidence, 2) == -140174.16
    mu, kappa = prior.params["mu"], prior.params["kappa"]
    assert trained(prior, {"Alien": [4.5]}).summary()["mean"]["Alien"] == pytest.approx(
        (kappa * mu + 4.5) / (kappa + 1)
    )


@both_methods
@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.slow_after_first
def test_known_hyperparameters_are_recovered(name, method):
    prior = pb.fit_prior(unfitted(name), simulated(name, 20_000), method=method)
    assert prior.method == method
    for param, truth in TRUTHS[name].items():
        np.testing.assert_allclose(prior.params[param], truth, rtol=0.08)


def test_the_maximum_matches_scipys():
    log = simulated("beta_bernoulli", 40)
    trials, successes = np.bincount(log["arm"]), np.bincount(log["arm"], log["reward"])
    best = optimize.minimize(
        lambda logs: -stats.betabinom(trials, *np.exp(logs)).logpmf(successes).sum(),
        [0, 0],
        method="Nelder-Mead",
        tol=1e-10,
    )
    prior = pb.fit_prior(pb.models.beta_bernoulli(), log, regularize=False)
    np.testing.assert_allclose(list(prior.params.values()), np.exp(best.x), 1e-5)


@both_methods
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (-5e12, 1e10)])
@pytest.mark.slow_after_first
def test_units_make_no_difference(method, offset, scale):
    log = simulated("normal_gamma", 50)
    plain = pb.fit_prior(ratings, log, method=method).params
    moved = pb.fit_prior(ratings, {**log, "reward": offset + scale * log["reward"]}, method=method).params
    moved |= {"mu": (moved["mu"] - offset) / scale, "beta": moved["beta"] / scale**2}
    assert moved == pytest.approx(plain, rel=1e-4)


@both_methods
@pytest.mark.parametrize("constraint", [POSITIVE, dist.constraints.real])
@pytest.mark.slow
def test_parameterisation_and_starting_values_make_no_difference(method, constraint):
    def model(n_arms, arm, reward=None):
        mean = numpyro.param("mean", 0.999, constraint=dist.constraints.unit_interval)
        strength = numpyro.param("strength", 5000, constraint=constraint)
        numpyro.param("unused", 7.0)
        observe(
            dist.Bernoulli(per_arm("p", dist.Beta(mean * strength, (1 - mean) * strength), n_arms)[arm]),
            reward,
        )

    log = simulated("beta_bernoulli", 50)
    alpha, beta = pb.fit_prior(pb.models.beta_bernoulli(), log, method=method).params.values()
    expected = {"mean": alpha / (alpha + beta), "strength": alpha + beta, "unused": 7}
    assert pb.fit_prior(model, log, method=method).params == pytest.approx(expected, rel=1e-4)


@both_methods
def test_given_hyperparameters_stay_fixed(method):
    prior = pb.fit_prior(pb.models.normal_gamma(alpha=6), simulated("normal_gamma", 5000), method=method)
    assert prior.params == pytest.approx({"mu": 5, "kappa": 2, "beta": 10}, rel=0.08)


def test_values_by_arm_follow_the_given_order():
    model = pb.models.gaussian(reward_sd=[1.0, 2.0, 4.0])
    log = table({"c": [30.0], "a": [0.0], "b": [8.0]})
    with pytest.raises(pb.ModelError, match=r"reward_sd differs by arm.*arms="):
        pb.fit_prior(model, log)
    # DerSimonian and Laird's estimate, by hand.
    weight, effect = 1 / np.array([1, 4, 16]), np.array([0, 8, 30])
    q = weight @ (effect - weight @ effect / weight.sum()) ** 2
    prior = pb.fit_prior(model, log, arms=["a", "b", "c"], method="moments")
    assert prior.params["prior_sd"] ** 2 == pytest.approx(
        (q - 2) / (weight.sum() - weight @ weight / weight.sum())
    )
    with pytest.raises(ValueError, match=r"fitted for the arms \['a', 'b', 'c'\]"):
        pb.Bandit(prior, ["c", "b", "a"])


def test_arms_of_different_experiments_are_different_arms():
    log = simulated("gamma_poisson", 30)
    local = {"experiment": log["arm"] // 4, "arm": log["arm"] % 4, "reward": log["reward"]}
    model = pb.models.gamma_poisson()
    assert pb.fit_prior(model, local).params == pytest.approx(pb.fit_prior(model, log).params)


def test_a_param_that_breaks_conjugacy_when_it_moves_gets_no_closed_form():
    def model(n_arms, arm, reward=None):
        observe(
            dist.Poisson(per_arm("rate", dist.Gamma(2, 1), n_arms)[arm] + numpyro.param("floor", 0.0)), reward
        )

    assert "quadrature" in pb.fit_prior(model, simulated("gamma_poisson", 10)).approximation


@both_methods
@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.slow
def test_intervals_cover_the_hyperparameters(name, method):
    covered = []
    for seed in range(30):
        prior = pb.fit_prior(unfitted(name), simulated(name, 300, seed), method=method)
        for param, truth in TRUTHS[name].items():
            _, lower, upper = prior._errors[param]
            covered.append(np.mean((lower < truth) & (truth < upper)))
    assert np.mean(covered) > 0.9 - 3 * (0.09 / 30) ** 0.5


@pytest.mark.parametrize("model", [pb.models.gaussian(), pb.models.gaussian(reward_sd=7)])
def test_a_meta_analysis_uses_each_estimates_own_error(model):
    effect, se = np.array([-0.9, -1.6, 0.1, -0.3, -1.4, 0.4]), np.array([0.5, 0.4, 0.1, 0.2, 0.3, 0.7])
    log = pb.read_log({"mean": effect, "se": se}, arm=None)
    best = optimize.minimize(
        lambda x: -stats.norm(x[0], np.hypot(x[1], se)).logpdf(effect).sum(),
        [0, 1],
        method="Nelder-Mead",
        tol=1e-10,
    )
    prior = pb.fit_prior(model, log, regularize=False)
    found = [prior.params["prior_mean"], prior.params["prior_sd"], prior.log_evidence]
    np.testing.assert_allclose(found, [*best.x, -best.fun], 1e-5)
    weight = se**-2
    q = weight @ (effect - weight @ effect / weight.sum()) ** 2
    by_moments = pb.fit_prior(model, log, method="moments", regularize=False).params["prior_sd"] ** 2
    assert by_moments == pytest.approx((q - 5) / (weight.sum() - weight @ weight / weight.sum()))
    with pytest.raises(pb.ModelError, match="known noise"):
        pb.fit_prior(pb.models.normal_gamma(), log)


@both_methods
@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.slow_after_first
def test_aggregated_rows_give_the_same_prior(name, method):
    rows = pd.DataFrame(simulated(name, 60))
    histogram = pb.read_log(rows.value_counts().reset_index(), count="count")
    shapes = [histogram]
    if name != "dirichlet_categorical":
        summaries = rows.groupby("arm")["reward"].agg(count="count", mean="mean", sd="std").reset_index()
        shapes.append(pd.concat([summaries, pd.DataFrame({"arm": [99], "count": [0]})]))
    expected = pb.fit_prior(unfitted(name), rows, method=method)
    for log in shapes:
        prior = pb.fit_prior(unfitted(name), log, method=method)
        for param, value in expected.params.items():
            np.testing.assert_allclose(prior.params[param], value, 1e-5)
        is_unknown = name == "gamma_poisson" and log is not histogram
        assert prior.log_evidence == (None if is_unknown else pytest.approx(expected.log_evidence))


def test_a_second_fit_compiles_nothing():
    pb.fit_prior(pb.models.normal_gamma(), simulated("normal_gamma", 70))
    with compilations() as compiled:
        pb.fit_prior(pb.models.normal_gamma(), simulated("normal_gamma", 70, seed=1))
    assert not compiled


@both_methods
@pytest.mark.parametrize(("spread", "rows"), [(0.0, 30), (0.5, 2)], ids=["equal", "sparse"])
@pytest.mark.slow
def test_intervals_cover_on_equal_or_sparse_arms(method, spread, rows):
    covered = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        truth = rng.normal(0, spread, 40)
        rewards = dict(enumerate(rng.normal(truth[:, None], 1, (40, rows))))
        prior = pb.fit_prior(pb.models.normal_gamma(), table(rewards), method=method)
        assert prior.params["alpha"] < 300
        assert prior.params["kappa"] < 3000
        summary = trained(prior, rewards).summary()
        covered += list((summary["lower"] < truth) & (truth < summary["upper"]))
    assert np.mean(covered) > 0.83


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.slow_after_first
def test_one_reward_an_arm_gives_a_usable_prior(name):
    shortest = 0.2 * (name == "gamma_exponential")
    rewards = {arm: [shortest + reward] for arm, reward in enumerate([0, 1, 1, 0, 1, 0, 0, 0])}
    summary = pb.Bandit(pb.fit_prior(unfitted(name), table(rewards)), 2).summary()
    assert (summary["upper"] - summary["lower"]).between(0.05, 10).all()


@pytest.mark.slow
def test_mostly_zero_rewards_never_give_a_collapsed_prior():
    rng = np.random.default_rng(0)
    rewards = rng.lognormal(3, 1, (200, 30)) * (rng.random((200, 30)) < 0.02)
    log = table(dict(enumerate(rewards)))
    with pytest.warns(UserWarning, match="constant rewards.*by moments instead"):
        prior = pb.fit_prior(pb.models.normal_gamma(), log)
    assert prior.method == "moments"
    assert prior.params["beta"] / (prior.params["alpha"] - 1) == pytest.approx(rewards.var(), rel=0.1)
    with pytest.raises(ValueError, match="constant rewards"):
        pb.fit_prior(pb.models.normal_gamma(), log, regularize=False)


@pytest.mark.parametrize(
    ("model", "rewards", "options", "message"),
    [
        (pb.models.beta_bernoulli(1, 1), {0: [0], 1: [1]}, {}, "nothing to fit"),
        (pb.models.beta_bernoulli(), {0: [0, 1]}, {}, "two or more"),
        (pb.models.beta_bernoulli(), {0: [0], 1: [0]}, {}, "Every reward in the log is 0"),
        (pb.models.beta_bernoulli(), {0: [0], 1: [3]}, {}, "row 1 .* is 3.0"),
        (pb.models.beta_bernoulli(), {0: [0], 1: [1]}, {"method": "mle"}, "method must be"),
        (pb.models.beta_bernoulli(), {0: [0], 5: [1]}, {"arms": 2}, "Unknown arm"),
        (
            pb.models.beta_bernoulli([1, 2]),
            {0: [0], 1: [1]},
            {"arms": 2, "method": "moments"},
            "one prior for all",
        ),
    ],
)
def test_bad_input(model, rewards, options, message):
    with pytest.raises(ValueError, match=message):
        pb.fit_prior(model, table(rewards), **options)


def test_a_prior_is_a_numpyro_model_whose_values_can_be_replaced():
    prior = pb.Prior(ratings, {"mu": 10.0, "kappa": 2.0}).replace(mu=20)
    sites = numpyro.handlers.trace(numpyro.handlers.seed(prior, 0)).get_trace(2, np.arange(2))
    assert [sites[name]["value"] for name in ("mu", "kappa", "alpha")] == [20, 2, 3]
    with pytest.raises(ValueError, match="Did you mean 'kappa'"):
        prior.replace(kapa=1)
