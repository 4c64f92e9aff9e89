"""Each model in the top-level models folder does what it is there for."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import probbandit as pb
from models.censored_durations import censored_durations
from models.guardrail import guardrail
from models.outliers import outliers
from models.overdispersed_counts import overdispersed_counts
from models.position_bias import position_bias
from models.price_demand import price_demand
from models.purchase_amount import purchase_amount
from models.risk_averse import risk_averse
from models.robust_prior import robust_prior
from models.star_ratings import star_ratings
from tests.bandit.declarations import assert_draws, nuts
from tests.support import observe, per_arm, table, trained


@pytest.mark.slow
def test_an_outlier_does_not_pick_the_winner():
    noise = stats.norm.ppf(np.linspace(0.02, 0.98, 40))
    rewards = {"better": 11 + noise, "worse": np.append(9 + noise, 600)}
    assert trained(pb.models.normal_gamma(10, 0.1, 2, 4), rewards).summary()["mean"].idxmax() == "worse"
    robust = trained(outliers, rewards)
    assert robust.engine == "mcmc"
    np.testing.assert_allclose(robust.summary()["mean"], [11, 9], atol=0.05)


def test_a_few_rewards_overrule_a_wrong_history():
    rewards = {"incumbent": [0.3] * 100, "underdog": [1.0] * 20}
    assert (
        trained(pb.models.gaussian([0.3, -0.5], 0.1, 1), rewards).summary()["prob_best"]["underdog"] < 0.001
    )
    robust = trained(robust_prior([0.3, -0.5], 0.1, 1), rewards)
    assert robust.engine == "exact"
    assert robust.summary()["prob_best"]["underdog"] > 0.95


@pytest.mark.slow
def test_star_ratings_recover_mean_stars():
    cutpoints, rewards, expected = np.array([-3, -1.5, 0, 1.2]), {}, []
    for quality in (-1.0, 0.2, 1.0):
        shares = np.diff(special.expit(cutpoints - quality), prepend=0, append=1)
        rewards[quality] = np.repeat([1, 2, 3, 4, 5], np.round(2000 * shares).astype(int))
        expected.append(shares @ [1, 2, 3, 4, 5])
    np.testing.assert_allclose(trained(star_ratings, rewards).summary()["mean"], expected, atol=0.01)


@pytest.mark.slow
def test_overdispersed_counts_are_less_certain_than_poisson_ones():
    counts = stats.nbinom(0.5, 0.5 / 4.5).ppf((np.arange(1000) + 0.5) / 1000)
    bandit = trained(overdispersed_counts, {"a": counts, "b": []})
    assert bandit.summary()["sd"]["a"] == pytest.approx(stats.sem(counts), rel=0.1)
    for impossible in (2.5, -1):
        with pytest.raises(ValueError, match=f"is {impossible}.*finite density"):
            bandit.update("a", impossible)


@pytest.mark.slow
def test_a_price_that_was_never_tried_can_win():
    prices = np.array([5.0, 10.0, 20.0])
    rates = special.expit(-3 * np.log(prices / 10) + 0.5)
    sales = {price: np.arange(3000) < 3000 * rate for price, rate in zip(prices, rates, strict=True)}
    summary = trained(price_demand(prices), {**sales, 10.0: []}).summary()
    np.testing.assert_allclose(summary["mean"], prices * rates, rtol=0.01)
    assert summary["prob_best"][10.0] > 0.99


@pytest.mark.parametrize(("aversion", "winner"), [(0.0, "wild"), (0.5, "steady")])
def test_risk_aversion_prefers_the_steady_arm(aversion, winner):
    bandit = trained(risk_averse(aversion), {"wild": [-1.0, 5.0] * 100, "steady": [0.5, 1.5] * 100})
    assert bandit.engine == "exact"
    assert set(bandit.choose_many(100)) == {winner}


@pytest.mark.slow
def test_star_ratings_rank_a_divisive_arm_by_its_mean():
    rewards = {"divisive": np.repeat([1, 5], [1400, 2600]), "liked": np.repeat([2, 3, 4], [100, 1000, 2900])}
    summary = trained(star_ratings, rewards).summary()
    np.testing.assert_allclose(summary["mean"], [3.6, 3.7], atol=0.01)
    np.testing.assert_allclose(summary["sd"], [stats.sem(own) for own in rewards.values()], rtol=0.1)


@pytest.mark.slow
def test_a_price_off_the_demand_curve_is_found():
    prices, rates = np.array([8, 9.99, 10.5, 12]), np.array([0.14, 0.13, 0.09, 0.09])
    sales = {price: np.arange(50_000) < 50_000 * rate for price, rate in zip(prices, rates, strict=True)}
    summary = trained(price_demand(prices), sales).summary()
    np.testing.assert_allclose(summary["mean"], prices * rates, rtol=0.005)
    assert summary["prob_best"][9.99] > 0.99


@pytest.mark.slow
def test_each_arms_counts_have_their_own_dispersion():
    levels = (np.arange(1000) + 0.5) / 1000
    counts = {"steady": stats.poisson(4).ppf(levels), "bursty": stats.nbinom(0.3, 0.3 / 4.3).ppf(levels)}
    found = trained(overdispersed_counts, counts).summary()["sd"]
    np.testing.assert_allclose(found, [stats.sem(own) for own in counts.values()], rtol=0.1)


@pytest.mark.filterwarnings("ignore::probbandit.PriorConflictWarning")
@pytest.mark.parametrize(
    "model",
    [
        pb.models.normal_gamma(3, 1, 3, 10),
        pb.models.gaussian(3, 3, 3),
        pb.models.gamma_poisson(3, 1),
        pb.models.gamma_exponential(2, 3),
        pb.models.dirichlet_categorical([0, 3, 40], 1),
        pb.models.hierarchical_normal(3, 3, 3),
        pb.models.linear(3, 1, 3, 10, 1),
        pb.models.revenue(3),
        overdispersed_counts,
        risk_averse(0),
        robust_prior([3, 3], 1, 3),
    ],
    ids=lambda model: model.__name__,
)
@pytest.mark.slow
def test_a_model_of_the_mean_finds_it_in_rewards_that_break_its_likelihood(model):
    """The rare large rewards make the arm of the lower median the better one."""
    log = table({"usual": np.repeat([0, 3], [1000, 9000]), "rare": np.repeat([0, 40], [9000, 1000])})
    bandit = pb.Bandit(model, ["usual", "rare"], seed=0)
    context = None if bandit.features is None else np.resize([[-1], [1]], (20_000, 1))
    bandit.update_many(log, context=context)
    summary = bandit.summary(context=None if context is None else [0])
    np.testing.assert_allclose(summary["mean"], [2.7, 4], rtol=0.01)


def test_purchases_are_ranked_by_mean_revenue_whatever_the_amounts():
    rng, arm = np.random.default_rng(0), np.arange(60_000) % 2
    bought = rng.random(len(arm)) < 0.05
    amount = np.where(arm, rng.choice([5, 500], len(arm), p=[0.9, 0.1]), 30.0)
    bandit = pb.Bandit(purchase_amount(30), 2)
    bandit.update_many({"arm": arm, "bought": bought, "amount": np.where(bought, amount, np.nan)})
    earned = (bought * amount).reshape(-1, 2)
    assert bandit.engine == "exact"
    np.testing.assert_allclose(
        bandit.summary()[["mean", "sd"]].T, [earned.mean(axis=0), stats.sem(earned)], rtol=0.03
    )


def test_a_guardrail_rules_out_the_arm_with_more_refunds():
    bandit, rows = pb.Bandit(guardrail(), ["control", "pushy", "clear"]), []
    for arm, sales, refunds in [("control", 1000, 50), ("pushy", 1500, 300), ("clear", 1200, 55)]:
        rows += [(arm, 0, None, 20_000 - sales), (arm, 1, 0, sales - refunds), (arm, 1, 1, refunds)]
    columns = dict(zip(["arm", "bought", "refunded", "n"], map(list, zip(*rows, strict=True)), strict=True))
    bandit.update_many(pb.read_log(columns, reward="bought", count="n", repeats="sum"))
    is_safe = np.mean(stats.beta(56, 1146).rvs(10**6, 0) <= stats.beta(51, 951).rvs(10**6, 1) + 0.02)
    assert bandit.engine == "exact"
    np.testing.assert_allclose(bandit.summary()["prob_best"], [1 - is_safe, 0, is_safe], atol=0.002)


def subscribers(n_rows):
    """The second arm keeps them longer, but has been watched for less time."""
    rng, arm = np.random.default_rng(0), np.arange(n_rows) % 2
    stay, watched = rng.exponential(60 + 60 * arm), rng.uniform(0, 200 - 160 * arm)
    return arm, np.minimum(stay, watched), stay < watched


def test_censored_durations_favour_no_early_starter():
    arm, days, left = subscribers(4000)
    bandit = pb.Bandit(censored_durations(90, horizon=100), 2)
    bandit.update_many({"arm": arm, "days": days, "left": left})
    summary, stay = bandit.summary(), np.array([60, 120])
    assert bandit.engine == "exact"
    assert days[arm == 1].mean() < days[arm == 0].mean()
    assert (abs(summary["mean"] + stay * np.expm1(-100 / stay)) < 3 * summary["sd"]).all()


@pytest.mark.slow
def test_numpyros_censored_distribution_gives_the_same_posterior():
    def model(n_arms, arm, censored, reward=None):
        hazard = per_arm("hazard", dist.Gamma(1, 90), n_arms)[arm]
        numpyro.deterministic("expected_reward", -jnp.expm1(-100 * hazard) / hazard)
        observe(dist.RightCensoredDistribution(dist.Exponential(hazard), censored), reward)

    arm, days, left = subscribers(200)
    exact, bandit = pb.Bandit(censored_durations(90, 100), 2, seed=0), pb.Bandit(model, 2, seed=0)
    exact.update_many({"arm": arm, "days": days, "left": left})
    bandit.update_many(log := {"arm": arm, "reward": days, "censored": ~left})
    assert_draws(bandit.summary(), exact.draws(50_000))
    with pytest.raises(pb.ModelError, match="censored"):
        pb.check(model, log)


@pytest.mark.slow
def test_an_item_that_was_shown_low_down_is_not_blamed_for_it():
    rng, arm = np.random.default_rng(0), np.arange(900) % 3
    position = (arm + (rng.random(900) < 0.2)) % 3
    reward = 1 * (rng.random(900) < special.expit(-0.5 + arm - 1.5 * position))
    bandit = pb.Bandit(position_bias, 3, seed=0)
    bandit.update_many({"arm": arm, "position": position + 1, "reward": reward})
    assert reward[arm == 2].mean() < reward[arm == 0].mean()
    assert bandit.summary()["mean"].is_monotonic_increasing
    draws = nuts(position_bias, 3, arm=arm, n_positions=3, position=position, reward=reward)
    assert_draws(bandit.summary(), draws["expected_reward"][:, :3])
