"""Inputs that have a value for each arm."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import probbandit as pb
from tests.bandit.declarations import assert_draws, nuts
from tests.support import observe, per_arm

PRICES = pd.DataFrame({"price": [30.0, 10.0, 20.0, np.nan], "note": "x"}, index=["c", "a", "b", "later"])


def sales(n_arms, arm, price, reward=None):
    rate = per_arm("rate", dist.Beta(1, price), n_arms)
    numpyro.deterministic("expected_reward", price[arm] * rate[arm])
    observe(dist.Bernoulli(rate[arm]), reward)


def worth(price, sold=0, shown=0):
    return price * (1 + sold) / (1 + price + shown)


def as_file(folder):
    (folder / "prices.csv").write_text("arm;price\nb;€20,00\nc;€30,00\na;€10,00\n")
    return folder / "prices.csv"


@pytest.mark.parametrize(
    "given",
    [
        lambda _: PRICES,
        lambda _: PRICES["price"],
        lambda _: {"price": {"b": 20, "a": 10, "c": 30}},
        lambda _: pl.from_pandas(PRICES.reset_index(names="arm")),
        as_file,
    ],
)
def test_features_are_matched_by_label(given, tmp_path):
    bandit = pb.Bandit(sales, ["a", "b"], arm_features=given(tmp_path))
    bandit.update("b", 1)
    bandit.save(tmp_path / "bandit.json")
    bandit = pb.Bandit.load(tmp_path / "bandit.json", sales)
    bandit.add_arm("c")
    bandit.add_arms(["e", "d"], arm_features=pd.DataFrame({"price": [40, 50, 10]}, ["d", "e", "a"]))
    assert bandit.engine == "exact"
    np.testing.assert_allclose(
        bandit.summary()["mean"], [worth(10), worth(20, 1, 1), worth(30), worth(50), worth(40)]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.add_arms(["c", "z"]), "no row for the arm 'z'"),
        (lambda it: it.add_arms(["later"]), r"'price' in arm_features \(arm 'later'\) is None"),
        (
            lambda it: it.add_arms(["c"], arm_features={"price": {"a": 11}}),
            "gives 'a' the price 11.0, but that arm has 10.0",
        ),
        (
            lambda it: it.add_arms(["z"], arm_features={"prize": {"z": 11}}),
            "no column 'price'. Did you mean 'prize'",
        ),
        (lambda it: it.add_arms(["z"], arm_features=PRICES.set_axis([*"zzyx"])), "more than one row for 'z'"),
        (lambda it: it.add_arms(["c", "a"]), "'a' is repeated"),
        (lambda it: it.add_arms("c"), "use add_arm"),
        (lambda it: it.choose(context={"price": 3}), "comes from arm_features"),
    ],
)
def test_bad_features_are_named_and_add_nothing(call, message):
    bandit = pb.Bandit(sales, ["a", "b"], arm_features=PRICES)
    with pytest.raises((ValueError, TypeError), match=message):
        call(bandit)
    assert bandit.arms == ["a", "b"]


def test_an_input_from_the_wrong_place_is_refused():
    def by_row(n_arms, arm, price, reward=None):
        observe(dist.Normal(per_arm("slope", dist.Normal(), n_arms)[arm] * price), reward)

    def by_arm(n_arms, arm, price, reward=None):
        by_row(n_arms, arm, price[arm], reward)

    for model, given, message in [
        (sales, None, "'price' as a value for each arm"),
        (by_arm, None, "'price' as a value for each arm"),
        (by_row, PRICES, "'price' as a value for each row"),
        (pb.models.beta_bernoulli(), PRICES, "no column of them"),
    ]:
        with pytest.raises(ValueError, match=message):
            pb.Bandit(model, ["a", "b"], arm_features=given)


def test_new_arms_may_not_rescale_the_others():
    def rescaled(n_arms, arm, price, reward=None):
        sales(n_arms, arm, price / price.mean(), reward)

    bandit = pb.Bandit(rescaled, ["a", "b"], arm_features=PRICES)
    with pytest.raises(pb.ModelError, match="would change the model of the other arms"):
        bandit.add_arms(["c"])


def catalogue(n_arms, arm, size, n_genres, genre, reward=None):
    logits = numpyro.param("of_genre", jnp.zeros(n_genres))[genre] + numpyro.param("of_size", 0.0) * size
    weight = numpyro.param("weight", 10.0, constraint=dist.constraints.positive)
    rate = per_arm(
        "rate", dist.Beta(weight * jax.nn.sigmoid(logits), weight * jax.nn.sigmoid(-logits)), n_arms
    )
    observe(dist.Bernoulli(rate[arm]), reward)


@pytest.mark.slow
def test_new_items_start_from_what_similar_ones_have_shown(tmp_path):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        {"size": rng.normal(size=400), "genre": rng.choice(["jazz", "pop", "rock"], 400)}
    ).rename(index="item {}".format)
    mean = expit(items["genre"].map({"jazz": -3, "pop": -1, "rock": -2}) + 0.5 * items["size"])
    log = pd.DataFrame(
        {
            "arm": items.index,
            "trials": 300,
            "successes": rng.binomial(300, rng.beta(80 * mean, 80 * (1 - mean))),
        }
    )
    pb.fit_prior(catalogue, log[:300].sample(frac=1, random_state=0), arm_features=items[:300]).save(
        tmp_path / "prior.json"
    )
    prior = pb.Prior.load(tmp_path / "prior.json", catalogue)
    assert pb.check(prior, log[:300]).passed
    assert prior.shrinkage(log[300:], arm_features=items)["posterior"].between(0, 1).all()
    bandit = pb.Bandit(prior, items.index[:300][items["genre"][:300] == "rock"])
    bandit.add_arms(items.index[300:], arm_features=items)
    bandit.add_arm("odd", arm_features={"size": {"odd": 0}, "genre": {"odd": "folk"}})
    summary = bandit.summary()["mean"]
    np.testing.assert_allclose(summary[items.index[300:]], mean[300:], rtol=0.12)
    assert summary["odd"] == pytest.approx(0.5)


def similar(n_arms, arm, size, n_genres, genre, reward=None):
    slope = numpyro.sample("slope", dist.Normal())
    mean = per_arm(
        "mean", dist.Normal(slope * size + per_arm("level", dist.Normal(), n_genres)[genre], 0.3), n_arms
    )
    observe(dist.Normal(mean[arm], 1.0), reward)


@pytest.mark.slow
def test_shared_slopes_on_features_agree_with_nuts():
    items = pd.DataFrame({"size": [0, 1, 2, 3, 1.5], "genre": [*"bbcca"]})
    log = {"arm": np.arange(30) % 3, "reward": np.random.default_rng(0).normal(np.arange(30) % 3)}
    bandit = pb.Bandit(similar, 3, arm_features=items, seed=0)
    bandit.update_many(log)
    bandit.add_arms([3, 4])
    assert bandit.engine == "collapsed"
    assert_draws(
        bandit.summary(),
        nuts(similar, 5, size=items["size"], n_genres=3, genre=[1, 1, 2, 2, 0], **log)["mean"],
    )
    assert bandit.to_arviz().posterior["level"]["genre"].values.tolist() == [*"abc"]
    regret = pb.simulate(similar, {"it": bandit}, horizon=20, runs=4, seed=0).regret
    assert np.isfinite(regret["it"]).all()


def test_a_models_own_values_still_need_the_arms_order():
    def mixed(n_arms, arm, price, reward=None):
        sales(n_arms, arm, price * np.array([1, 2]) * numpyro.param("scale", 1.0), reward)

    with pytest.raises(pb.ModelError, match="arms="):
        pb.fit_prior(mixed, {"arm": ["b", "a"], "reward": [0, 1]}, arm_features=PRICES)
    with pytest.raises(pb.ModelError, match="with 3 arms"):
        pb.Bandit(mixed, ["a", "b"], arm_features=PRICES).add_arm("c")


@pytest.mark.slow
def test_a_prior_on_centred_features_serves_only_the_arms_that_it_was_fitted_to():
    def centred(n_arms, arm, price, reward=None):
        mean = per_arm("mean", dist.Normal(numpyro.param("slope", 0.0) * (price - price.mean()), 1), n_arms)
        observe(dist.Normal(mean[arm]), reward)

    prior = pb.fit_prior(centred, {"arm": [*"abc"], "reward": [-5, 0, 5]}, arm_features=PRICES)
    np.testing.assert_allclose(pb.Bandit(prior, [*"cab"]).summary()["mean"], [5, -5, 0], atol=0.01)
    with pytest.raises(pb.ModelError, match="Scale them by constants"):
        pb.Bandit(prior, [*"bc"])


@pytest.mark.parametrize(
    ("frame", "message"),
    [(pl.DataFrame, "needs a column 'arm'"), (pd.DataFrame, "'item' looks like the arms' labels")],
)
def test_row_numbers_are_not_taken_for_labels(frame, message):
    with pytest.raises(ValueError, match=message):
        pb.Bandit(sales, [1, 2], arm_features=frame({"item": [1, 2, 3], "price": [10.0, 20, 30]}))
    bandit = pb.Bandit(sales, [1, 2], arm_features=frame({"Arm": [1, 2, 3], "Price ": [10.0, 20, 30]}))
    np.testing.assert_allclose(bandit.summary()["mean"], [worth(10), worth(20)])


def test_a_policy_of_raw_means_is_refused():
    with pytest.raises(ValueError, match="would ignore the model's inputs"):
        pb.Bandit(
            sales, 2, arm_features=pd.DataFrame({"arm": [0, 1], "price": [1, 9]}), policy=pb.policies.UCB1()
        )
