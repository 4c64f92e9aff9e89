import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb
from tests.support import assert_same_mean, assert_shares, observe, per_arm, table, trained

PRICE = np.array([10.0, -4.0, 0.0])
CLICKS = {0: [1, 0, 0], 1: [1, 1, 0, 1], 2: [0]}
SPEND = {0: [1.0, 3.0, 5.0, -1.0], 1: [1.6, 1.4, 1.5, 1.7]}


def conversion(worth):
    def model(n_arms, arm, reward=None):
        rate = per_arm("rate", dist.Beta(1.0, 1.0), n_arms)
        numpyro.deterministic("expected_reward", worth(rate)[arm])
        observe(dist.Bernoulli(rate[arm]), reward)

    return model


def spend(worth, mu=0.0, alpha=3.0):
    def model(n_arms, arm, reward=None):
        variance = per_arm("variance", dist.InverseGamma(alpha, 2.0), n_arms)
        mean = per_arm("mean", dist.Normal(mu, variance**0.5), n_arms)
        numpyro.deterministic("expected_reward", worth(mean, variance)[arm])
        observe(dist.Normal(mean[arm], variance[arm] ** 0.5), reward)

    return model


def test_affine_worth_is_exact():
    bandit = trained(conversion(lambda rate: PRICE * rate + 1), CLICKS)
    rate = stats.beta([2, 4, 1], [3, 2, 2])
    summary = bandit.summary()
    assert "which is affine" in bandit.explain()
    np.testing.assert_allclose(summary["mean"], PRICE * rate.mean() + 1)
    np.testing.assert_allclose(summary["sd"], abs(PRICE) * rate.std(), atol=1e-12)
    np.testing.assert_allclose(summary["lower"], PRICE * rate.ppf([0.05, 0.95, 0.5]) + 1)


def test_affine_worth_beside_a_large_offset():
    bandit = pb.Bandit(spend(lambda mean, variance: 3 * (mean - 1e9), mu=1e9), 2)
    np.testing.assert_allclose(bandit.summary()[["mean", "sd"]], [[0, 3], [0, 3]], atol=1e-5)


@pytest.mark.parametrize(
    "worth",
    [
        lambda rate: rate**2,
        lambda rate: rate - rate.mean(),
        lambda rate: rate[::-1],
        lambda rate: jnp.minimum(rate, 0.999),
    ],
)
def test_other_worth_is_evaluated_on_joint_draws(worth):
    bandit = trained(conversion(worth), CLICKS)
    assert "joint draws" in bandit.explain()
    rates = stats.beta([2, 4, 1], [3, 2, 2]).rvs((4000, 3), random_state=0)
    expected = np.array([worth(row) for row in rates])
    for drawn, column in zip(bandit.draws(4000).T, expected.T, strict=True):
        assert stats.ks_2samp(drawn, column).pvalue > 1e-4


def test_a_risk_penalty_changes_the_choice():
    bandit = pb.Bandit(spend(lambda mean, variance: mean - variance), 2, seed=0)
    for arm, reward in zip(*table(SPEND).values(), strict=True):
        bandit.choose()
        bandit.update(arm, reward)
    rewards = np.array(list(SPEND.values()))
    beta = 2 + 2 * rewards.var(axis=1) + 0.4 * rewards.mean(axis=1) ** 2
    summary = bandit.summary()
    np.testing.assert_allclose(summary["mean"], 0.8 * rewards.mean(axis=1) - beta / 4, atol=0.02)
    assert summary["prob_best"][1] > 0.8
    assert_shares([bandit.choose() for _ in range(3000)], [0, 1], summary["prob_best"])


def live_choices(bandit, n_rounds):
    """With a reward before each, for a retired arm, which leaves the chances as they are."""
    choices = []
    for _ in range(n_rounds):
        bandit.update(0, 0)
        choices.append(bandit.choose())
    return choices


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    "worth",
    [
        lambda rate: jnp.cos(6 * rate),
        lambda rate: rate * jnp.roll(rate, -1) ** (np.arange(4) < 3),
        lambda rate: (rate > 0.5) * 1.0,
        lambda rate: jnp.sort(rate[1:])[1] * rate**2,
    ],
    ids=["curved", "coupled", "tied", "left to JAX"],
)
def test_live_decisions_follow_the_posterior_of_any_worth(worth, minimize):
    bandit = trained(conversion(worth), {0: [], 1: [1, 0, 0], 2: [1, 1, 0, 1], 3: [0]}, minimize=minimize)
    bandit.retire_arm(0)
    rates = stats.beta([1, 2, 4, 1], [1, 3, 2, 2]).rvs((100_000, 4), random_state=0)
    values = np.asarray(jax.vmap(worth)(jnp.asarray(rates)))[:, 1:] * (-1 if minimize else 1)
    is_best = values == values.max(axis=1, keepdims=True)
    assert_shares(live_choices(bandit, 2000), [1, 2, 3], (is_best.T / is_best.sum(axis=1)).mean(axis=1))


