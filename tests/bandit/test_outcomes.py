"""Trials, exposures and several outcomes."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import probbandit as pb
from tests.bandit.declarations import assert_draws, assert_posterior, nuts, orders, purchases
from tests.support import assert_same_mean, assert_shares, observe, per_arm


def binomial(n_arms, arm, trials, reward=None):
    alpha, beta = (
        numpyro.param(name, 2.0, constraint=dist.constraints.positive) for name in ("alpha", "beta")
    )
    observe(dist.Binomial(trials, per_arm("rate", dist.Beta(alpha, beta), n_arms)[arm]), reward)


def poisson(n_arms, arm, hours, reward=None):
    shape, rate = (
        numpyro.param(name, 3.0, constraint=dist.constraints.positive) for name in ("shape", "rate")
    )
    observe(dist.Poisson(per_arm("mean", dist.Gamma(shape, rate), n_arms)[arm] * hours / 24), reward)


def assert_exact(summary, distribution):
    np.testing.assert_allclose(
        summary[["mean", "sd", "lower"]].T, [distribution.mean(), distribution.std(), distribution.ppf(0.05)]
    )


def test_trials_are_exact():
    bandit = pb.Bandit(binomial, 2, seed=0)
    bandit.update_many({"arm": [0, 0, 1, 1], "trials": [10, 30, 1e7, 0], "reward": [1, 9, 3e6, 0]})
    bandit.update(0, 2, context={"trials": 5})
    assert bandit.engine == "exact"
    assert_exact(summary := bandit.summary(), stats.beta([14, 3e6 + 2], [35, 7e6 + 2]))
    np.testing.assert_allclose(bandit.summary(context={"trials": 50})["mean"], 50 * summary["mean"])
    assert_shares(bandit.choose_many(10_000), [0, 1], summary["prob_best"])


def test_a_fixed_number_of_trials_is_exact():
    bandit = pb.Bandit(lambda n_arms, arm, reward=None: binomial(n_arms, arm, 10, reward), 2)
    bandit.update(1, 7)
    assert bandit.engine == "exact"
    assert_exact(bandit.summary(), stats.beta([2, 9], [2, 5], scale=10))


def test_an_exposure_is_exact():
    bandit = pb.Bandit(poisson, 2)
    bandit.update_many({"arm": [0, 0, 1], "hours": [12, 36, 0], "reward": [1, 6, 0]})
    assert bandit.engine == "exact"
    assert_exact(bandit.summary(context={"hours": 24}), stats.gamma([10, 3], scale=[1 / 5, 1 / 3]))


@pytest.mark.parametrize("engine", ["exact", pytest.param("mcmc", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("model", "row", "message"),
    [
        (binomial, {"trials": 3, "reward": 4}, "reward in row 1.* is 4"),
        (binomial, {"trials": 2.5, "reward": 1}, "'trials' in row 1.*whole number"),
        (binomial, {"trials": -1, "reward": 0}, "'trials' in row 1.*from 0 up"),
        (poisson, {"hours": -1, "reward": 0}, "'hours' in row 1.*from 0 up"),
        (poisson, {"hours": 0, "reward": 1}, "row 1"),
        (purchases, {"bought": 1, "amount": None}, "outcome 'amount' in row 1.*is missing"),
        (purchases, {"bought": 2, "amount": 1}, "row 1.*must be 0 or 1"),
        (purchases, {"bought": 1, "amount": np.inf}, "'amount' in row 1"),
    ],
)
def test_an_impossible_row_stops_its_batch(model, row, message, engine):
    bandit = pb.Bandit(model, 2, engine=engine)
    with pytest.raises(ValueError, match=message):
        bandit.update_many({"arm": [0, 1]} | {name: [1, value] for name, value in row.items()})
    assert not bandit._state.n_rewards


def rate_model(rate):
    def model(n_arms, arm, x, reward=None):
        observe(dist.Poisson(rate(per_arm("own", dist.Gamma(2, 2), n_arms), arm, x)), reward)

    return model


@pytest.mark.parametrize(
    "rate",
    [
        lambda own, arm, x: own[arm] + x,
        lambda own, arm, x: own[arm] ** x,
        lambda own, arm, x: jnp.where(x > 50, own[arm] ** 2, own[arm]),
        lambda own, arm, x: own[arm] + jnp.maximum(x - 50, 0) * own[::-1][arm],
    ],
)
@pytest.mark.slow_after_first
def test_an_input_that_does_more_than_weigh_a_row_is_not_exact(rate):
    with pytest.raises(pb.ModelError, match="not conjugate"):
        pb.Bandit(rate_model(rate), 2, engine="exact")


def purchase_posterior(log):
    """Each arm's mean and sd of worth, by the textbook's formulas."""
    found = []
    for _, own in log.groupby("arm"):
        amounts = own["amount"].dropna()
        n, rate = len(amounts), stats.beta(2 + len(amounts), 8 + len(own) - len(amounts))
        beta = 200 + n * amounts.var(ddof=0) / 2 + 0.5 * n * (amounts.mean() - 20) ** 2 / (2 * (0.5 + n))
        mean = stats.t(6 + n, (10 + amounts.sum()) / (0.5 + n), (beta / (3 + n / 2) / (0.5 + n)) ** 0.5)
        found.append(
            [first := rate.mean() * mean.mean(), (rate.moment(2) * mean.moment(2) - first**2) ** 0.5]
        )
    return np.transpose(found)


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
@pytest.mark.slow_after_first
def test_a_masked_outcome_by_rows_batches_and_files(engine, tmp_path):
    log, bandit = orders(200), pb.Bandit(purchases, 2, engine=engine, seed=0)
    log[:100].to_csv(tmp_path / "a.csv")
    bandit.update_many(tmp_path / "a.csv")
    bandit.update_many(log[100:170].fillna(-1e9))
    for row in log[170:].to_dict("records"):
        bandit.choose()
        bandit.update(row.pop("arm"), row if row["bought"] else {"bought": False})
    bandit.save(tmp_path / "bandit.json")
    for twin in (
        bandit,
        pb.Bandit.load(tmp_path / "bandit.json", purchases),
        pickle.loads(pickle.dumps(bandit)),
    ):
        assert_posterior(twin.summary(), *purchase_posterior(log))
    np.testing.assert_allclose(bandit.weights(), bandit.summary()["prob_best"], atol=0.07)
    bandit.add_arm(2)
    assert bandit.summary()["mean"][2] == pytest.approx(4, rel=0.15)


def linked(n_arms, arm, clicks=None, reward=None):
    """The reward is declared first, masked by `obs_mask`, and shares a latent."""
    quality = per_arm("quality", dist.Normal(), n_arms)
    numpyro.deterministic("expected_reward", quality[arm])
    numpyro.sample(
        "reward", dist.LogNormal(quality[arm] + 0.1 * clicks, 1.0), obs=reward, obs_mask=clicks > 0
    )
    numpyro.sample("clicks", dist.Poisson(jnp.exp(quality[arm])), obs=clicks)


@pytest.mark.parametrize(("wanted", "engine"), [("auto", "gaussian"), ("mcmc", "mcmc")])
@pytest.mark.slow
def test_outcomes_that_share_a_latent_agree_with_nuts(wanted, engine):
    rng, arm = np.random.default_rng(0), np.arange(40) % 2
    clicks = rng.poisson(1 + arm)
    log = {"arm": arm, "clicks": clicks, "reward": np.where(clicks, rng.lognormal(-arm), np.nan)}
    bandit = pb.Bandit(linked, 2, engine=wanted, seed=0)
    bandit.update_many(log)
    assert bandit.engine == engine
    assert_draws(
        bandit.summary(), nuts(linked, 2, **log | {"reward": np.nan_to_num(log["reward"], nan=1)})["quality"]
    )


def test_a_categorical_outcome_and_worth_that_needs_an_input_are_exact():
    def model(n_arms, arm, price, reward=None, stars=None):
        rate, shares = (
            per_arm("rate", dist.Beta(1, 1), n_arms),
            per_arm("shares", dist.Dirichlet(np.ones(3)), n_arms),
        )
        numpyro.deterministic("expected_reward", price * rate[arm] + shares[arm, 2])
        observe(dist.Bernoulli(rate[arm]), reward)
        numpyro.sample("stars", dist.Categorical(shares[arm]).mask(reward.astype(bool)), obs=stars)

    bandit = pb.Bandit(model, 2, seed=0)
    bandit.update_many({"arm": [0, 0, 0], "price": 1, "reward": [1, 1, 0], "stars": [2, 2, None]})
    assert bandit.engine == "exact"
    np.testing.assert_allclose(
        bandit.summary(context={"price": 10})["mean"], [6 + 3 / 5, 5 + 1 / 3], rtol=0.01
    )
    choices = bandit.choose_many(context={"price": [0, 1000] * 2000})
    assert_shares(choices[1::2], [0, 1], [0.6, 0.4])
    with pytest.raises(ValueError, match=r"outcome 'stars' for arm 0.* is 3"):
        bandit.update(0, {"reward": 1, "stars": 3}, context={"price": 1})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (1, "pass them by name"),
        ({"amount": 3}, "'bought' is missing"),
        ({"bought": 1}, "'amount' for arm 0.*is missing"),
        ({"bought": 1, "amout": 3}, "Did you mean 'amount'"),
        ({"bought": 1, "amount": "3"}, "not a finite number"),
    ],
)
def test_bad_outcomes_are_named(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.Bandit(purchases, 2).update(0, given)


def test_a_model_must_say_what_its_outcomes_are_worth():
    def silent(n_arms, arm, clicked=None):
        numpyro.sample("clicked", dist.Bernoulli(per_arm("rate", dist.Beta(1, 1), n_arms)[arm]), obs=clicked)

    def peeking(n_arms, arm, clicked=None, reward=None):
        silent(n_arms, arm, clicked)
        observe(dist.Normal(mean := per_arm("mean", dist.Normal(), n_arms)[arm]), reward)
        numpyro.deterministic("expected_reward", mean * clicked)

    for model, message in [
        (silent, "does not say what an arm is worth"),
        (peeking, "depends on the outcome 'clicked'"),
    ]:
        with pytest.raises(pb.ModelError, match=message):
            pb.Bandit(model, 2)


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
@pytest.mark.slow_after_first
def test_a_second_outcome_on_the_wrong_scale_warns_and_stops_nothing(engine):
    bandit, log = pb.Bandit(purchases, 2, engine=engine, seed=0), orders(200)
    with pytest.warns(pb.PriorConflictWarning, match="values of 'amount' of arm 0"):
        bandit.update_many(log.assign(amount=1e6 + log["amount"]))
    assert not bandit.should_stop(1e12)


def test_excluded_arms_take_no_part_in_the_contest():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b", "c"])
    bandit.update_many({"arm": ["a", "b", "c"], "trials": 1000, "successes": [100, 200, 200]})
    assert bandit.summary(exclude=["c"])["prob_best"].round(6).tolist() == [0, 1, 0]
    assert [bandit.should_stop(1e-4, exclude=out) for out in (None, "c")] == [False, True]


@pytest.mark.parametrize("model", [binomial, poisson])
@pytest.mark.slow_after_first
def test_a_fit_finds_the_marginal_likelihoods_peak(model):
    rng, arm = np.random.default_rng(0), np.arange(60)
    size = rng.integers(5, 200, 60)
    if model is binomial:
        log = {"arm": arm, "trials": size, "reward": rng.binomial(size, rng.beta(3, 12, 60))}
        marginal, units = lambda a, b: stats.betabinom(size, a, b), size
    else:
        log = {"arm": arm, "hours": size, "reward": rng.poisson(size / 24 * rng.gamma(3, 2, 60))}
        marginal, units = lambda a, b: stats.nbinom(a, b / (b + size / 24)), size
    best = optimize.minimize(lambda x: -marginal(*np.exp(x)).logpmf(log["reward"]).sum(), [0, 0], tol=1e-9)
    prior = pb.fit_prior(model, log, regularize=False)
    first, second = (
        prior.params[name] for name in (["alpha", "beta"] if model is binomial else ["shape", "rate"])
    )
    np.testing.assert_allclose([first, second], np.exp(best.x), rtol=1e-3)
    assert prior.log_evidence == pytest.approx(-best.fun, abs=1e-4)
    table = prior.shrinkage(log)
    np.testing.assert_allclose(table["raw"], log["reward"] / units)
    expected = (first + log["reward"]) / (units + (first + second if model is binomial else 24 * second))
    np.testing.assert_allclose(table["posterior"], expected)


@pytest.mark.slow
def test_each_outcome_is_fitted_on_its_own():
    def model(n_arms, arm, bought=None, amount=None):
        rate = per_arm(
            "rate", dist.Beta(numpyro.param("alpha", 1.0, constraint=dist.constraints.positive), 30), n_arms
        )
        mean = per_arm("mean", dist.Normal(numpyro.param("typical", 1.0), 2), n_arms)
        numpyro.deterministic("expected_reward", (rate * mean)[arm])
        bought = numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
        numpyro.sample("amount", dist.Normal(mean[arm], 5).mask(bought > 0), obs=amount)

    rng, arm = np.random.default_rng(0), np.arange(20_000) % 100
    bought = rng.random(20_000) < rng.beta(10, 30, 100)[arm]
    log = {
        "arm": arm,
        "bought": bought,
        "amount": np.where(bought, rng.normal(rng.normal(50, 2, 100)[arm], 5), 0),
    }
    found = (prior := pb.fit_prior(model, log)).summary()
    assert (abs(found["estimate"] - pd.Series({"alpha": 10, "typical": 50})) < 3 * found["se"]).all()
    table, amounts = prior.shrinkage(log), log["amount"][bought & (arm == 0)]
    assert table.loc[("bought", 0), "raw"] == pytest.approx(len(amounts) / 200)
    weighted = (prior.params["typical"] / 4 + amounts.sum() / 25) / (1 / 4 + len(amounts) / 25)
    assert table.loc[("amount", 0), "posterior"] == pytest.approx(weighted)
    assert prior.plot(log).collections


@pytest.mark.slow
def test_checks_comparisons_and_draws_take_each_outcome():
    log = orders(1500)
    assert pb.check(purchases, log).passed
    skewed = log.assign(amount=np.exp(log["amount"] / 8))
    assert all(each.startswith("Outcome 'amount': ") for each in pb.check(purchases, skewed).findings or [""])
    bandit = pb.Bandit(purchases, 2)
    bandit.update_many(log)
    tree = bandit.to_arviz(log)
    assert tree.posterior["worth"].dims == ("chain", "draw", "arm")
    np.testing.assert_array_equal(tree.observed_data["amount"], log["amount"].dropna())
    total = sum(float(own.mean(["chain", "draw"]).sum()) for own in tree.log_likelihood.data_vars.values())
    assert pb.compare_models({"it": purchases}, log)["elpd"].item() == pytest.approx(total, abs=8)
    with pytest.raises(pb.ModelError, match="same outcomes"):
        pb.compare_models({"it": purchases, "plain": pb.models.beta_bernoulli()}, log)


def test_evaluating_needs_what_each_decision_earned():
    log = orders(3000).assign(propensity=0.5)
    bandit, earned = pb.Bandit(purchases, 2), log["amount"].fillna(0)
    with pytest.raises(ValueError, match="needs a column 'reward'"):
        pb.evaluate(bandit, log)
    found = pb.evaluate(bandit, log.assign(reward=earned))
    assert (abs(found["estimate"] - earned.mean()) < found["se"]).all()
    assert (found["se"] > 0.8 * earned.sem()).all()  # The outcomes are no features to predict it from.


@pytest.mark.slow
def test_simulated_outcomes_give_the_regret_of_the_same_plain_model():
    def with_amounts(n_arms, arm, bought=None, amount=None):
        rate, mean = per_arm("rate", dist.Beta(1, 1), n_arms), per_arm("mean", dist.Normal(), n_arms)
        numpyro.deterministic("expected_reward", rate[arm])
        numpyro.sample("amount", dist.Normal(mean[arm]).mask(bought == 1), obs=amount)
        numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)

    found = [
        pb.simulate(model, {"it": pb.Bandit(model, 3)}, horizon=100, runs=400, seed=seed)
        .summary()
        .loc["it", ["regret", "se"]]
        for seed, model in enumerate([with_amounts, pb.models.beta_bernoulli()])
    ]
    assert_same_mean(*found[0], *found[1])
    policies = {"ts": None, "horizon": pb.policies.Horizon(200), "uniform": pb.policies.Uniform()}
    bandits = {name: pb.Bandit(purchases, 3, policy=policy) for name, policy in policies.items()}
    regret = pb.simulate(purchases, bandits, horizon=200, runs=60, seed=0).summary()["regret"]
    assert max(regret["ts"], regret["horizon"]) < regret["uniform"] / 2


@pytest.mark.parametrize("mark", ["Total", "All"])
def test_subtotals_among_counts_are_not_counted_twice(mark):
    log = pd.DataFrame(
        {
            "arm": [0] * 3 + [1] * 3,
            "country": ["DE", "FR", mark] * 2,
            "trials": [100, 200, 300] * 2,
            "reward": [10, 30, 40, 5, 6, 11],
        }
    )
    bandit = pb.Bandit(binomial, 2)
    if mark == "All":
        with pytest.raises(ValueError, match="row of totals"):
            bandit.update_many(log)
    bandit.update_many(log if mark == "Total" else log[log["country"] != mark])
    assert_exact(bandit.summary(), stats.beta([42, 13], [262, 291]))


def test_rows_that_only_the_models_columns_drop_are_reported():
    log = pb.read_log({"arm": [0, 0, 1], "hours": [1, None, 2], "reward": [1, 50, 2]}, drop_missing=True)
    with pytest.warns(UserWarning, match="without 1 row with an empty cell"):
        pb.Bandit(poisson, 2).update_many(log)


def test_successes_are_the_reward_beside_an_input_of_trials():
    named, plain = pb.Bandit(binomial, 2), pb.Bandit(binomial, 2)
    named.update_many({"arm": [0, 1], "trials": [10, 30], "successes": [1, 9]})
    plain.update_many({"arm": [0, 1], "trials": [10, 30], "reward": [1, 9]})
    pd.testing.assert_frame_equal(named.summary(), plain.summary())


@pytest.mark.slow
def test_a_binomial_on_logits_is_exported_with_its_worth_for_one_trial():
    def model(n_arms, arm, trials, reward=None):
        observe(dist.Binomial(trials, logits=per_arm("odds", dist.Normal(), n_arms)[arm]), reward)

    (bandit := pb.Bandit(model, 2, seed=0)).update(0, 3, context={"trials": 10})
    posterior = bandit.to_arviz().posterior
    np.testing.assert_allclose(posterior["worth"], stats.logistic.cdf(posterior["odds"]))