def test_live_decisions_between_rewards_of_several_categories():
    def model(n_arms, arm, reward=None):
        probs = per_arm("probs", dist.Dirichlet(np.ones(3)), n_arms)
        numpyro.deterministic("expected_reward", probs[arm, 2] ** 2)
        observe(dist.Categorical(probs[arm]), reward)

    bandit = trained(model, {0: [], 1: [2, 2, 1, 2], 2: [0, 2]})
    bandit.retire_arm(0)
    shares = stats.beta([4, 2], [3, 3]).rvs((100_000, 2), random_state=0)
    assert_shares(live_choices(bandit, 1000), [1, 2], np.bincount(shares.argmax(axis=1)) / len(shares))


@pytest.mark.parametrize("n_between", [0, 3, 40])
def test_a_reward_counts_in_the_very_next_decision(n_between):
    def model(n_arms, arm, reward=None):
        mean = per_arm("mean", dist.Normal(0.0, 1.0), n_arms)
        numpyro.deterministic("expected_reward", mean[arm] ** 3)
        observe(dist.Normal(mean[arm], 1.0), reward)

    bandit = pb.Bandit(model, 5, seed=0)
    for turn in range(1, 45):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Such rewards defy the prior.
            bandit.update(turn % 5, 10 * 2.0**turn)
        assert {bandit.choose() for _ in range(n_between + 1)} == {turn % 5}


def test_a_live_decision_refuses_worth_that_is_undefined():
    bandit = pb.Bandit(conversion(lambda rate: jnp.sqrt(0.95 - rate)), 2, seed=0)
    bandit.update_many({"arm": [1] * 500, "reward": [1] * 500})
    with pytest.raises(pb.ModelError, match="is NaN for some draws"):
        bandit.choose()


def test_a_sampled_moment_that_does_not_exist_is_not_estimated():
    summary = pb.Bandit(spend(lambda mean, variance: mean - variance, alpha=0.8), 2).summary()
    assert (summary["mean"] == -np.inf).all()
    assert (summary[["sd", "expected_loss"]] == np.inf).all(axis=None)


def test_worth_is_fixed_when_the_bandit_is_made():
    prices = {"now": 2.0}
    bandit = pb.Bandit(conversion(lambda rate: prices["now"] * rate**2), 2)
    prices["now"] = 100.0
    assert bandit.draws(1000).max() <= 2


def test_reward_values_map_rewards_to_categories():
    def model(n_arms, arm, reward=None):
        numpyro.deterministic("reward_values", jnp.array([9.99, 0.0, 0.1], jnp.float32))
        observe(dist.Categorical(per_arm("probs", dist.Dirichlet(jnp.ones(3)), n_arms)[arm]), reward)

    bandit = trained(model, {"a": [9.99, 0.1, 0.1]})
    bandit.update("a", 0)
    assert bandit.summary()["mean"]["a"] == pytest.approx((2 * 9.99 + 3 * 0.1) / 7)
    with pytest.raises(ValueError, match=r"is 2, but rewards must be one of 9.99, 0, 0.1"):
        bandit.update("a", 2)


@pytest.mark.parametrize(("weights", "affine"), [([2.0, 4.0, 10.0], True), ([0.0, 0.0, 1.0], False)])
def test_expected_reward_overrides_reward_values(weights, affine):
    def model(n_arms, arm, reward=None):
        probs = per_arm("probs", dist.Dirichlet(jnp.ones(3)), n_arms)
        numpyro.deterministic("reward_values", np.array([1, 2, 5]))
        numpyro.deterministic("expected_reward", probs[arm] @ np.array(weights))
        observe(dist.Categorical(probs[arm]), reward)

    bandit = trained(model, {"a": [5, 5], "b": [1]})
    assert ("which is affine" in bandit.explain()) == affine
    expected = np.array([[1 / 5, 1 / 5, 3 / 5], [2 / 4, 1 / 4, 1 / 4]]) @ weights
    np.testing.assert_allclose(bandit.summary()["mean"], expected, atol=0.002)


def test_regret_is_in_the_truths_worth():
    bandits = {"plain": pb.Bandit(pb.models.beta_bernoulli(), 2)}
    plain, priced = (
        pb.simulate(conversion(worth), bandits, horizon=50, runs=100, seed=0).regret
        for worth in (lambda rate: rate, lambda rate: 7 * rate)
    )
    np.testing.assert_allclose(priced, 7 * plain, 1e-9)


@pytest.mark.slow
def test_simulated_bandits_act_on_their_own_worth():
    # A monotone worth ranks arms as the rate does, and a decreasing one the other way.
    bandits = {
        "rate": pb.Bandit(conversion(lambda rate: rate), 3),
        "squared": pb.Bandit(conversion(lambda rate: rate**2), 3),
        "negated": pb.Bandit(conversion(lambda rate: -rate), 3),
    }
    found = pb.simulate(pb.models.beta_bernoulli(), bandits, horizon=100, runs=500, seed=0).summary()
    assert_same_mean(*found.loc["rate", ["regret", "se"]], *found.loc["squared", ["regret", "se"]])
    assert found["regret"]["negated"] > 5 * found["regret"]["rate"]
